"""Reading weights that are laid out for something other than their reader."""

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.dtypes import U8, DType
from terrace_dialects.ops.base import TensorOp
from terrace_dialects.ops.movement import replaced
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor, TensorType


class UnpackOp(TensorOp, name="unpack", traits=PURE):
    """Elements of under 8 bits, whose neighbours along `axis` share a byte from its low bits up.

    `"terrace.unpack"(%bytes) {axis = 0} : (tensor<2x16xui8>) -> tensor<4x16xi4>`
    """

    source: Tensor
    axis: int
    shape: Shape
    dtype: DType

    @property
    def per_byte(self) -> int:
        return 8 // dtypes.bits(self.dtype)

    def infer(self) -> TensorType:
        shape, axis = self.shape, self.axis
        expect(dtypes.bits(self.dtype) < 8, f"{self.dtype} does not share its bytes")
        expect(0 <= axis < len(shape), f"has no axis {axis}")
        needed = TensorType(replaced(shape, axis, dims.ceildiv(shape[axis], self.per_byte)), U8)
        expect(self.source.type == needed, f"needs {needed}, not {self.source.type}")
        return TensorType(shape, self.dtype)


def packed_bytes(array: np.ndarray, axis: int) -> np.ndarray:
    """What `terrace.unpack` undoes."""
    bits = dtypes.bits(array.dtype)
    rows, count = np.moveaxis(array.view(U8) & (2**bits - 1), axis, 0), 8 // bits
    packed = rows[::count].copy()
    for place in range(1, count):
        packed[: len(rows[place::count])] |= rows[place::count] << (place * bits)
    return np.moveaxis(packed, 0, axis)


class GatherColumnsOp(TensorOp, name="gather_columns", traits=PURE):
    """`terrace.gather` from the transpose of a matmul's packed right operand, of `count` columns.

    `"terrace.gather_columns"(%panels, %i) {count = 40, wrap = false}
    : (tensor<3x64x16xf32>, tensor<2xi64>) -> tensor<2x64xf32>`
    """

    source: Tensor
    indices: Tensor
    count: int
    wrap: bool
    shape: Shape
    takes_small_types = True

    def infer(self) -> TensorType:
        source, indices = self.source, self.indices
        expect(source.rank in (3, 4) and source.type.is_static, f"{source.type} is not in panels")
        expect(indices.dtype.kind == "i", f"indices must be signed integers, not {indices.dtype}")
        panels, words, width, terms = (*source.type.static_shape, 1)[:4]
        length = self.shape[-1]
        fits = 0 < self.count <= panels * width and dims.less_equal(length, words * terms) == 1
        expect(fits, f"{source.type} has no {self.count} columns of {length}")
        return source.type.with_shape((*indices.shape, length))
