"""Typed views of the dialect's values: `tensor<?x4xf32, ["batch", 4]>` as a shape and a dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, TypeAlias

from torch_mlir import ir

from terrace_dialects import bindings, dtypes, limits
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.shapes.dims import Dim, Shape


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType

    @staticmethod
    @bindings.remembered
    def from_mlir(tensor: ir.Type) -> TensorType:
        if not isinstance(tensor, ir.RankedTensorType):
            raise IllFormed(f"expected a ranked tensor, not {tensor}")
        sizes, encoding = tensor.shape, tensor.encoding
        encoded = sizes if encoding is None else bindings.from_attribute(encoding)
        shape = tuple(map(dim_text.decode, encoded)) if isinstance(encoded, list) else None
        if shape is None or mlir_sizes(shape) != sizes or bindings.DYNAMIC in shape:
            raise IllFormed(f"the encoding of {tensor} must spell out each of its dimensions")
        return TensorType(shape, dtypes.from_mlir(tensor.element_type))

    def to_mlir(self) -> ir.RankedTensorType:
        return self._in(ir.Context.current)

    @bindings.remembered
    def _in(self, context: ir.Context) -> ir.RankedTensorType:
        limits.check(len(self.shape), limits.RANK, "a rank of {}")
        elements = math.prod(map(_least_extent, self.shape))
        limits.check(elements, limits.ELEMENTS, "a tensor of {} elements")
        spelled = [dim_text.encode(dim) for dim in self.shape]
        encoding = None if self.is_static else bindings.to_attribute(spelled)
        return ir.RankedTensorType.get(mlir_sizes(self.shape), dtypes.to_mlir(self.dtype), encoding)

    @property
    def is_static(self) -> bool:
        return not any(isinstance(dim, dims.Expr) for dim in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        assert self.is_static
        return tuple(mlir_sizes(self.shape))

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    @bindings.remembered  # Each check spells its message, whether or not it fails.
    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@lru_cache(maxsize=4096)
def _least_extent(dim: Dim) -> int:
    """With each symbol at 1. An empty axis counts as 1, since the others still have strides."""
    ones = {symbol: 1 for symbol in dims.symbols_in(dim) if not dims.is_data_symbol(symbol)}
    try:
        size = dims.substitute(dim, ones)
    except IllFormed:
        return 1
    return 1 if isinstance(size, dims.Expr) else max(abs(int(size)), 1)


def mlir_sizes(shape: Sequence[Dim]) -> list[int]:
    return [bindings.DYNAMIC if isinstance(dim, dims.Expr) else dim for dim in shape]


@dataclass(frozen=True)
class Tensor:
    """An SSA value of the dialect. Arithmetic on it builds ops, with NumPy's broadcasting."""

    value: ir.Value
    _type: ClassVar[TensorType | None] = None
    elementwise: ClassVar[Callable[..., Tensor]]
    """Set by `ops.pointwise`, whose ops are defined in terms of this class."""

    @property
    def type(self) -> TensorType:
        if self._type is None:  # `cached_property` takes a lock, which costs more than this.
            object.__setattr__(self, "_type", TensorType.from_mlir(self.value.type))
        return self._type  # type: ignore[return-value]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def producer(self) -> ir.OpView | None:
        return bindings.producer(self.value)

    def axis(self, axis: int) -> int:
        """`axis` counted from the front, when it may be counted from the back."""
        return normalize_axis(axis, self.rank)

    def __add__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("div", other, self)

    def __neg__(self) -> Tensor:
        return Tensor.elementwise("neg", self)

    def __lt__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("le", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return Tensor.elementwise("or", self, other)

    def __invert__(self) -> Tensor:
        all_ones = -1 if self.dtype.kind == "i" else dtypes.highest(self.dtype)
        return Tensor.elementwise("xor", self, all_ones)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value at compile time")


Operand: TypeAlias = Tensor | float | Dim


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IllFormed(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
