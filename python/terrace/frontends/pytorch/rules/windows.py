"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import ops
from terrace_dialects.dims import Dim
from terrace_dialects.ops import Window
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
        return ops.convolution(x, weight, bias, window, groups)
    high = tuple(a - b for a, b in zip(window.high, _per_axis(output_padding, rank), strict=True))
    return ops.transposed_convolution(x, weight, bias, replace(window, high=high), groups)


def _register_pools(rank: int) -> None:
    @rule(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")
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
        return _batched(x, rank, lambda x: ops.max_pool(x, window, ceil_mode))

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
            lambda x: ops.average_pool(x, window, ceil_mode, count_include_pad, divisor_override),
        )

    decomposed = [f"_adaptive_avg_pool{rank}d"] if rank > 1 else []

    @rule(f"adaptive_avg_pool{rank}d", *decomposed)
    def adaptive_average_pool(node: Node, x: Tensor, output_size: Sizes) -> Tensor:
        return _batched(
            x, rank, lambda x: ops.adaptive_average_pool(x, _per_axis(output_size, rank))
        )

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(node: Node, x: Tensor, output_size: Sizes) -> Tensor:
        return _batched(
            x, rank, lambda x: ops.adaptive_pool("max", x, _per_axis(output_size, rank))
        )


for _rank in (1, 2, 3):
    _register_pools(_rank)
