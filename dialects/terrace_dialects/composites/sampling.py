"""Reading images between their pixels, at positions that come from data.

Pixel `i` has its centre at position `i`. Images are read channels-last, so that one position's
arithmetic serves a contiguous run of channels.
"""

from collections.abc import Sequence
from functools import reduce as fold

from terrace_dialects import dtypes
from terrace_dialects.composites.formulas import clamp
from terrace_dialects.composites.windows import Window, along_channels
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.ops.contraction import ConvOp
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.indexing import positions_along, take_at
from terrace_dialects.ops.movement import (
    broadcast,
    conform,
    move_axis,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from terrace_dialects.ops.parts import narrow
from terrace_dialects.ops.pointwise import (
    as_tensor,
    cast,
    elementwise,
    maximum,
    minimum,
    select,
    widen,
)
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor

RADII = {"nearest": 0, "linear": 1, "cubic": 2}
"""How many pixels on each side of a position take part in its value."""

PADDINGS = ("zeros", "border", "reflection")


def blending_type(dtype: DType) -> DType:
    """The type in which pixels are weighted and summed."""
    return dtypes.arithmetic_type(dtype) if dtypes.is_float(dtype) else dtypes.F64


def filter_weight(mode: str, offset: Tensor, cubic_coefficient: float = -0.75) -> Tensor:
    """The weight of a pixel at an offset from the position: a triangle, or Keys's cubic."""
    d, a = elementwise("abs", offset), cubic_coefficient
    if mode == "linear":
        return maximum(1 - d, 0)
    far = select(d >= 2, 0, (((d - 5) * d + 8) * d - 4) * a)
    return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def clamped_index(position: Tensor, size: Dim) -> Tensor:
    """A whole position as the index of the closest pixel. NaN gives 0."""
    bounded = select(position > 0, minimum(position, 2.0**62), 0)
    return minimum(cast(bounded, dtypes.I64), size - 1)


def pick(source: Tensor, axis: int, index: int) -> Tensor:
    return squeeze(narrow(source, source.axis(axis), index, 1), [axis])


def _reflect(position: Tensor, size: Dim, align_corners: bool) -> Tensor:
    """The mirrors stand at the outer pixels' centres, or else at their outer edges."""
    low, period = (0.0, dims.maximum(2 * size - 2, 1)) if align_corners else (-0.5, 2 * size)
    phase = elementwise("rem", elementwise("abs", position - low), period)
    return minimum(phase, period - phase) + low


def weighted_neighbours(
    pixels: Tensor,
    leading: Sequence[Tensor],
    positions: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """The terms whose sum is `pixels[*leading, *positions, :]`.

    `leading` are indices in range and `positions` are floats. All have one rank, and broadcast.
    The result has their axes, then one axis of neighbours for each position, then the channels.
    """
    rank, count, radius = positions[0].rank, len(positions), RADII[mode]
    new_axes = range(rank, rank + count)
    indices = [unsqueeze(index, new_axes) for index in leading]
    weights, insides = [], []
    for axis, position, size in zip(
        new_axes, positions, pixels.shape[len(leading) :], strict=False
    ):
        position = unsqueeze(position, new_axes)
        if mode == "nearest":
            neighbour = elementwise("round", position)
        else:
            steps = positions_along((2 * radius,) * position.rank, axis) - (radius - 1)
            neighbour = elementwise("floor", position) + cast(steps, position.dtype)
            weights.append(cast(filter_weight(mode, neighbour - position), pixels.dtype))
        if padding == "zeros":
            insides.append((neighbour >= 0) & (neighbour < size))
        elif padding == "reflection":
            neighbour = _reflect(neighbour, size, align_corners)
        indices.append(clamped_index(neighbour, size))
    terms = take_at(pixels, indices)
    if insides:  # A weight of zero would let a NaN at the border through.
        terms = select(unsqueeze(fold(Tensor.__and__, insides), [-1]), terms, 0)
    return terms * unsqueeze(fold(Tensor.__mul__, weights), [-1]) if weights else terms


def _sum_neighbours(terms: Tensor, count: int) -> Tensor:
    return reduce("add", terms, range(-1 - count, -1), keep_axes=False)


def grid_sample(
    source: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool, pad_position: bool
) -> Tensor:
    """Sample `[batch, channels, spatial...]` at a `[batch, points..., axes]` grid.

    The grid spans the image from -1 to 1, and lists the last axis first. Padding applies to each
    neighbour. With `pad_position` it first moves the position itself, as PyTorch does unless the
    mode is cubic.
    """
    expect(mode in RADII, f"the mode {mode!r} is unknown")
    expect(padding in PADDINGS, f"the padding mode {padding!r} is unknown")
    expect(source.rank >= 3, f"{source.type} has no spatial axis")
    expect(grid.rank == source.rank, f"{grid.type} is not a grid for {source.type}")
    expect(dtypes.is_float(grid.dtype), f"a grid must hold floats, not {grid.dtype}")
    batch, _, *spatial = source.shape
    grid = widen(conform(grid, (batch, *grid.shape[1:-1], len(spatial)), "the grid"))
    positions = []
    for axis, size in enumerate(spatial, start=1):
        unit = pick(grid, -1, len(spatial) - axis) + 1
        position = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if pad_position and padding == "reflection":
            position = _reflect(position, size, align_corners)
        elif pad_position and padding == "border":
            is_inside = elementwise("abs", unit - 1) <= 1
            position = select(is_inside, position, clamp(position, 0, size - 1))
        positions.append(position)
    pixels = move_axis(source, 1, -1)
    pixels = pixels if mode == "nearest" else cast(pixels, blending_type(source.dtype))
    images = [positions_along(grid.shape[:-1], 0)]
    terms = weighted_neighbours(pixels, images, positions, mode, padding, align_corners)
    return move_axis(cast(_sum_neighbours(terms, len(spatial)), source.dtype), -1, 1)


def affine_grid(matrices: Tensor, spatial: Shape, align_corners: bool) -> Tensor:
    """The grid for `grid_sample` that `[batch, axes, axes + 1]` transformations give."""
    count = len(spatial)
    wide = widen(conform(matrices, (*matrices.shape[:1], count, count + 1), "the matrix tensor"))
    wide = unsqueeze(wide, range(1, count + 1))
    shape = (matrices.shape[0], *spatial, count)
    grid = pick(wide, -1, count)
    for axis, size in enumerate(spatial, start=1):
        centred = cast(2 * positions_along(shape, axis) - (size - 1), wide.dtype)
        span = as_tensor(dims.maximum(size - 1, 1) if align_corners else size, wide.dtype)
        grid += pick(wide, -1, count - axis) * (centred / span)
    return cast(broadcast(grid, shape), matrices.dtype)


def deformable_convolution(
    source: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Window,
    groups: int,
    offset_groups: int,
) -> Tensor:
    """A convolution whose every tap is moved by `offsets`, and scaled by `mask`.

    `offsets` is `[batch, offset_groups * taps * axes, result...]`, and `mask` lacks the `axes`.
    """
    rank, taps = len(window.sizes), dims.product(window.sizes)
    expect(source.rank == weights.rank == rank + 2 >= 3, f"cannot convolve {source.type}")
    expect(groups > 0 and offset_groups > 0, "the numbers of groups must be positive")
    batch, _, *spatial = source.shape
    if groups != 1 and not weights.type.is_static:
        raise NotSupported("a grouped convolution needs weights of a fixed shape")
    filters, depth = weights.shape[:2]
    channels, counts = depth * groups, window.counts(tuple(spatial))
    source = conform(source, (batch, channels, *spatial), "the input")
    for total, parts in ((filters, groups), (channels, offset_groups)):
        require(dims.equal(total % parts, 0), "cannot put {} channels in {} groups", total, parts)

    def by_point(values: Tensor, width: int, what: str) -> Tensor:
        """As `[batch, result..., taps, offset_groups, width]`."""
        values = conform(widen(values), (batch, offset_groups * taps * width, *counts), what)
        values = reshape(values, (batch, offset_groups, taps, width, *counts))
        return transpose(values, [0, *range(4, rank + 4), 2, 1, 3])

    offsets = by_point(offsets, rank, "the offset tensor")
    points, positions = offsets.shape[:-1], []
    for axis, size in enumerate(window.sizes):
        tap = positions_along(points, rank + 1) / dims.product(window.sizes[axis + 1 :])
        start = positions_along(points, axis + 1) * window.strides[axis] - window.low[axis]
        regular = start + elementwise("rem", tap, size) * window.dilations[axis]
        positions.append(cast(regular, offsets.dtype) + pick(offsets, -1, axis))

    pixels = move_axis(widen(source), 1, -1)
    pixels = reshape(pixels, (batch, *spatial, offset_groups, channels // offset_groups))
    leading = [positions_along(points, 0), positions_along(points, rank + 2)]
    terms = weighted_neighbours(move_axis(pixels, -2, 1), leading, positions)
    columns = reduce("add", terms, range(-1 - rank, -1))
    if mask is not None:
        columns *= unsqueeze(by_point(mask, 1, "the mask"), range(-rank, 0))
    columns = reshape(columns, (*columns.shape[: rank + 2], *[1] * (rank + 1), channels))
    result = reshape(_product(columns, widen(weights), rank, groups), (batch, *counts, filters))
    result = move_axis(result, -1, 1)
    if bias is not None:
        result += along_channels(widen(bias), result)
    return cast(result, source.dtype)


def _product(columns: Tensor, weights: Tensor, rank: int, groups: int) -> Tensor:
    """A convolution whose window is the axis of taps, so that sampling can fuse with it."""
    filters, depth = weights.shape[:2]
    spatial = columns.rank - 2
    window = (*[1] * rank, *columns.shape[rank + 1 : -1])
    weights = transpose(reshape(weights, (filters, depth, columns.shape[rank + 1])), [2, 1, 0])
    return ConvOp.build(
        source=columns,
        dtype=columns.dtype,
        weights=reshape(weights, (*window, depth, filters)),
        strides=(1,) * spatial,
        dilations=(1,) * spatial,
        groups=groups,
        packed=False,
        shape=(0,) * columns.rank,
    )
