"""Transposed convolution, as ordinary ones that multiply no zeros between the pixels.

Along an axis, the results that are a stride apart form a *phase*. Each phase takes only some of the
window's taps, so it is a convolution of the source as it is, and the phases are then interleaved.
"""

import itertools
import math
from typing import NamedTuple

from terrace_dialects.composites.windows import Window, along_channels, convolution, spatial_shape
from terrace_dialects.definition import expect
from terrace_dialects.ops.base import constant
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.movement import (
    broadcast,
    move_axis,
    replaced,
    reshape,
    transpose,
    unsqueeze,
)
from terrace_dialects.ops.parts import concat, narrow, pad, strided_slice
from terrace_dialects.ops.pointwise import cast, widen
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


class _Phases(NamedTuple):
    """Neighbouring phases that read the same pixels, and so are one convolution."""

    length: int
    first_tap: int
    taps: Dim
    delay: int
    """The pixels by which the first tap lags."""


def _phases(size: Dim, stride: int, dilation: int) -> list[_Phases]:
    if not isinstance(size, int):
        return [_Phases(stride, 0, dims.ceildiv(size, stride), 0)]
    period = stride // math.gcd(stride, dilation)
    firsts = {tap * dilation % stride: tap for tap in range(min(period, size))}
    found: list[_Phases] = []
    for phase, tap in sorted(firsts.items()):
        if skipped := phase - sum(run.length for run in found):
            found.append(_Phases(skipped, 0, 0, 0))
        own = _Phases(1, tap, -((tap - size) // period), tap * dilation // stride)
        if found and dilation == 1 and found[-1].taps == own.taps:
            found[-1] = found[-1]._replace(length=found[-1].length + 1)
        else:
            found.append(own)
    rest = stride - sum(run.length for run in found)
    return [*found, _Phases(rest, 0, 0, 0)] if rest else found


def _in_rows(weights: Tensor, axis: int, width: int) -> Tensor:
    """Split an axis in rows of that width, and fill the last one with zeros."""
    size, none = weights.shape[axis], (0,) * weights.rank
    rows = dims.ceildiv(size, width)
    weights = pad(weights, none, replaced(none, axis, rows * width - size))
    return reshape(weights, (*weights.shape[:axis], rows, width, *weights.shape[axis + 1 :]))


def _dilated(weights: Tensor, axis: int, dilation: int) -> Tensor:
    """With zeros between the taps, for a window whose phases cannot be listed."""
    size = weights.shape[axis]
    spaced = _in_rows(unsqueeze(weights, [axis + 1]), axis + 1, dilation)
    merged = reshape(spaced, replaced(weights.shape, axis, size * dilation))
    return narrow(merged, axis, 0, (size - 1) * dilation + 1)


def transposed_convolution(
    source: Tensor, weights: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """`weights` is `[channels, filters / groups, window...]`, and the padding crops the result."""
    expect(groups > 0, "the number of groups must be positive")
    rank, strides, dilations = len(window.sizes), window.strides, list(window.dilations)
    spatial, (channels, filters, *_) = spatial_shape(source, rank), weights.shape
    results = []
    for axis, size in enumerate(spatial):
        require(dims.less(0, size), "cannot upsample an axis of size 0")
        whole = (size - 1) * strides[axis] + window.reach(axis)
        results.append(whole - window.low[axis] - window.high[axis])
        require(dims.less(0, results[-1]), "the padding leaves none of {} results", whole)
        if isinstance(window.sizes[axis], dims.Expr):
            weights, dilations[axis] = _dilated(weights, axis + 2, dilations[axis]), 1
    runs = list(map(_phases, weights.shape[2:], strides, dilations))
    starts = [low // stride for low, stride in zip(window.low, strides, strict=True)]
    ends = [dims.ceildiv(a + b, c) for a, b, c in zip(window.low, results, strides, strict=True)]
    counts = [end - start for start, end in zip(starts, ends, strict=True)]
    wide, batch = widen(source), source.shape[0]

    def convolve(chosen: tuple[_Phases, ...]) -> Tensor:
        """Gives `[batch, pixels..., groups, phases..., filters]`."""
        phases = [run.length for run in chosen]
        shape = (batch, *counts, groups, *phases, filters)
        if any(run.taps == 0 for run in chosen):
            return broadcast(constant(0, wide.dtype), shape)
        own = reshape(weights, (groups, channels // groups, *weights.shape[1:]))
        steps, low, high = [], [], []
        for axis, run in enumerate(chosen):
            common, place = math.gcd(strides[axis], dilations[axis]), 3 + 2 * axis
            own = narrow(_in_rows(own, place, strides[axis] // common), place, 0, run.taps)
            own = narrow(
                strided_slice(own, place, None, None, -1), place + 1, run.first_tap, run.length
            )
            steps.append(dilations[axis] // common)
            low.append((run.taps - 1) * steps[-1] + run.delay - starts[axis])
            high.append(ends[axis] - run.delay - spatial[axis])
        taps = tuple(run.taps for run in chosen)
        own = transpose(own, [0, *range(4, own.rank, 2), 2, 1, *range(3, own.rank, 2)])
        own = reshape(own, (groups * math.prod(phases) * filters, channels // groups, *taps))
        plain = Window(taps, (1,) * rank, tuple(steps), tuple(low), tuple(high))
        return reshape(move_axis(convolution(wide, own, None, plain, groups), 1, -1), shape)

    parts = list(map(convolve, itertools.product(*runs)))
    for axis, count in reversed(list(enumerate(map(len, runs)))):
        parts = [concat(parts[i : i + count], rank + 2 + axis) for i in range(0, len(parts), count)]
    pairs = [place for axis in range(rank) for place in (1 + axis, rank + 2 + axis)]
    result = transpose(parts[0], [0, *pairs, rank + 1, 2 * rank + 2])
    sizes = [count * stride for count, stride in zip(counts, strides, strict=True)]
    result = reshape(result, (batch, *sizes, groups * filters))
    for axis, stride in enumerate(strides):
        result = narrow(result, axis + 1, window.low[axis] % stride, results[axis])
    result = move_axis(result, -1, 1)
    if bias is not None:
        result += along_channels(widen(bias), result)
    return cast(result, source.dtype)
