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
from terrace_dialects.shapes.dims import Shape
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


def packed_terms(weights: Tensor, rank: int) -> int:
    """How many terms lie side by side in each column of packed `weights` that had that rank."""
    terms = weights.shape[-1] if weights.rank == rank + 2 else 1
    expect(isinstance(terms, int), f"{weights.type} needs a fixed number of terms")
    return int(terms)


def _unpacked_shape(weights: Tensor, result: Shape, axis: int) -> Shape:
    """The shape that packed `weights` had, given that of the result."""
    shape, columns = weights.shape[: len(result) + 1], result[-1]
    width, original = shape[-1], (*shape[:axis], *shape[axis + 1 : -1], columns)
    fits = isinstance(width, int) and width > 0 and packed_shape(original, width, axis) == shape
    expect(fits, f"{weights.type} is not the packed form of {columns} columns")
    return (*original[:-2], original[-2] * packed_terms(weights, len(result)), columns)


def _ranks_fit(left: Tensor, right: Tensor, packed: bool, rank: int) -> bool:
    return left.rank == rank and right.rank - rank in ((1, 2) if packed else (0,))


def _check_types(left: Tensor, right: Tensor, result: DType) -> None:
    """Half precision may give a result in f32, and any integers of 8 or 16 bits one in i32."""
    if result == dtypes.I32 and all(
        x.dtype.kind in "iu" and x.dtype.itemsize < 4 for x in (left, right)
    ):
        return
    expect(left.dtype == right.dtype, f"cannot multiply {left.dtype} by {right.dtype}")
    expect(left.dtype != dtypes.BOOL, "cannot multiply bool elements")
    fits = result in (left.dtype, dtypes.arithmetic_type(left.dtype))
    expect(fits, f"factors of {left.dtype} cannot give {result}")


class MatmulOp(TensorOp, name="matmul", traits=PURE):
    """`[..., m, k]` times `[..., k, n]`. Leading axes of size 1 repeat.

    When `packed`, the right operand is `[..., panels, k, width]`, as `terrace.pack` leaves it. For
    an instruction that takes several terms at once, it is `[..., panels, k / terms, width, terms]`.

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
        ranks_fit = _ranks_fit(left, right, self.packed, len(self.shape)) and left.rank >= 2
        expect(ranks_fit, f"cannot multiply {left.type} by {right.type}: the ranks do not fit")
        shape = _unpacked_shape(right, self.shape, left.rank - 2) if self.packed else right.shape
        batch = broadcast_shape(left.shape[:-2], shape[:-2])
        fits = repeats_to(left.shape[:-2], batch) and repeats_to(shape[:-2], batch)
        expect(fits and left.shape[-1] == shape[-2], f"cannot multiply {left.type} by {right.type}")
        return TensorType((*batch, left.shape[-2], shape[-1]), self.dtype)


def matmul(left: Tensor, right: Tensor, dtype: DType | None = None) -> Tensor:
    """NumPy's `matmul`: vectors act as matrices, and leading axes broadcast."""
    expect(left.rank > 0 and right.rank > 0, "cannot multiply a scalar as a matrix")
    if right.rank == 1:
        return squeeze(matmul(left, unsqueeze(right, [1]), dtype), [-1])
    if left.rank == 1:
        return squeeze(matmul(unsqueeze(left, [0]), right, dtype), [-2])
    depth = right.shape[-2] if isinstance(right.shape[-2], int) else left.shape[-1]
    left = conform(left, replaced(left.shape, left.rank - 1, depth), "the left matrix")
    right = conform(right, replaced(right.shape, right.rank - 2, depth), "the right matrix")
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    left, right = (stretch(side, batch + side.shape[-2:]) for side in (left, right))
    shape = (*batch, left.shape[-2], right.shape[-1])
    dtype = left.dtype if dtype is None else dtype
    return MatmulOp.build(left=left, right=right, packed=False, shape=shape, dtype=dtype)


class ConvOp(TensorOp, name="conv", traits=PURE):
    """Convolve `[batch, spatial..., channels]` with `[window..., channels / groups, filters]`.

    Windows never cross the source's edges: pad it first. When `packed`, the weights are
    `[panels, window..., channels / groups, width]`, as `terrace.pack` leaves them. They may have a
    last axis of terms, as a matmul's may.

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
        ranks_fit = _ranks_fit(source, weights, self.packed, len(self.shape)) and source.rank >= 3
        expect(
            ranks_fit, f"cannot convolve {source.type} with {weights.type}: the ranks do not fit"
        )
        shape = _unpacked_shape(weights, self.shape, 0) if self.packed else weights.shape
        *window, depth, filters = shape
        batch, *sizes, channels = source.shape
        expect(groups > 0, "the number of groups must be positive")
        expect(channels == depth * groups, f"has {channels} channels, but needs {depth * groups}")
        expect(
            groups == 1 or filters % groups == 0, f"cannot put {filters} filters in {groups} groups"
        )
        counts = windowed_shape(tuple(sizes), tuple(window), self.strides, self.dilations)
        return TensorType((batch, *counts, filters), self.dtype)


class BlockMatmulOp(TensorOp, name="block_matmul", traits=PURE):
    """The sum over blocks of `left_scale * right_scale * (start + the integer sum of products)`.

    `left` is `[..., m, blocks, size]`, and its scales and starts have a last axis of 1. A start
    stands for the right factor's zero point. `right` is `[panels, words, width, terms]`, and its
    scales are `[panels, blocks, width]`.

    `"terrace.block_matmul"(%x, %a, %starts, %w, %b) : (tensor<5x2x32xi8>, tensor<5x2x1xf32>,
    tensor<i32>, tensor<3x16x16x4xui4>, tensor<3x2x16xf16>) -> tensor<5x40xf32>`
    """

    left: Tensor
    left_scales: Tensor
    starts: Tensor
    right: Tensor
    right_scales: Tensor
    shape: Shape
    takes_small_types = True

    def infer(self) -> TensorType:
        left, right, columns = self.left, self.right, self.shape[-1]
        are_integers = all(
            dtypes.is_integer(x.dtype) and x.dtype.itemsize < 4 for x in (left, right)
        )
        expect(are_integers and left.rank >= 3 and right.rank == 4, "needs blocks of integers")
        (*outer, blocks, size), (panels, words, width, terms) = left.shape, right.type.static_shape
        fits = size % terms == 0 and blocks * size == words * terms and size > terms > 1
        fits &= panels == dims.ceildiv(columns, width) and self.right_scales.shape == (
            panels,
            blocks,
            width,
        )
        expect(fits, f"cannot multiply {left.type} by {right.type} and {self.right_scales.type}")
        each = (*outer, blocks, 1)
        fits = (
            self.left_scales.type == TensorType(each, dtypes.F32)
            and self.starts.dtype == dtypes.I32
        )
        expect(fits and self.starts.shape in ((), each), "needs a scale and a start for each block")
        return TensorType((*outer, columns), dtypes.F32)
