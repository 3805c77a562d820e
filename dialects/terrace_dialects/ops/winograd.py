"""The transforms of Winograd's convolution, which trades products for sums.

A tile `d` of the source and a filter `g` give `At [(G g G') * (Bt d Bt')] At'`. Summed over
channels, the elementwise product becomes a batch of matrix products. In one dimension it is
`At [(G g) * (Bt d)]`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.ops.base import TensorOp
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor, TensorType

POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""For each tile size, where polynomials are evaluated besides infinity.

Pairs share their sums. 5/8 and 3/2 round several times less than 1 and 2, and are exact in f32.
"""
_LINE_POINTS = (0, 1, -1, 0.5, -0.5, 2, -2)
"""One axis rounds less than two, so it can afford more points."""
LINE_PRODUCTS = len(_LINE_POINTS) + 1
LINE_TAPS = range(3, 7)


class Matrices(NamedTuple):
    source: np.ndarray
    filter: np.ndarray
    result: np.ndarray


@cache
def _toom_cook(chosen: tuple[float, ...], taps: int) -> Matrices:
    """`Bt`, `G` and `At`."""
    points, tile = np.array(chosen, float), len(chosen) + 2 - taps
    others = [np.delete(points, i) for i in range(len(points))]
    source = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = np.array([np.prod(p - roots) for p, roots in zip(points, others, strict=True)])
    return Matrices(
        np.vstack([*source, polynomial.polyfromroots(points)]),
        np.vstack([polynomial.polyvander(points, taps - 1) / scales[:, None], np.eye(taps)[-1]]),
        np.vstack([polynomial.polyvander(points, tile - 1), np.eye(tile)[-1]]).T,
    )


def matrices(tile: int) -> Matrices:
    return _toom_cook(POINTS[tile], 3)


def line_matrices(taps: int) -> Matrices:
    return _toom_cook(_LINE_POINTS, taps)


def filter_transform(tile: int) -> np.ndarray:
    """The matrix that takes a filter's 9 elements to the `(tile + 2) ** 2` of `G g G'`."""
    return np.kron(matrices(tile).filter, matrices(tile).filter).astype(dtypes.F32)


def _check(op: "WinogradInputOp | WinogradOutputOp", rank: int, integer: dtypes.DType) -> None:
    """The transforms for tiles of 2 only add and subtract, so they can take integers."""
    expect(op.tile in POINTS, f"has no transform for tiles of {op.tile}")
    dtype = op.source.dtype
    fits = op.source.rank == rank and (dtype == dtypes.F32 or (dtype, op.tile) == (integer, 2))
    expect(fits, f"needs a float32 tensor of rank {rank}, not {op.source.type}")


class WinogradInputOp(TensorOp, name="winograd_input", traits=PURE):
    """Transform each whole, overlapping tile of a channels-last image. The tile's axes lead.

    `"terrace.winograd_input"(%x) {tile = 2} : (tensor<1x6x8x3xf32>) -> tensor<4x4x1x2x3x3xf32>`
    """

    source: Tensor
    tile: int

    def infer(self) -> TensorType:
        _check(self, 4, dtypes.I16)
        tile, (batch, *sizes, channels) = self.tile, self.source.shape
        counts = [(size - 2) // tile for size in sizes]
        return self.source.type.with_shape((tile + 2, tile + 2, batch, *counts, channels))


class WinogradOutputOp(TensorOp, name="winograd_output", traits=PURE):
    """Transform products back into an image, which may end within its last tiles.

    `"terrace.winograd_output"(%m) {tile = 2} : (tensor<4x4x1x2x3x5xf32>) -> tensor<1x4x5x5xf32>`
    """

    source: Tensor
    tile: int
    shape: Shape

    def infer(self) -> TensorType:
        _check(self, 6, dtypes.I32)
        tile, source, shape = self.tile, self.source, self.shape
        expect(len(shape) == 4, "must give an image, of rank 4")
        counts = [dims.ceildiv(size, tile) for size in shape[1:3]]
        needed = (tile + 2, tile + 2, shape[0], *counts, shape[3])
        expect(source.shape == needed, f"needs products of shape {list(needed)}")
        return source.type.with_shape(shape)


def _line_tile(op: "WinogradInput1dOp | WinogradOutput1dOp", ranks: tuple[int, int]) -> int:
    expect(op.taps in LINE_TAPS, f"has no transform for {op.taps} taps")
    fits = (op.source.rank, len(op.shape)) == ranks and op.source.dtype == dtypes.F32
    expect(fits, f"needs float32 of rank {ranks[0]}, and gives rank {ranks[1]}")
    return LINE_PRODUCTS + 1 - op.taps


class WinogradInput1dOp(TensorOp, name="winograd_input_1d", traits=PURE):
    """Transform a channels-last signal, for a window that is cut in pieces of `taps`.

    The result is `[8, batch, tiles, dilation, pieces * channels]`. A tile gives `9 - taps` results
    that are a dilation apart.

    `"terrace.winograd_input_1d"(%x) {taps = 4} : (tensor<1x17x3xf32>) -> tensor<8x1x2x1x6xf32>`
    """

    source: Tensor
    taps: int
    shape: Shape

    def infer(self) -> TensorType:
        tile = _line_tile(self, (3, 5))
        (batch, length, channels), (_, _, tiles, dilation, terms) = self.source.shape, self.shape
        expect(isinstance(channels, int) and channels > 0, "needs a fixed number of channels")
        pieces = terms // channels
        needed = (tiles * tile + pieces * self.taps - 1) * dilation
        expect(length == needed, f"needs a signal of length {needed}")
        return self.source.type.with_shape(
            (LINE_PRODUCTS, batch, tiles, dilation, pieces * channels)
        )


class WinogradOutput1dOp(TensorOp, name="winograd_output_1d", traits=PURE):
    """Transform products back into a signal, which may end within its last tiles.

    `"terrace.winograd_output_1d"(%m) {taps = 4} : (tensor<8x1x2x1x5xf32>) -> tensor<1x9x5xf32>`
    """

    source: Tensor
    taps: int
    shape: Shape

    def infer(self) -> TensorType:
        tile, (batch, length, filters) = _line_tile(self, (5, 3)), self.shape
        dilation = self.source.shape[3]
        expect(isinstance(dilation, int) and dilation > 0, "needs a fixed dilation")
        needed = (LINE_PRODUCTS, batch, dims.ceildiv(length, tile * dilation), dilation, filters)
        expect(self.source.shape == needed, f"needs products of shape {list(needed)}")
        return self.source.type.with_shape(self.shape)
