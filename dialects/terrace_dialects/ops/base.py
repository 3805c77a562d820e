"""Ops that compute one tensor, and the constants that they fold to as they are built."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, Dims, Names, Op, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.shapes.ratios import Ratio
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

INLINE_LIMIT = 64
"""Constants of up to this many elements stand in the IR. Larger ones are named weights."""


class TensorOp(Op):
    """A pure op with one result, whose type follows from its fields."""

    takes_small_types = False
    """Whether its operands may be of a small type, because it only moves or converts them."""

    def infer(self) -> TensorType:
        """The result's type, or `IllFormed`. This is both the builder's rule and the verifier."""
        raise NotImplementedError

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        """The result for known operands, or None to leave the op to run.

        An operand that holds symbolic sizes is an array of `Dim` or `Ratio` objects.
        """
        return None

    def keeps_exact(self, sizes: np.ndarray) -> bool:
        """Whether the symbolic sizes that `evaluate` gave are the elements, with no wrapping."""
        return True

    @property
    def tensor(self) -> Tensor:
        return Tensor(self.result)

    def _checked_type(self) -> TensorType:
        for operand in () if self.takes_small_types else map(Tensor, self.operands):
            if dtypes.is_small(operand.dtype):
                raise NotSupported(
                    f"cannot compute in {operand.dtype}, which is only for storage; "
                    "cast or dequantize it first"
                )
        return self.infer()

    def check(self) -> None:
        declared, inferred = self.tensor.type, self._checked_type()
        expect(declared == inferred, f"returns {declared}, but its operands give {inferred}")

    @classmethod
    def build(cls, **fields: Any) -> Tensor:
        """Create the op, or the small constant that it is known to give.

        Importers rely on this folding: a result's shape may be computed by earlier ops.
        """
        partial = TensorType(tuple(fields.get("shape", ())), fields.get("dtype", dtypes.F32))
        op = cls.create([partial.to_mlir()], **fields)
        try:
            result = op._checked_type()
            op.result.set_type(result.to_mlir())
        except Exception:
            op.erase()
            raise
        if op.operands and result.is_static and math.prod(result.static_shape) <= INLINE_LIMIT:
            folded = fold(op, [inline_value(Tensor(operand)) for operand in op.operands])
            if folded is not None and (folded.dtype != object or op.keeps_exact(folded)):
                op.erase()
                return constant(folded, result.dtype)
        return op.tensor

    def rebuild(self, **changes: Any) -> Tensor:
        return self.build(**(self.fields() | changes))


def fold(op: TensorOp, operands: list[np.ndarray | None]) -> np.ndarray | None:
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands) or not op.tensor.type.is_static:
        return None
    with np.errstate(all="ignore"):
        result = op.evaluate(*known)
        if result is None:
            return None
        result = np.asarray(result)
        if (
            result.dtype == object
            and dtypes.is_float(op.tensor.dtype)
            and None in map(Ratio.of, result.flat)
        ):
            return None
        return result if result.dtype == object else result.astype(op.tensor.dtype, copy=False)


def fold_layers(
    op: TensorOp, operands: Sequence[list[np.ndarray] | None]
) -> list[np.ndarray] | None:
    """Each operand, like the result, has an array for every layer or one for all."""
    results, known = [], [arrays for arrays in operands if arrays]
    if len(known) < len(operands):
        return None
    for own in by_layer(*known):
        if (result := fold(op, list(own))) is None:
            return None
        results.append(result)
    return results


def check_sizes(shape: Shape) -> None:
    expect(all(dims.bounds(dim)[1] >= 0 for dim in shape), f"the shape {shape} has a negative size")


class ConstantOp(TensorOp, name="constant", traits=PURE):
    """A small tensor whose elements stand in the IR.

    Those of a bf16 tensor are written as f32, and those of a small type as their bytes, in ui8.

    `"terrace.constant"() {value = dense<[1, 2]> : tensor<2xi64>} : () -> tensor<2xi64>`
    """

    value: np.ndarray
    dtype: DType

    def infer(self) -> TensorType:
        value = self.value
        fits = value.dtype == dtypes.written_type(self.dtype)
        return TensorType(value.shape, self.dtype if fits else value.dtype)

    @property
    def elements(self) -> np.ndarray:
        value, dtype = self.value, self.dtype
        return value.view(dtype) if dtypes.is_small(dtype) else value.astype(dtype, copy=False)


class WeightOp(Op, name="weight", traits=PURE):
    """A constant kept beside the IR under the name `key`. It lasts until `place-weights`.

    `"terrace.weight"() {key = "fc.bias"} : () -> tensor<1000xf32>`
    """

    key: str

    def check(self) -> None:
        expect(self.result.type.has_static_shape, "must have a static shape")


class LayerWeightOp(Op, name="layer_weight", traits=PURE):
    """In a `terrace.repeat`, a weight of which each layer has its own.

    `"terrace.layer_weight"() {keys = ["a/fc.bias", "b/fc.bias"]} : () -> tensor<1000xf32>`
    """

    keys: Names

    def check(self) -> None:
        expect(self.result.type.has_static_shape, "must have a static shape")
        holder = self.operation.parent
        fits = holder.name == "terrace.repeat" and holder.opview.count == len(self.keys)
        expect(fits, "needs a key for each layer of the terrace.repeat that holds it")


AnyWeight = WeightOp | LayerWeightOp


class SizesOp(TensorOp, name="sizes", traits=PURE):
    """Symbolic dimensions as the elements of a tensor, in row-major order.

    The elements of a float tensor are each divided by one of `divisors`. Other tensors have none.

    `"terrace.sizes"() {values = ["batch", 3], divisors = []} : () -> tensor<2xi64>`
    """

    values: Dims
    divisors: Dims
    shape: Shape
    dtype: DType

    def infer(self) -> TensorType:
        count = dims.product(self.shape)
        expect(count == len(self.values), f"has {len(self.values)} values for {count} elements")
        needed = count if dtypes.is_float(self.dtype) else 0
        expect(needed == len(self.divisors), f"needs {needed} divisors for {self.dtype} elements")
        return TensorType(self.shape, self.dtype)

    @property
    def elements(self) -> np.ndarray:
        items = list(map(Ratio, self.values, self.divisors)) or self.values
        return np.array(items, dtype=object).reshape(self.tensor.type.static_shape)


class IotaOp(TensorOp, name="iota", traits=PURE):
    """The integers from 0 up to the result's length.

    `"terrace.iota"() : () -> tensor<?xi64, ["length"]>`
    """

    shape: Shape

    def infer(self) -> TensorType:
        expect(len(self.shape) == 1, "must have rank 1")
        check_sizes(self.shape)
        return TensorType(self.shape, dtypes.I64)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.arange(self.tensor.type.static_shape[0])


def constant(value: Any, dtype: DType | None = None, name: str = "constant") -> Tensor:
    """A tensor of numbers or `Dim`s. A large one is not copied, and is kept under `name`."""
    array = np.asarray(value)
    if array.dtype == object and any(isinstance(item, dims.Expr | Ratio) for item in array.flat):
        return _symbolic_constant(array, dtypes.I64 if dtype is None else dtype)
    with np.errstate(all="ignore"):
        if array.dtype == object:
            array = np.array(array.tolist()).reshape(array.shape)
        array = array.astype(dtypes.supported(array.dtype if dtype is None else dtype), copy=False)
    result = [TensorType(array.shape, array.dtype).to_mlir()]
    if array.size <= INLINE_LIMIT:
        return ConstantOp.create(result, value=array).tensor
    return Tensor(WeightOp.create(result, key=Workspace.current().weights.add(name, array)).result)


def layer_constant(
    arrays: Sequence[np.ndarray], dtype: DType | None, names: Sequence[str]
) -> Tensor:
    """`arrays` and `names` each have an item for every layer, or one for all."""
    first = arrays[0]
    is_small = first.size <= INLINE_LIMIT
    if all(x is first or (is_small and x.tobytes() == first.tobytes()) for x in arrays):
        return constant(first, dtype, names[0])
    kind = TensorType(first.shape, dtypes.supported(first.dtype if dtype is None else dtype))
    with np.errstate(all="ignore"):
        keys = [
            Workspace.current().weights.add(name, array.astype(kind.dtype, copy=False))
            for name, array in by_layer(names, arrays)
        ]
    return Tensor(LayerWeightOp.create([kind.to_mlir()], keys=keys).result)


def by_layer(*lists: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Each has an item for every layer, or one for all."""
    count = max(map(len, lists), default=1)
    return [tuple(own[i % len(own)] for own in lists) for i in range(count)]


def _symbolic_constant(array: np.ndarray, dtype: DType) -> Tensor:
    items = list(array.flat)
    if not dtypes.is_float(dtype):
        return SizesOp.build(values=items, divisors=(), shape=array.shape, dtype=dtype)
    ratios = [x if isinstance(x, Ratio) else Ratio(*float(x).as_integer_ratio()) for x in items]
    values, divisors = zip(*((r.numerator, r.denominator) for r in ratios), strict=True)
    if not any(ratio.is_symbolic for ratio in ratios):
        return constant(np.divide(values, divisors).reshape(array.shape), dtype)
    return SizesOp.build(values=values, divisors=divisors, shape=array.shape, dtype=dtype)


def iota(length: Dim) -> Tensor:
    if isinstance(length, int) and 0 <= length <= INLINE_LIMIT:
        return constant(np.arange(length), dtypes.I64)
    return IotaOp.build(shape=(length,))


def shape_of(tensor: Tensor) -> Tensor:
    return constant(np.array(tensor.shape, dtype=object), dtypes.I64)


def inline_value(tensor: Tensor) -> np.ndarray | None:
    op = tensor.producer
    return op.elements if isinstance(op, ConstantOp | SizesOp) else None


def _weight_keys(op: ir.OpView | None) -> Sequence[str]:
    return (
        [op.key] if isinstance(op, WeightOp) else op.keys if isinstance(op, LayerWeightOp) else []
    )


def _stored(key: str, expected: TensorType) -> np.ndarray:
    array = Workspace.current().weights[key]
    if (stored := TensorType(array.shape, array.dtype)) != expected:
        raise IllFormed(f"the weight {key!r} is {stored}, but the IR expects {expected}")
    return array


def known_value(tensor: Tensor) -> np.ndarray | None:
    """The elements of a constant, a weight or a tensor of whole sizes; None for any other."""
    op = tensor.producer
    if isinstance(op, WeightOp):
        return _stored(op.key, tensor.type)
    return None if isinstance(op, SizesOp) and op.divisors else inline_value(tensor)


def layer_values(tensor: Tensor) -> list[np.ndarray]:
    """The elements of a tensor that `is_constant`: in each layer, or in all."""
    if isinstance(op := tensor.producer, ConstantOp):
        return [op.elements]
    return [_stored(key, tensor.type) for key in _weight_keys(op)]


def known_number(tensor: Tensor) -> Any:
    """The one element of a constant, or None for any other tensor."""
    op = tensor.producer
    return op.elements.item() if isinstance(op, ConstantOp) and tensor.size == 1 else None


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor.producer, ConstantOp | AnyWeight)


def weight_names(*origins: Tensor) -> list[str]:
    """What to call a constant that is computed from `origins`: in each layer, or in all."""
    keys = max((_weight_keys(x.producer) for x in origins), key=len, default=[])
    return [key.partition("#")[0] for key in keys] or ["constant"]


def weight_name(*origins: Tensor) -> str:
    return weight_names(*origins)[0]


def derived(compute: Callable[..., np.ndarray], *origins: Tensor) -> Tensor:
    """The constant that `compute` gives for the elements of constants, layer by layer."""
    arrays = [compute(*own) for own in by_layer(*map(layer_values, origins))]
    return layer_constant(arrays, origins[0].dtype, weight_names(*origins))
