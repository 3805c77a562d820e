"""Ops that combine many elements into one: along whole axes, or in windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from terrace_dialects import dtypes, limits
from terrace_dialects.definition import PURE, Ints, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.kinds import KINDS
from terrace_dialects.ops.base import TensorOp, check_sizes
from terrace_dialects.ops.guards import assume_no_wrapping, require
from terrace_dialects.ops.movement import squeeze
from terrace_dialects.shapes import dims, wrapping
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType

REDUCTIONS = ("add", "mul", "min", "max")


def identity_of(kind: str, dtype: DType) -> float:
    """The result of reducing no elements."""
    return {"add": 0, "mul": 1, "min": dtypes.highest(dtype), "max": dtypes.lowest(dtype)}[kind]


def check_reduction(kind: str, source: Tensor) -> None:
    expect(kind in REDUCTIONS, f"has the unknown kind {kind!r}")
    expect(source.dtype != dtypes.BOOL or kind in ("min", "max"), f"cannot {kind} bool elements")


class ReduceOp(TensorOp, name="reduce", traits=PURE):
    """Combine along `axes` by add, mul, min or max. Those axes stay, with size 1.

    `"terrace.reduce"(%x) {kind = "add", axes = [1]} : (tensor<2x3xf32>) -> tensor<2x1xf32>`
    """

    source: Tensor
    kind: str
    axes: Ints

    def infer(self) -> TensorType:
        source, axes = self.source, self.axes
        check_reduction(self.kind, source)
        valid = list(axes) == [axis for axis in range(source.rank) if axis in axes]
        expect(valid, f"{list(axes)} are not ascending axes of {source.type}")
        return source.type.with_shape([1 if i in axes else n for i, n in enumerate(source.shape)])

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        source, kind = operands[0], KINDS[self.kind]
        if source.dtype == object:
            return self._evaluate_sizes(source)
        dtype = dtypes.F64 if dtypes.is_float(source.dtype) else source.dtype
        start = dtype.type(identity_of(self.kind, dtype))
        return kind.on_arrays.reduce(source.astype(dtype), self.axes, keepdims=True, initial=start)  # type: ignore[attr-defined]

    def _evaluate_sizes(self, source: np.ndarray) -> np.ndarray | None:
        if dtypes.is_float(self.source.dtype):
            return None
        on_dims: Any = KINDS[self.kind].on_dims
        combine: Any = np.frompyfunc(on_dims, 2, 1, identity=None)
        return combine.reduce(source, self.axes, keepdims=True)

    def keeps_exact(self, sizes: np.ndarray) -> bool:
        return self.kind in ("min", "max") or assume_no_wrapping(sizes, self.tensor.dtype)


def require_an_end(count: Dim) -> None:
    """What is reduced may never be stored, and so may be too large with no allocation failing."""
    is_from_data = any(map(dims.is_data_symbol, dims.symbols_in(count)))
    if is_from_data or wrapping.magnitude(count, 2**10) >= limits.ELEMENTS:
        message = f"a tensor of {{}} elements is beyond the limit of {limits.ELEMENTS:,}"
        require(dims.less_equal(count, limits.ELEMENTS), message, count)


def reduce(kind: str, source: Tensor, axes: Sequence[int], keep_axes: bool = True) -> Tensor:
    axes = sorted({source.axis(axis) for axis in axes})
    if any(source.shape[axis] != 1 for axis in axes):
        require_an_end(source.size)
        source = ReduceOp.build(source=source, kind=kind, axes=axes)
    return source if keep_axes else squeeze(source, axes)


def window_count(size: Dim, window: Dim, stride: int, dilation: int) -> Dim:
    """How many whole windows fit along an axis."""
    return (size - (window - 1) * dilation - 1) // stride + 1


def windowed_shape(sizes: Shape, window: Shape, strides: Ints, dilations: Ints) -> Shape:
    ranks = {len(sizes), len(window), len(strides), len(dilations)}
    expect(len(ranks) == 1, f"needs a window, stride and dilation for each of {len(sizes)} axes")
    expect(all(n > 0 for n in strides + dilations), "strides and dilations must be positive")
    expect(all(dims.less(0, n) != 0 for n in window), "a window cannot be empty")
    shape = tuple(map(window_count, sizes, window, strides, dilations))
    check_sizes(shape)
    return shape


class PoolOp(TensorOp, name="pool", traits=PURE):
    """Reduce each window of a channels-last tensor. Windows never cross its edges: pad it first.

    `"terrace.pool"(%x) {kind = "max", window = [2], strides = [2], dilations = [1]}
    : (tensor<1x8x3xf32>) -> tensor<1x4x3xf32>`
    """

    source: Tensor
    kind: str
    window: Ints
    strides: Ints
    dilations: Ints

    def infer(self) -> TensorType:
        source = self.source
        check_reduction(self.kind, source)
        expect(source.rank >= 3, "needs batch, spatial and channel axes")
        batch, *sizes, channels = source.shape
        counts = windowed_shape(tuple(sizes), self.window, self.strides, self.dilations)
        return source.type.with_shape((batch, *counts, channels))


class AdaptivePoolOp(TensorOp, name="adaptive_pool", traits=PURE):
    """Reduce a channels-last tensor to the result's spatial sizes.

    From `n` elements to `m`, window `i` is from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.

    `"terrace.adaptive_pool"(%x) {kind = "add"} : (tensor<1x7x3xf32>) -> tensor<1x2x3xf32>`
    """

    source: Tensor
    kind: str
    shape: Shape

    def infer(self) -> TensorType:
        source, shape = self.source, self.shape
        check_reduction(self.kind, source)
        expect(source.rank == len(shape) >= 3, "needs batch, spatial and channel axes")
        check_sizes(shape)
        return source.type.with_shape((source.shape[0], *shape[1:-1], source.shape[-1]))
