"""Sums of products: matrix multiplication, convolution, and the packed form of their weights."""

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, Ints, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.ops.base import TensorOp
from terrace_dialects.ops.movement import (
    broadcast_shape,
    conform,
    replaced,
    squeeze,
    stretch,
    unsqueeze,
)
from terrace_dialects.ops.pointwise import repeats_to
from terrace_dialects.ops.reduction import windowed_shape
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType


class PackOp(TensorOp, name="pack", traits=PURE):
    """Cut the last axis into panels of `width`, filling the last panel with zeros.

    The axis that counts panels goes to position `axis`, so that a kernel reads a panel in order.

    `"terrace.pack"(%w) {width = 16, axis = 0} : (tensor<64x40xf32>) -> tensor<3x64x16xf32>`
    """

    source: Tensor
    width: int
    axis: int
    takes_small_types = True

    def infer(self) -> TensorType:
        source = self.source
        expect(self.width > 0, "the width must be positive")
        expect(0 <= self.axis < source.rank, f"has no axis {self.axis}")
        return source.type.with_shape(packed_shape(source.shape, self.width, self.axis))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        source, width = operands[0], self.width
        *outer, columns = source.shape
        if columns % width:
            source = np.pad(source, [(0, 0)] * len(outer) + [(0, -columns % width)])
        panels = source.reshape(*outer, source.shape[-1] // width, width)
        return np.moveaxis(panels, -2, self.axis)


def packed_shape(shape: Shape, width: int, axis: int) -> Shape:
    return (*shape[:axis], dims.ceildiv(shape[-1], width), *shape[axis:-1], width)


def _unpacked_shape(weights: Tensor, columns: Dim, axis: int) -> Shape:
    """The shape that packed `weights` had, given the number of columns that they hold."""
    shape, width = weights.shape, weights.shape[-1]
    original = (*shape[:axis], *shape[axis + 1 : -1], columns)
    fits = isinstance(width, int) and width > 0 and packed_shape(original, width, axis) == shape
    expect(fits, f"{weights.type} is not the packed form of {columns} columns")
    return original


def _check_types(left: Tensor, right: Tensor, result: DType) -> None:
    """Factors in half precision may give a result in f32, which is what they are summed in."""
    expect(left.dtype == right.dtype, f"cannot multiply {left.dtype} by {right.dtype}")
    expect(left.dtype != dtypes.BOOL, "cannot multiply bool elements")
    fits = result in (left.dtype, dtypes.arithmetic_type(left.dtype))
    expect(fits, f"factors of {left.dtype} cannot give {result}")


class MatmulOp(TensorOp, name="matmul", traits=PURE):
    """`[..., m, k]` times `[..., k, n]`. Leading axes of size 1 repeat.

    When `packed`, the right operand is `[..., panels, k, width]`, as `terrace.pack` leaves it.

    `"terrace.matmul"(%a, %b) {packed = false}
    : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>`
    """

    left: Tensor
    right: Tensor
    packed: bool
    shape: Shape
    dtype: DType

    def infer(self) -> TensorType:
        left, right = self.left, self.right
        _check_types(left, right, self.dtype)
        ranks_fit = left.rank == right.rank - self.packed == len(self.shape) >= 2
        expect(ranks_fit, f"cannot multiply {left.type} by {right.type}: the ranks do not fit")
        shape = (
            _unpacked_shape(right, self.shape[-1], left.rank - 2) if self.packed else right.shape
        )
        batch = broadcast_shape(left.shape[:-2], shape[:-2])
        fits = repeats_to(left.shape[:-2], batch) and repeats_to(shape[:-2], batch)
        expect(fits and left.shape[-1] == shape[-2], f"cannot multiply {left.type} by {right.type}")
        return TensorType((*batch, left.shape[-2], shape[-1]), self.dtype)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's `matmul`: vectors act as matrices, and leading axes broadcast."""
    expect(left.rank > 0 and right.rank > 0, "cannot multiply a scalar as a matrix")
    if right.rank == 1:
        return squeeze(matmul(left, unsqueeze(right, [1])), [-1])
    if left.rank == 1:
        return squeeze(matmul(unsqueeze(left, [0]), right), [-2])
    depth = right.shape[-2] if isinstance(right.shape[-2], int) else left.shape[-1]
    left = conform(left, replaced(left.shape, left.rank - 1, depth), "the left matrix")
    right = conform(right, replaced(right.shape, right.rank - 2, depth), "the right matrix")
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    left, right = (stretch(side, batch + side.shape[-2:]) for side in (left, right))
    shape = (*batch, left.shape[-2], right.shape[-1])
    return MatmulOp.build(left=left, right=right, packed=False, shape=shape, dtype=left.dtype)


class ConvOp(TensorOp, name="conv", traits=PURE):
    """Convolve `[batch, spatial..., channels]` with `[window..., channels / groups, filters]`.

    Windows never cross the source's edges: pad it first. When `packed`, the weights are
    `[panels, window..., channels / groups, width]`, as `terrace.pack` leaves them.

    `"terrace.conv"(%x, %w) {strides = [1], dilations = [1], groups = 1, packed = false}
    : (tensor<1x8x3xf32>, tensor<2x3x5xf32>) -> tensor<1x7x5xf32>`
    """

    source: Tensor
    weights: Tensor
    strides: Ints
    dilations: Ints
    groups: int
    packed: bool
    shape: Shape
    dtype: DType

    def infer(self) -> TensorType:
        source, weights, groups = self.source, self.weights, self.groups
        _check_types(source, weights, self.dtype)
        ranks_fit = source.rank == weights.rank - self.packed == len(self.shape) >= 3
        expect(
            ranks_fit, f"cannot convolve {source.type} with {weights.type}: the ranks do not fit"
        )
        shape = _unpacked_shape(weights, self.shape[-1], 0) if self.packed else weights.shape
        *window, depth, filters = shape
        batch, *sizes, channels = source.shape
        expect(groups > 0, "the number of groups must be positive")
        expect(channels == depth * groups, f"has {channels} channels, but needs {depth * groups}")
        expect(
            groups == 1 or filters % groups == 0, f"cannot put {filters} filters in {groups} groups"
        )
        counts = windowed_shape(tuple(sizes), tuple(window), self.strides, self.dilations)
        return TensorType((batch, *counts, filters), self.dtype)
