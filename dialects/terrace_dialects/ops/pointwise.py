"""The elementwise ops: one scalar operation, from the table `KINDS`, at every position."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.dtypes import BOOL, DType
from terrace_dialects.kinds import KINDS
from terrace_dialects.ops.base import TensorOp, constant
from terrace_dialects.ops.guards import assume_no_wrapping, require
from terrace_dialects.ops.movement import broadcast_shape, stretch
from terrace_dialects.shapes import dims, ratios, wrapping
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.shapes.ratios import Ratio
from terrace_dialects.tensor import Operand, Tensor, TensorType


def _common_shape(*operands: TensorType) -> Shape:
    shape = broadcast_shape(*(operand.shape for operand in operands))
    for operand in operands:
        fits = not operand.shape or repeats_to(operand.shape, shape)
        expect(fits, f"cannot repeat {operand} to {list(shape)}")
    return shape


@lru_cache(maxsize=4096)
def _result_type(name: str, *inputs: TensorType) -> TensorType:
    expect(name in KINDS, f"has the unknown kind {name!r}")
    kind = KINDS[name]
    expect(len(inputs) == kind.arity, f"{name} takes {kind.arity} operands, not {len(inputs)}")
    if name == "select":
        expect(inputs[0].dtype == BOOL, f"select needs a bool condition, not {inputs[0].dtype}")
    dtype = inputs[-1].dtype
    for other in inputs[name == "select" :]:
        expect(other.dtype == dtype, f"{name} cannot mix {other.dtype} and {dtype}")
    category = "f" if dtypes.is_float(dtype) else "b" if dtype == BOOL else "i"
    expect(category in kind.domain, f"{name} is not defined for {dtype}")
    return TensorType(_common_shape(*inputs), BOOL if kind.compares else dtype)


class ElementwiseOp(TensorOp):
    """A scalar operation at every position. Operands of rank 0, and axes of size 1, repeat."""

    @property
    def inputs(self) -> list[Tensor]:
        return [Tensor(operand) for operand in self.operands]

    def infer(self) -> TensorType:
        return _result_type(self.kind, *(x.type for x in self.inputs))

    def common_shape(self) -> Shape:
        return _common_shape(*(x.type for x in self.inputs))

    @classmethod
    def broadcasting(cls, inputs: Sequence[Tensor], kind: str = "") -> Tensor:
        """Build it on operands whose shapes agree by NumPy's rules."""
        shape = broadcast_shape(*(x.shape for x in inputs))
        inputs = [stretch(x, shape) if x.rank else x for x in inputs]
        return cls.build(**dict(zip(cls.FIELDS, inputs, strict=False)), kind=kind)

    def applied_to(self, *inputs: Tensor) -> Tensor:
        """The same operation on other operands."""
        return self.broadcasting(inputs, self.kind)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        kind = KINDS[self.kind]
        if all(operand.dtype != object for operand in operands):
            return kind.on_arrays(*(x.astype(dtypes.arithmetic_type(x.dtype)) for x in operands))
        if dtypes.is_float(self.inputs[-1].dtype):
            return _map_ratios(self.kind, *operands)
        return _map_dims(kind.on_dims, *operands) if kind.on_dims else None

    def keeps_exact(self, sizes: np.ndarray) -> bool:
        may_grow = self.kind in ("add", "sub", "mul", "neg", "abs")
        return not may_grow or assume_no_wrapping(sizes, self.tensor.dtype)


class UnaryOp(ElementwiseOp, name="unary", traits=PURE):
    """One of `KINDS`, of one operand. `round` goes to the nearest even value.

    `"terrace.unary"(%x) {kind = "exp"} : (tensor<4xf32>) -> tensor<4xf32>`
    """

    source: Tensor
    kind: str


class BinaryOp(ElementwiseOp, name="binary", traits=PURE):
    """One of `KINDS`, of two operands. `min` and `max` give NaN if either operand is NaN.

    Integer `div` and `rem` round toward zero, and a zero divisor is an input error.

    `"terrace.binary"(%x, %y) {kind = "add"}
    : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>`
    """

    left: Tensor
    right: Tensor
    kind: str


class SelectOp(ElementwiseOp, name="select", traits=PURE):
    """The second operand where the first is true, and the third elsewhere.

    `"terrace.select"(%mask, %x, %y) : (tensor<4xi1>, tensor<4xf32>, tensor<f32>) -> tensor<4xf32>`
    """

    condition: Tensor
    if_true: Tensor
    if_false: Tensor
    kind = "select"
    takes_small_types = True


class FmaOp(ElementwiseOp, name="fma", traits=PURE):
    """`left * right + addend`, which rounds once where the processor can do that.

    `"terrace.fma"(%x, %a, %b) : (tensor<4xf32>, tensor<f32>, tensor<f32>) -> tensor<4xf32>`
    """

    left: Tensor
    right: Tensor
    addend: Tensor
    kind = "fma"


def repeats_to(shape: tuple[Dim, ...], full: tuple[Dim, ...]) -> bool:
    return len(shape) == len(full) and all(a in (1, b) for a, b in zip(shape, full, strict=True))


def _map_dims(function: Callable[..., Dim | None], *operands: np.ndarray) -> np.ndarray | None:
    arrays = np.broadcast_arrays(*operands)
    results = [
        function(*(item if isinstance(item, dims.Expr) else int(item) for item in items))
        for items in zip(*(array.flat for array in arrays), strict=True)
    ]
    return None if None in results else np.array(results, dtype=object).reshape(arrays[0].shape)


def _map_ratios(kind: str, *operands: np.ndarray) -> np.ndarray | None:
    if kind not in ratios.ROUNDINGS and kind not in ratios.ARITHMETIC:
        return None
    if not all(map(_are_followed, operands)):
        return None
    arrays = np.broadcast_arrays(*operands)
    results: list[Ratio | None] = []
    for items in zip(*(array.flat for array in arrays), strict=True):
        exact = [ratio for ratio in map(Ratio.of, items) if ratio and ratio.is_exact]
        if kind in ratios.ROUNDINGS:
            results.append(Ratio(_rounded(kind, items[0])))
        elif kind in ratios.ARITHMETIC and len(exact) == len(items):
            results.append(ratios.ARITHMETIC[kind](*exact))
        else:
            return None
    return None if None in results else np.array(results, dtype=object).reshape(arrays[0].shape)


def _are_followed(floats: np.ndarray) -> bool:
    """A large multiple of a size has been rounded, which the steps after it must see."""
    numerators = (item.numerator for item in floats.flat if isinstance(item, Ratio))
    return all(map(wrapping.stays_exact_in_floats, numerators))


def _rounded(kind: str, ratio: Ratio) -> Dim:
    size = dims.maximum(ratio.numerator, -ratio.numerator)
    require(dims.less_equal(size, 2**24), "the size {} is too large for float arithmetic", size)
    require(dims.less(0, ratio.denominator), "a size is divided by zero")
    return ratios.ROUNDINGS[kind](ratio.numerator, ratio.denominator)


def elementwise(kind: str, *operands: Operand) -> Tensor:
    """Apply one of `KINDS` with NumPy's broadcasting. Plain numbers take the tensors' type."""
    typed = [x for x in operands[kind == "select" :] if isinstance(x, Tensor)]
    inputs = [as_tensor(operand, typed[0].dtype) for operand in operands]
    op = (UnaryOp, BinaryOp, SelectOp if kind == "select" else FmaOp)[len(inputs) - 1]
    return op.broadcasting(inputs, kind)


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """A number or a dimension as a tensor of rank 0. A tensor comes back as it is."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, dims.Expr):
        return cast(constant(operand), dtype)
    return constant(operand, dtype)


class CastOp(TensorOp, name="cast", traits=PURE):
    """Convert to the result's element type. Floats round toward zero, and integers wrap.

    Small types convert as in `ml_dtypes`. A float that a small integer cannot hold gives 0, and one
    that is too large for a small float gives its infinity, or else its NaN, or else its largest.

    `"terrace.cast"(%x) : (tensor<4xf32>) -> tensor<4xi64>`
    """

    source: Tensor
    dtype: DType
    takes_small_types = True

    def infer(self) -> TensorType:
        return TensorType(self.source.shape, self.dtype)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        source, dtype = operands[0], self.dtype
        if source.dtype == object and dtypes.is_float(self.source.dtype):
            if not _are_followed(source):
                return None
            if dtype in (dtypes.F32, dtypes.F64):
                return source if all(ratio.is_exact for ratio in source.flat) else None
            if dtype not in (dtypes.I32, dtypes.I64):
                return None
            whole = [_rounded("trunc", ratio) for ratio in source.flat]
            return np.array(whole, dtype=object).reshape(source.shape)
        if source.dtype == object:
            if dtype in (dtypes.F32, dtypes.F64):
                return np.array([Ratio(dim) for dim in source.flat]).reshape(source.shape)
            if dtype == BOOL:
                return _map_dims(lambda dim: 1 - dims.equal(dim, 0), source)
            return source if dtype in (dtypes.I32, dtypes.I64) else None
        source = source.astype(dtypes.arithmetic_type(source.dtype), copy=False)
        if dtypes.is_small_float(dtype):
            return source.astype(dtypes.exact_float(source.dtype), copy=False).astype(dtype)
        if dtypes.is_small(dtype) and dtypes.is_float(source.dtype):
            fits = (source > dtypes.lowest(dtype) - 1) & (source < dtypes.highest(dtype) + 1)
            return np.where(fits, source, 0).astype(dtypes.I8).astype(dtype)
        if dtypes.is_float(source.dtype) and dtypes.is_integer(dtype):
            # NumPy's answer for a value that does not fit depends on the machine.
            wide = source.astype(dtypes.F64)
            if not ((wide >= dtypes.lowest(dtype)) & (wide < dtypes.highest(dtype) + 1)).all():
                return None
        return source.astype(dtype)

    def keeps_exact(self, sizes: np.ndarray) -> bool:
        return self.dtype != dtypes.I32 or assume_no_wrapping(sizes, self.dtype)


def cast(source: Tensor, dtype: DType) -> Tensor:
    return source if source.dtype == dtype else CastOp.build(source=source, dtype=dtype)


class BitcastOp(TensorOp, name="bitcast", traits=PURE):
    """The same bits as elements of another type of the same width.

    `"terrace.bitcast"(%x) : (tensor<4xf32>) -> tensor<4xi32>`
    """

    source: Tensor
    dtype: DType
    takes_small_types = True

    def infer(self) -> TensorType:
        source, dtype = self.source, self.dtype
        fits = dtypes.bits(source.dtype) == dtypes.bits(dtype) and dtype != BOOL
        expect(fits, f"cannot read {source.dtype} bits as {dtype}")
        return TensorType(source.shape, dtype)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        return None if operands[0].dtype == object else operands[0].view(self.dtype)


def bitcast(source: Tensor, dtype: DType) -> Tensor:
    return source if source.dtype == dtype else BitcastOp.build(source=source, dtype=dtype)


def widen(source: Tensor) -> Tensor:
    """In the type that it is computed in, so that a formula of several steps rounds only once."""
    return cast(source, dtypes.arithmetic_type(source.dtype))


def select(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    return elementwise("select", condition, if_true, if_false)


def minimum(left: Operand, right: Operand) -> Tensor:
    return elementwise("min", left, right)


def maximum(left: Operand, right: Operand) -> Tensor:
    return elementwise("max", left, right)


def equal(left: Operand, right: Operand) -> Tensor:
    return elementwise("eq", left, right)


def not_equal(left: Operand, right: Operand) -> Tensor:
    return elementwise("ne", left, right)


Tensor.elementwise = staticmethod(elementwise)
