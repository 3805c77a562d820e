"""Ops that take part of a tensor, or make it part of a larger one: slice, concat and pad."""

import math
from collections.abc import Sequence

import numpy as np

from terrace_dialects.definition import PURE, Dims, expect
from terrace_dialects.ops.base import TensorOp, check_sizes, constant
from terrace_dialects.ops.guards import named, require
from terrace_dialects.ops.movement import conform, replaced, require_sizes, reshape
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType

_UNBOUNDED = 2**62
"""Exporters write "to the end" as a slice bound near the largest int64."""


class SliceOp(TensorOp, name="slice", traits=PURE):
    """Element `i` along each axis is the source's `starts + i * steps`, which must be in range.

    `"terrace.slice"(%x) {starts = [1], steps = [2]} : (tensor<6xf32>) -> tensor<3xf32>`
    """

    source: Tensor
    starts: Dims
    steps: Dims
    shape: Shape
    takes_small_types = True

    def infer(self) -> TensorType:
        source, starts, steps, shape = self.source, self.starts, self.steps, self.shape
        ranks = {source.rank, len(starts), len(steps), len(shape)}
        expect(len(ranks) == 1, "needs one start, step and size for each axis")
        expect(0 not in steps, "a slice's step cannot be zero")
        check_sizes(shape)
        for size, start, step, count in zip(source.shape, starts, steps, shape, strict=True):
            for index in (start, start + (count - 1) * step) if dims.less(0, count) == 1 else ():
                inside = dims.less_equal(0, index) != 0 and dims.less(index, size) != 0
                expect(inside, f"reads index {index} of an axis of size {size}")
        return source.type.with_shape(shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        result = operands[0]
        for axis, (start, step) in enumerate(zip(self.starts, self.steps, strict=True)):
            if isinstance(start, dims.Expr) or isinstance(step, dims.Expr):
                return None
            count = self.tensor.type.static_shape[axis]
            result = result[(slice(None),) * axis + (slice(start, None, step),)]
            result = result[(slice(None),) * axis + (slice(count),)]
        return result if result.shape == self.shape else None


def narrow(source: Tensor, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Tensor:
    """`count` elements along an axis. The caller has made sure that they exist."""
    if (start, count, step) == (0, source.shape[axis], 1):
        return source
    return SliceOp.build(
        source=source,
        starts=replaced((0,) * source.rank, axis, start),
        steps=replaced((1,) * source.rank, axis, step),
        shape=replaced(source.shape, axis, count),
    )


def strided_slice(
    source: Tensor, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1
) -> Tensor:
    """`source[start:stop:step]` along an axis, with Python's wrapping and clamping."""
    require(1 - dims.equal(step, 0), "a slice's step cannot be zero")
    axis = source.axis(axis)
    size = source.shape[axis]
    if isinstance(step, dims.Expr) or abs(step) > _UNBOUNDED:
        step = named(dims.maximum(dims.minimum(step, _UNBOUNDED), -_UNBOUNDED))
    forward = dims.less(0, step)
    low, high = forward - 1, size + forward - 1

    def clamp(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _UNBOUNDED:
            return high if bound > 0 else low
        # Clamping each side first keeps bounds that are read from data from overflowing.
        back = -dims.maximum(dims.minimum(bound, -1), -_UNBOUNDED)
        from_end = size - dims.minimum(back, size - low)
        clamped = dims.select(dims.less(bound, 0), from_end, dims.minimum(bound, high))
        return named(clamped) if dims.bounds(bound)[0] == -math.inf else clamped

    first = clamp(start, dims.select(forward, low, high))
    last = clamp(stop, dims.select(forward, high, low))
    span = dims.maximum(dims.select(forward, last - first, first - last), 0)
    count = (span - 1) // dims.maximum(step, -step) + 1
    if any(map(dims.is_signed_symbol, dims.symbols_in(count))):
        count = named(dims.maximum(count, 0))
    # So long a step is never taken, and would overflow an address.
    return narrow(source, axis, first, count, 1 if step in (_UNBOUNDED, -_UNBOUNDED) else step)


def split(source: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    axis = source.axis(axis)
    require_sizes(sizes)
    size, total = source.shape[axis], sum(sizes)
    require(
        dims.equal(size, total), "cannot split {} elements into parts of {} in all", size, total
    )
    parts, start = [], 0 * size
    for count in sizes:
        parts.append(narrow(source, axis, start, count))
        start += count
    return parts


class ConcatOp(TensorOp, name="concat", traits=PURE):
    """Two tensors joined along `axis`. A tree of these is lowered as one concatenation.

    `"terrace.concat"(%a, %b) {axis = 0} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>`
    """

    left: Tensor
    right: Tensor
    axis: int
    takes_small_types = True

    def infer(self) -> TensorType:
        left, right, axis = self.left.type, self.right.type, self.axis
        expect(0 <= axis < min(len(left.shape), len(right.shape)), f"has no axis {axis}")
        fits = right == left.with_shape(replaced(left.shape, axis, right.shape[axis]))
        expect(fits, f"cannot join {left} and {right} along axis {axis}")
        return left.with_shape(replaced(left.shape, axis, left.shape[axis] + right.shape[axis]))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.concatenate(operands, self.axis)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    expect(len(parts) > 0, "there is nothing to join")
    expect(len({part.rank for part in parts}) == 1, "the tensors to join differ in rank")
    axis = parts[0].axis(axis)
    columns = zip(*(part.shape for part in parts), strict=True)
    common = [min(sizes, key=lambda size: isinstance(size, dims.Expr)) for sizes in columns]
    parts = [conform(p, replaced(common, axis, p.shape[axis]), "a joined tensor") for p in parts]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        odd = parts[len(parts) // 2 * 2 :]
        parts = [*(ConcatOp.build(left=a, right=b, axis=axis) for a, b in pairs), *odd]
    return parts[0]


PAD_MODES = ("constant", "edge", "reflect", "wrap")


class PadOp(TensorOp, name="pad", traits=PURE):
    """Extend each axis by `low` and `high` elements, as NumPy's `pad` does in the same `mode`.

    `"terrace.pad"(%x, %zero) {low = [1], high = [2], mode = "constant"}
    : (tensor<4xf32>, tensor<f32>) -> tensor<7xf32>`
    """

    source: Tensor
    fill: Tensor
    low: Dims
    high: Dims
    mode: str
    takes_small_types = True

    def infer(self) -> TensorType:
        source, low, high = self.source, self.low, self.high
        expect(self.mode in PAD_MODES, f"has the unknown mode {self.mode!r}")
        expect(source.rank == len(low) == len(high), "needs two amounts for each axis")
        expect(self.fill.type == source.type.with_shape(()), f"needs a {source.dtype} scalar fill")
        expect(all(dims.bounds(n)[1] >= 0 for n in low + high), "cannot pad by a negative amount")
        return source.type.with_shape([sum(n) for n in zip(low, source.shape, high, strict=True)])

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        source, fill = operands
        if object in (source.dtype, fill.dtype) or source.ndim == 0:
            return None
        options = {"constant_values": fill} if self.mode == "constant" else {}
        return np.pad(source, list(zip(self.low, self.high, strict=True)), self.mode, **options)  # type: ignore[call-overload]


def pad(
    source: Tensor,
    low: Sequence[Dim],
    high: Sequence[Dim],
    fill: Tensor | float = 0,
    mode: str = "constant",
) -> Tensor:
    """Pad every axis. A negative amount removes elements, after the other side has been padded."""
    expect(source.rank == len(low) == len(high), "padding needs two amounts for each axis")
    shape = [sum(sizes) for sizes in zip(low, source.shape, high, strict=True)]
    require_sizes(shape)
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    if any(amount != 0 for amount in before + after):
        for size, a, b in zip(source.shape, before, after, strict=True):
            if mode != "constant":
                has_elements = dims.either(dims.less(0, size), dims.equal(a + b, 0))
                require(has_elements, f"cannot pad an empty axis in {mode} mode")
        fill = reshape(fill, ()) if isinstance(fill, Tensor) else constant(fill, source.dtype)
        source = PadOp.build(source=source, fill=fill, low=before, high=after, mode=mode)
    for axis in range(source.rank):
        source = narrow(source, axis, before[axis] - low[axis], shape[axis])
    return source
