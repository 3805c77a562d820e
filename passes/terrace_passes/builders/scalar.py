"""Typed scalar arithmetic inside loop bodies.

MLIR's `arith` has no unsigned types, so signedness ends here, in the choice of ops. Tensors hold
a bool as a byte, because a vector of `i1` is packed in bits, and a bf16 as its 16 bits, because
LLVM converts that type through a library function that GCC 12 lacks. They hold a small type
as a byte too.
"""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_dialects.dtypes import BF16, BOOL, F16, F32, I32, I64, U8, DType
from terrace_passes.builders import index, small_types, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import apply, integer


def storage_array(array: np.ndarray) -> np.ndarray:
    return array.view(dtypes.from_mlir(dtypes.to_storage(array.dtype)))


def _register_type(dtype: DType) -> ir.Type:
    return integer(1) if dtype == BOOL else dtypes.to_storage(dtypes.arithmetic_type(dtype))


@dataclass(frozen=True)
class Scalar:
    """A value in a register: a bool is an `i1`, and any other is in its arithmetic type."""

    value: ir.Value
    dtype: DType

    @staticmethod
    def constant(number: float, dtype: DType) -> "Scalar":
        dtype = dtypes.arithmetic_type(dtype)
        return Scalar(values.constant(number, _register_type(dtype)), dtype)

    @staticmethod
    def from_index(position: Index) -> "Scalar":
        return Scalar(apply("arith.index_cast", [index.value(position)], integer(64)), I64)

    def to_index(self) -> Index:
        return index.of(apply("arith.index_cast", [self.cast(I64).value], ir.IndexType.get()))

    @staticmethod
    def load(stored: ir.Value, dtype: DType) -> "Scalar":
        if dtype == BOOL:
            return Scalar(values.compare("ne", stored, values.constant(0, stored.type)), BOOL)
        if dtype == F16:
            return Scalar(apply("arith.extf", [stored], ir.F32Type.get()), F32)
        if dtype == BF16:
            bits = Scalar(apply("arith.extui", [stored], integer(32)), I32).op("arith.shli", 16)
            return bits.bitcast(F32)
        if dtypes.is_small(dtype):
            return small_types.decode(Scalar(stored, U8), dtype)
        return Scalar(stored, dtype)

    def store(self, dtype: DType) -> ir.Value:
        """Convert to `dtype`, in the form that its tensors hold."""
        if dtypes.is_small(dtype):
            return small_types.encode(self, dtype).value
        scalar = self.cast(dtypes.arithmetic_type(dtype))
        if dtype == BOOL:
            return apply("arith.extui", [scalar.value], integer(8))
        if dtype == F16:
            return apply("arith.truncf", [scalar.value], ir.F16Type.get())
        if dtype == BF16:
            bits = scalar.bitcast(I32)
            to_even = bits + 0x7FFF + (bits.op("arith.shrui", 16) & 1)
            rounded = scalar.ne(scalar).select(bits.like(0x7FC0), to_even.op("arith.shrui", 16))
            return apply("arith.trunci", [rounded.value], integer(16))
        return scalar.value

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def like(self, other: "Scalar | float") -> "Scalar":
        return other if isinstance(other, Scalar) else Scalar.constant(other, self.dtype)

    def op(self, name: str, *others: "Scalar | float", **attributes: ir.Attribute) -> "Scalar":
        operands = [self.value, *(self.like(other).value for other in others)]
        return Scalar(apply(name, operands, **attributes), self.dtype)

    def pick(self, floating: str, signed: str, unsigned: str | None = None) -> str:
        return floating if self.is_float else signed if self.is_signed else unsigned or signed

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self.op(self.pick("arith.addf", "arith.addi"), other)

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self.op(self.pick("arith.subf", "arith.subi"), other)

    def __mul__(self, other: "Scalar | float") -> "Scalar":
        return self.op(self.pick("arith.mulf", "arith.muli"), other)

    def __truediv__(self, other: "Scalar | float") -> "Scalar":
        return self.op("arith.divf", other)

    def __neg__(self) -> "Scalar":
        return self.op("arith.negf") if self.is_float else self.like(0) - self

    def __and__(self, other: "Scalar | float") -> "Scalar":
        return self.op("arith.andi", other)

    def __or__(self, other: "Scalar | float") -> "Scalar":
        return self.op("arith.ori", other)

    def _compare(self, predicate: str, other: "Scalar | float") -> "Scalar":
        return Scalar(values.compare(predicate, self.value, self.like(other).value), BOOL)

    def eq(self, other: "Scalar | float") -> "Scalar":
        return self._compare(self.pick("oeq", "eq"), other)

    def ne(self, other: "Scalar | float") -> "Scalar":
        return self._compare(self.pick("une", "ne"), other)

    def __lt__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(self.pick("olt", "slt", "ult"), other)

    def __le__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(self.pick("ole", "sle", "ule"), other)

    def select(self, if_true: "Scalar", if_false: "Scalar | float") -> "Scalar":
        chosen = values.select(self.value, if_true.value, if_true.like(if_false).value)
        return Scalar(chosen, if_true.dtype)

    def multiply_add(self, factor: "Scalar", addend: "Scalar") -> "Scalar":
        return self.op("math.fma", factor, addend) if self.is_float else self * factor + addend

    def cast(self, dtype: DType) -> "Scalar":
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        to_float, is_wider = dtypes.is_float(dtype), dtype.itemsize > self.dtype.itemsize
        if self.is_float and not to_float:
            return self._truncate(dtype)
        if self.is_float:
            name = "arith.extf" if is_wider else "arith.truncf"
        elif to_float:
            name = "arith.sitofp" if self.is_signed else "arith.uitofp"
        elif is_wider or self.dtype == BOOL:
            name = "arith.extsi" if self.is_signed else "arith.extui"
        elif dtype.itemsize < self.dtype.itemsize:
            name = "arith.trunci"
        else:
            return Scalar(self.value, dtype)
        return Scalar(apply(name, [self.value], _register_type(dtype)), dtype)

    def bitcast(self, dtype: DType) -> "Scalar":
        return Scalar(apply("arith.bitcast", [self.value], _register_type(dtype)), dtype)

    def _truncate(self, dtype: DType) -> "Scalar":
        """A float that does not fit gives the lowest integer, and never LLVM's poison."""
        wide = I32 if np.can_cast(dtype, I32) else I64 if np.can_cast(dtype, I64) else dtype
        low, high = dtypes.lowest(wide), dtypes.highest(wide) + 1
        fits = (self.like(low) <= self) & (self < high)
        name = "arith.fptosi" if wide.kind == "i" else "arith.fptoui"
        converted = apply(name, [fits.select(self, low).value], _register_type(wide))
        return Scalar(converted, wide).cast(dtype)
