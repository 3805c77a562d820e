"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import Window, windows
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Sizes = Sequence[Dim]


def _per_axis(values: Sequence[Any], rank: int) -> tuple[Any, ...]:
    """A single value stands for every axis."""
    return tuple(values) * rank if len(values) == 1 else tuple(values)


def _window(
    rank: int, sizes: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = (1,)
) -> Window:
    strides, dilations = (
        _per_axis(fixed(v, "a stride or dilation"), rank) for v in (stride or sizes, dilation)
    )
    return Window(
        _per_axis(sizes, rank),
        strides,
        dilations,
        _per_axis(padding, rank),
        _per_axis(padding, rank),
    )


def _batched(x: Tensor, rank: int, pool: Callable[[Tensor], Tensor]) -> Tensor:
    """Pooling also takes a tensor with no batch axis."""
    return pool(x) if x.rank == rank + 2 else ops.squeeze(pool(ops.unsqueeze(x, [0])), [0])


def _with_positions(
    x: Tensor,
    rank: int,
    pool: Callable[[Tensor], Tensor],
    locate: Callable[[Tensor, Tensor], Tensor],
) -> list[Tensor]:
    """The maxima, and where each is in its channel: the first of equals, but the last NaN."""

    def positions(x: Tensor) -> Tensor:
        first, spatial = locate(x, pool(x)), x.shape[2:]
        if not dtypes.is_float(x.dtype):
            return first
        own = ops.reshape(ops.iota(dims.product(spatial)), spatial)
        return ops.maximum(first, pool(ops.select(composites.is_nan(x), own, 0)))

    return [_batched(x, rank, pool), _batched(x, rank, positions)]


def _locate_adaptive_maxima(x: Tensor, pooled: Tensor) -> Tensor:
    """A window that is shorter than the longest repeats its last element."""
    spatial, counts = x.shape[2:], pooled.shape[2:]
    rank, area = len(spatial), dims.product(spatial)
    divisors = [dims.maximum(count, 1) for count in counts]
    shape = (*(old // new + 2 for old, new in zip(spatial, divisors, strict=True)), *counts)
    coordinates = []
    for axis, (old, new) in enumerate(zip(spatial, divisors, strict=True)):
        scaled = ops.positions_along(shape, rank + axis) * old
        tap = scaled / new + ops.positions_along(shape, axis)
        coordinates.append(ops.minimum(tap, (scaled + (old - 1)) / new))
    flat, taps = ops.flat_positions(coordinates, spatial), range(2, 2 + rank)
    values = ops.gather(ops.reshape(x, (*x.shape[:2], area)), flat, 2, wrap=False)
    is_best = ops.equal(values, ops.unsqueeze(pooled, taps)) | composites.is_nan(values)
    return ops.reduce("min", ops.select(is_best, flat, area), taps, keep_axes=False)


@rule("convolution")
def convolution(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    rank = weight.rank - 2
    window = _window(rank, weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return composites.convolution(x, weight, bias, window, groups)
    high = tuple(a - b for a, b in zip(window.high, _per_axis(output_padding, rank), strict=True))
    return composites.transposed_convolution(x, weight, bias, replace(window, high=high), groups)


def _register_pools(rank: int) -> None:
    @rule(f"max_pool{rank}d")
    def max_pool(
        node: Node,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> Tensor:
        window = _window(rank, kernel_size, stride, padding, dilation)
        return _batched(x, rank, lambda x: composites.max_pool(x, window, ceil_mode))

    @rule(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(
        node: Node,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
    ) -> list[Tensor]:
        window = _window(rank, kernel_size, stride, padding, dilation)
        pool = partial(composites.max_pool, window=window, ceil_mode=ceil_mode)
        return _with_positions(x, rank, pool, partial(windows.max_pool_indices, window=window))

    @rule(f"avg_pool{rank}d")
    def average_pool(
        node: Node,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Tensor:
        window = _window(rank, kernel_size, stride, padding)
        return _batched(
            x,
            rank,
            lambda x: composites.average_pool(
                x, window, ceil_mode, count_include_pad, divisor_override
            ),
        )

    decomposed = [f"_adaptive_avg_pool{rank}d"] if rank > 1 else []

    @rule(f"adaptive_avg_pool{rank}d", *decomposed)
    def adaptive_average_pool(node: Node, x: Tensor, output_size: Sizes) -> Tensor:
        return _batched(
            x, rank, lambda x: composites.adaptive_average_pool(x, _per_axis(output_size, rank))
        )

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(node: Node, x: Tensor, output_size: Sizes) -> list[Tensor]:
        pool = partial(composites.adaptive_pool, "max", sizes=_per_axis(output_size, rank))
        return _with_positions(x, rank, pool, _locate_adaptive_maxima)


for _rank in (1, 2, 3):
    _register_pools(_rank)


@rule("col2im")
def col2im(
    node: Node,
    x: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Tensor:
    window = _window(2, kernel_size, stride, padding, dilation)
    return _batched(x, 1, lambda x: windows.sum_windows(x, _per_axis(output_size, 2), window))
