"""Integers or small floats that stand for the real numbers `(level - zero_point) * scale`.

Both ops are elementwise, so a scale or a zero point may serve a whole tensor or one line of it.
"""

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.dtypes import E8M0, F32, F64, I32
from terrace_dialects.ops.pointwise import ElementwiseOp, as_tensor
from terrace_dialects.tensor import Operand, Tensor, TensorType


class QuantizeOp(ElementwiseOp, name="quantize", traits=PURE):
    """`round(source / scale) + zero_point`, held to the range of the zero point's type.

    Ties go to the even number before the zero point is added. NaN gives the lowest level. The
    levels are integers of 2 to 16 bits.

    `"terrace.quantize"(%x, %scale, %zero)
    : (tensor<4xf32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>`
    """

    source: Tensor
    scale: Tensor
    zero_point: Tensor
    kind = "quantize"
    takes_small_types = True

    def infer(self) -> TensorType:
        real, dtype = self.source.dtype, self.zero_point.dtype
        fits = real in (F32, F64) and self.scale.dtype == real
        expect(fits, f"cannot quantize {real} by a scale of {self.scale.dtype}")
        expect(dtypes.is_integer(dtype) and dtype.itemsize <= 2, f"cannot quantize to {dtype}")
        return TensorType(self.common_shape(), dtype)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        if any(operand.dtype == object for operand in operands):
            return None
        source, scale, zero_point = operands
        levels = np.rint(source / scale) + zero_point.astype(source.dtype)
        return np.fmin(
            np.fmax(levels, dtypes.lowest(zero_point.dtype)), dtypes.highest(zero_point.dtype)
        )


class DequantizeOp(ElementwiseOp, name="dequantize", traits=PURE):
    """`(source - zero_point) * scale`, in the scale's type.

    The difference of integers is taken in i32, and that of small floats in the scale's type. An i32
    scale of 1 only takes an integer zero point away, as ops such as `MatMulInteger` do.

    `"terrace.dequantize"(%x, %scale, %zero)
    : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>`
    """

    source: Tensor
    scale: Tensor
    zero_point: Tensor
    kind = "dequantize"
    takes_small_types = True

    def infer(self) -> TensorType:
        source, dtype = self.source, self.scale.dtype
        is_float = dtypes.is_small_float(source.dtype) and source.dtype != E8M0
        expect(
            is_float or (dtypes.is_integer(source.dtype) and source.dtype.itemsize <= 4),
            f"a quantized tensor holds integers or small signed floats, not {source.dtype}",
        )
        zero = self.zero_point.dtype
        expect(zero == source.dtype, f"{source.type} cannot have a {zero} zero point")
        fits = dtype in (F32, F64) or (dtype == I32 and not is_float)
        expect(fits, f"cannot dequantize {source.dtype} by a scale of {dtype}")
        return TensorType(self.common_shape(), dtype)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        if any(operand.dtype == object for operand in operands):
            return None
        source, scale, zero_point = operands
        wide = scale.dtype if dtypes.is_float(source.dtype) else I32
        return (source.astype(wide) - zero_point.astype(wide)).astype(scale.dtype) * scale


def quantize(source: Tensor, scale: Operand, zero_point: Tensor) -> Tensor:
    """The operands broadcast as in NumPy."""
    return QuantizeOp.broadcasting([source, as_tensor(scale, source.dtype), zero_point])


def dequantize(source: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    """The operands broadcast as in NumPy."""
    zero = as_tensor(0 if zero_point is None else zero_point, source.dtype)
    return DequantizeOp.broadcasting([source, scale, zero])
