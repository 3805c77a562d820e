"""Convolution and pooling as frameworks state them: channels first, with padding.

The ops themselves are channels-last and unpadded. These builders add the transposes, which
`propagate-layouts` then cancels between layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from terrace_dialects import dtypes, limits
from terrace_dialects.definition import Ints, expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.base import constant, iota
from terrace_dialects.ops.contraction import ConvOp
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.indexing import flat_positions, gather, positions_along, put_at
from terrace_dialects.ops.movement import (
    broadcast,
    conform,
    move_axis,
    replaced,
    require_sizes,
    reshape,
    transpose,
    unsqueeze,
)
from terrace_dialects.ops.parts import narrow, pad
from terrace_dialects.ops.pointwise import cast, equal, maximum, minimum, not_equal, select, widen
from terrace_dialects.ops.reduction import AdaptivePoolOp, PoolOp, reduce, window_count
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor


@dataclass(frozen=True)
class Window:
    """How a window moves over the spatial axes, which are padded by `low` and `high`."""

    sizes: Shape
    strides: Ints
    dilations: Ints
    low: Shape
    high: Shape

    def __post_init__(self) -> None:
        lengths = set(map(len, (self.sizes, self.strides, self.dilations, self.low, self.high)))
        expect(len(lengths) == 1, f"a {len(self.sizes)}-d window needs values for as many axes")
        expect(
            all(n > 0 for n in self.strides + self.dilations),
            "strides and dilations must be positive",
        )
        for step in self.strides + self.dilations:
            limits.check(step, limits.STRIDE, "a stride or a dilation of {}")

    def reach(self, axis: int) -> Dim:
        return (self.sizes[axis] - 1) * self.dilations[axis] + 1

    def count(self, axis: int, size: Dim) -> Dim:
        padded = self.low[axis] + size + self.high[axis]
        return window_count(padded, self.sizes[axis], self.strides[axis], self.dilations[axis])

    def counts(self, spatial: Shape) -> Shape:
        """How many windows there are along each axis, which must hold at least one."""
        counts = tuple(self.count(axis, size) for axis, size in enumerate(spatial))
        for axis, (size, count) in enumerate(zip(spatial, counts, strict=True)):
            message = "an axis of size {} is too small for a window of {}"
            require(dims.less(0, count), message, size, self.reach(axis))
        return counts

    def positions(self, counts: Shape) -> list[Tensor]:
        """Each element's padded coordinates, which broadcast to `[window..., counts...]`."""
        shape, rank = (*self.sizes, *counts), len(counts)
        return [
            positions_along(shape, axis) * self.dilations[axis]
            + positions_along(shape, rank + axis) * self.strides[axis]
            for axis in range(rank)
        ]

    def rounded_up(self, spatial: Shape) -> "Window":
        """Pad for a last, partial window, unless that would start beyond the input."""
        high = []
        for axis, size in enumerate(spatial):
            low, stride = self.low[axis], self.strides[axis]
            last = self.count(axis, size + stride - 1) - 1
            last -= dims.less_equal(low + size, last * stride)
            high.append(last * stride + self.reach(axis) - low - size)
        return replace(self, high=tuple(high))


def spatial_shape(source: Tensor, rank: int) -> Shape:
    expect(source.rank == rank + 2 >= 3, f"a {rank}-d window cannot move over {source.type}")
    return source.shape[2:]


def _padded_channels_last(source: Tensor, window: Window, fill: float) -> Tensor:
    window.counts(spatial_shape(source, len(window.sizes)))
    return pad(move_axis(source, 1, -1), (0, *window.low, 0), (0, *window.high, 0), fill)


def along_channels(values: Tensor, like: Tensor) -> Tensor:
    """One value for each channel, shaped to broadcast against the channels-first `like`."""
    expect(like.rank >= 2, f"{like.type} has no channel axis")
    values = conform(values, like.shape[1:2], "a tensor of per-channel values")
    return reshape(values, replaced((1,) * like.rank, 1, like.shape[1]))


def convolution(
    source: Tensor, weights: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """`weights` is `[filters, channels / groups, window...]`."""
    spatial_shape(source, len(window.sizes))
    if groups != 1 and not weights.type.is_static:
        raise NotSupported("a grouped convolution needs weights of a fixed shape")
    source = conform(source, replaced(source.shape, 1, weights.shape[1] * groups), "the input")
    result = ConvOp.build(
        source=_padded_channels_last(widen(source), window, 0),
        weights=transpose(widen(weights), [*range(2, weights.rank), 1, 0]),
        dtype=dtypes.arithmetic_type(source.dtype),
        strides=window.strides,
        dilations=window.dilations,
        groups=groups,
        packed=False,
        shape=(0,) * source.rank,
    )
    result = move_axis(result, -1, 1)
    if bias is not None:
        result += along_channels(widen(bias), result)
    return cast(result, source.dtype)


def pool(kind: str, source: Tensor, window: Window, fill: float) -> Tensor:
    if any(isinstance(size, dims.Expr) for size in window.sizes):
        raise NotSupported("a pooling window must have a fixed size")
    result = PoolOp.build(
        source=_padded_channels_last(source, window, fill),
        kind=kind,
        window=window.sizes,
        strides=window.strides,
        dilations=window.dilations,
    )
    return move_axis(result, -1, 1)


def max_pool(source: Tensor, window: Window, ceil_mode: bool) -> Tensor:
    if ceil_mode:
        window = window.rounded_up(spatial_shape(source, len(window.sizes)))
    return pool("max", source, window, dtypes.lowest(source.dtype))


def max_pool_indices(source: Tensor, pooled: Tensor, window: Window) -> Tensor:
    """Where in its own channel, flattened, each maximum first occurs. NaN is the largest."""
    spatial, rank = source.shape[2:], len(window.sizes)
    coordinates, is_inside = [], constant(True)
    for padded, low, size in zip(
        window.positions(pooled.shape[2:]), window.low, spatial, strict=True
    ):
        is_inside &= (padded >= low) & (padded < low + size)
        coordinates.append(padded - low)
    area, flat = dims.product(spatial), flat_positions(coordinates, spatial)
    planes = reshape(source, (*source.shape[:2], area))
    values = gather(planes, select(is_inside, flat, 0), 2, wrap=False)
    window_axes = range(2, 2 + rank)
    is_best = equal(values, unsqueeze(pooled, window_axes)) | not_equal(values, values)
    return reduce("min", select(is_best & is_inside, flat, area), window_axes, keep_axes=False)


def average_pool(
    source: Tensor, window: Window, ceil_mode: bool, count_padding: bool, divisor: int | None = None
) -> Tensor:
    """Padding that `ceil_mode` adds is never counted, even with `count_padding`."""
    spatial = spatial_shape(source, len(window.sizes))
    rounded = window.rounded_up(spatial) if ceil_mode else window
    total = pool("add", widen(source), rounded, 0)
    if divisor is not None:
        return cast(total / divisor, source.dtype)
    counts: list[Tensor | Dim] = []
    for axis, size in enumerate(spatial):
        low, dilation = window.low[axis], window.dilations[axis]
        first, end = (0, low + size + window.high[axis]) if count_padding else (low, low + size)
        if first == 0 and end == low + size + rounded.high[axis]:
            counts.append(window.sizes[axis])
            continue
        start = iota(total.shape[axis + 2]) * window.strides[axis]
        skipped, reached = (
            (maximum(n - start, 0) + (dilation - 1)) / dilation for n in (first, end)
        )
        counts.append(minimum(reached, window.sizes[axis]) - skipped)
    return cast(_divide_by_counts(total, counts), source.dtype)


def _divide_by_counts(total: Tensor, counts: Sequence[Tensor | Dim]) -> Tensor:
    """Divide each window's sum by its volume, given its length along each spatial axis."""
    volume: Tensor | Dim = dims.product(n for n in counts if not isinstance(n, Tensor))
    for axis, count in enumerate(counts, start=2):
        if isinstance(count, Tensor):
            volume = reshape(count, replaced((1,) * total.rank, axis, count.shape[0])) * volume
    return total / (cast(volume, total.dtype) if isinstance(volume, Tensor) else volume)


def adaptive_pool(kind: str, source: Tensor, sizes: Shape) -> Tensor:
    spatial = spatial_shape(source, len(sizes))
    require_sizes(sizes)
    for size in spatial:
        require(dims.less(0, size), "cannot pool an axis of size 0")
    if sizes == spatial:
        return source
    if all(size == 1 for size in sizes):
        return reduce(kind, source, range(2, source.rank))
    shape = (source.shape[0], *sizes, source.shape[1])
    result = AdaptivePoolOp.build(source=move_axis(source, 1, -1), kind=kind, shape=shape)
    return move_axis(result, -1, 1)


def adaptive_average_pool(source: Tensor, sizes: Shape) -> Tensor:
    total = adaptive_pool("add", widen(source), sizes)
    counts: list[Tensor | Dim] = []
    for before, after in zip(source.shape[2:], sizes, strict=True):
        if after == 0 or before % after == 0:
            counts.append(1 if after == 0 else before // after)
        else:
            scaled = iota(after) * before
            counts.append((scaled + (before + after - 1)) / after - scaled / after)
    return cast(_divide_by_counts(total, counts), source.dtype)


def sum_windows(columns: Tensor, spatial: Shape, window: Window) -> Tensor:
    """Add `[batch, channels * window volume, windows]` into the image that the windows cover."""
    expect(columns.rank == 3, f"needs batch, element and window axes, not {columns.type}")
    expect(len(spatial) == len(window.sizes), "the image and the window differ in rank")
    require_sizes(spatial)
    for size in window.sizes:
        require(dims.less(0, size), "a window cannot have size {}", size)
    batch, volume, counts = columns.shape[0], dims.product(window.sizes), window.counts(spatial)
    channels = columns.shape[1] // volume
    columns = conform(columns, (batch, channels * volume, dims.product(counts)), "the input")
    blocks = reshape(widen(columns), (batch * channels, *window.sizes, *counts))
    padded = [sum(sizes) for sizes in zip(window.low, spatial, window.high, strict=True)]
    image = broadcast(constant(0, blocks.dtype), (*padded, batch * channels))
    kind = "max" if columns.dtype == dtypes.BOOL else "add"
    image = put_at(image, window.positions(counts), move_axis(blocks, 0, -1), kind)
    for axis, size in enumerate(spatial):
        image = narrow(image, axis, window.low[axis], size)
    return cast(reshape(move_axis(image, -1, 0), (batch, channels, *spatial)), columns.dtype)
