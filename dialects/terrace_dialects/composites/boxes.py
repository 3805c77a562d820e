"""Pooling over regions of interest, and non-maximum suppression."""

from collections.abc import Callable

from terrace_dialects import dtypes
from terrace_dialects.composites.formulas import clamp
from terrace_dialects.composites.sampling import clamped_index, pick, weighted_neighbours
from terrace_dialects.definition import expect
from terrace_dialects.ops.base import constant, iota
from terrace_dialects.ops.control import counted_loop
from terrace_dialects.ops.guards import named, read_sizes, require
from terrace_dialects.ops.indexing import (
    gather,
    nonzero,
    positions_along,
    scatter,
    take_at,
    wrap_indices,
)
from terrace_dialects.ops.movement import broadcast, conform, move_axis, reshape, squeeze, unsqueeze
from terrace_dialects.ops.ordering import argsort, nms, scan
from terrace_dialects.ops.parts import concat, narrow
from terrace_dialects.ops.pointwise import (
    cast,
    elementwise,
    maximum,
    minimum,
    not_equal,
    select,
    widen,
)
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Bins = tuple[Dim, Dim]

_LARGEST_OVERHANG = 4096
"""By how many pixels a region may exceed the image, when each of its pixels costs a sample."""

Pooling = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From channels-last pixels, and regions' images and corners, to `[regions, bins..., channels]`."""


def _pool_regions(
    source: Tensor, boxes: Tensor, images: Tensor, pooling: Pooling, one_by_one: bool
) -> Tensor:
    """With `one_by_one`, the work for a region can follow its own size, not the largest one's."""
    expect(source.rank == 4, f"regions are pooled from 2-d images, not from {source.type}")
    expect(images.rank == 1, f"needs a list of image indices, not {images.type}")
    count = images.shape[0]
    pixels = move_axis(widen(source), 1, -1)
    boxes = cast(conform(boxes, (count, 4), "the tensor of regions"), pixels.dtype)
    images = wrap_indices(images, source.shape[0], wrap=False)

    def step(trip: Tensor, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        image, box = (gather(x, reshape(trip, [1]), 0) for x in (images, boxes))
        return [], [squeeze(pooling(pixels, image, box), [0])]

    result = counted_loop(count, [], step)[1][0] if one_by_one else pooling(pixels, images, boxes)
    return move_axis(cast(result, source.dtype), -1, 1)


def _per_region(values: Tensor) -> Tensor:
    """Shaped to broadcast against `[regions, bin row, bin column, sample row, sample column]`."""
    return unsqueeze(values, [1, 2, 3, 4])


def _extent(corners: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Corners are `(x1, y1, x2, y2)`, and axis 0 is that of y."""
    return _per_region(pick(corners, 1, 1 - axis)), _per_region(pick(corners, 1, 3 - axis))


def _counting(count: Dim, axis: int, like: Tensor) -> Tensor:
    return cast(positions_along((count,) * like.rank, axis), like.dtype)


def _read_count(count: Tensor) -> Dim:
    """A float as a size. What is negative or NaN counts as 0."""
    return named(dims.maximum(read_sizes(clamped_index(count, 2**40))[0], 0))


def _require_bins(bins: Bins) -> None:
    for count in bins:
        require(dims.less(0, count), "a region cannot be pooled into {} bins", count)


def roi_align(
    source: Tensor,
    boxes: Tensor,
    images: Tensor,
    bins: Bins,
    scale: float,
    sampling_ratio: int,
    aligned: bool,
    kind: str = "mean",
) -> Tensor:
    """Pool bilinear samples in each bin of the `(x1, y1, x2, y2)` boxes, of the indexed images.

    A bin has `sampling_ratio` samples a side, or if that is not positive about one for each pixel.
    The kind `max` gives the largest of the samples' weighted neighbours, as ONNX defines it.
    """
    _require_bins(bins)

    def pooling(pixels: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
        corners = boxes * scale - (0.5 if aligned else 0)
        positions, counts, is_inside = [], [], constant(True)
        for axis, size in enumerate(pixels.shape[1:3]):
            start, end = _extent(corners, axis)
            side = (end - start if aligned else maximum(end - start, 1)) / bins[axis]
            count: Dim = sampling_ratio
            if sampling_ratio <= 0:
                count = _read_count(elementwise("ceil", side))
                fits = dims.less_equal((count - 1) * bins[axis], size + _LARGEST_OVERHANG)
                require(fits, "a region is far larger than its image, of size {}", size)
            within = (_counting(count, axis + 3, side) + 0.5) * side / count
            position = start + _counting(bins[axis], axis + 1, side) * side + within
            is_inside &= (position >= -1) & (position <= size)
            positions.append(clamp(position, 0, size - 1))
            counts.append(count)
        terms = weighted_neighbours(pixels, [_per_region(images)], positions, padding="border")
        terms = select(unsqueeze(is_inside, [5, 6, 7]), terms, 0)
        samples = dims.product(counts)
        if kind == "mean":
            return reduce("add", terms, range(3, 7), keep_axes=False) / dims.maximum(samples, 1)
        largest = reduce("max", terms, range(3, 7), keep_axes=False)
        return select(constant(dims.less(0, samples), dtypes.BOOL), largest, 0)

    return _pool_regions(source, boxes, images, pooling, one_by_one=sampling_ratio <= 0)


def roi_pool(source: Tensor, boxes: Tensor, images: Tensor, bins: Bins, scale: float) -> Tensor:
    """The largest pixel in each bin of boxes that are rounded to pixels. An empty bin gives 0."""
    _require_bins(bins)

    def pooling(pixels: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
        exact = cast(boxes * scale, dtypes.F64)  # In f32, adding a half could itself round.
        corners = elementwise("trunc", select(exact < 0, exact - 0.5, exact + 0.5))
        indices, is_filled = [_per_region(images)], constant(True)
        for axis, size in enumerate(pixels.shape[1:3]):
            start, end = _extent(cast(corners, boxes.dtype), axis)
            side = maximum(end - start + 1, 1) / bins[axis]
            number = _counting(bins[axis], axis + 1, side)
            first = clamp(start + elementwise("floor", number * side), 0, size)
            stop = clamp(start + elementwise("ceil", (number + 1) * side), 0, size)
            longest = _read_count(reduce("max", stop - first, range(first.rank)))
            # A shorter bin repeats its last pixel, which does not change its maximum.
            position = minimum(first + _counting(longest, axis + 3, side), stop - 1)
            indices.append(clamped_index(position, size))
            is_filled &= first < stop
        largest = reduce("max", take_at(pixels, indices), [3, 4], keep_axes=False)
        return select(squeeze(is_filled, [4]), largest, 0)

    return _pool_regions(source, boxes, images, pooling, one_by_one=True)


def _islands(boxes: Tensor, threshold: Tensor) -> Tensor:
    """A number for each box, such that boxes of different numbers cannot suppress each other.

    Exporters keep classes apart by shifting their boxes, and this finds the gaps again.
    """
    order = argsort(pick(boxes, 1, 0), 0)
    starts, ends = (gather(pick(boxes, 1, corner), order, 0) for corner in (0, 2))
    is_clear = starts >= _previous(scan("max", ends, 0))
    numbers = scan("add", cast(is_clear & (reshape(threshold, ()) >= 0), dtypes.I64), 0)
    return scatter(numbers, order, numbers)


def _previous(values: Tensor) -> Tensor:
    return gather(values, maximum(iota(values.size) - 1, 0), 0)


def _suppress_by_group(
    boxes: Tensor, candidates: Tensor, groups: Tensor, threshold: Tensor, limit: Tensor
) -> Tensor:
    """Which of `[n, 4]` boxes, best first, are kept. Each is compared only within its group."""
    order = argsort(groups, 0)
    boxes, candidates, groups = (gather(x, order, 0) for x in (boxes, candidates, groups))
    restarts = not_equal(groups, _previous(groups))
    kept = squeeze(nms(unsqueeze(boxes, [0]), candidates, restarts, threshold, limit), [0])
    return scatter(kept, order, kept)


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    threshold: Tensor,
    limit: Tensor | None = None,
    least_score: Tensor | None = None,
) -> Tensor:
    """Rows of `(image, class, box)` for the boxes that are kept, best first within each class.

    `boxes` is `[images, n, 4]`, with the low corner first, and `scores` is `[images, classes, n]`.
    At most `limit` boxes of a class are kept, and only those that score above `least_score`.
    """
    expect(scores.rank == 3, f"scores need image, class and box axes, not {scores.type}")
    images, classes, count = scores.shape
    boxes = conform(widen(boxes), (images, count, 4), "the tensor of boxes")
    order = argsort(scores, 2, descending=True)
    image, label = (positions_along(scores.shape, axis) for axis in (0, 1))
    if least_score is None:
        candidates = broadcast(constant(True), scores.shape)
    else:
        candidates = take_at(scores, [image, label, order]) > cast(least_score, scores.dtype)
    rows = reshape(take_at(boxes, [image, order]), (images * classes, count, 4))
    candidates = reshape(candidates, (images * classes, count))
    limit = constant(count, dtypes.I64) if limit is None else reshape(cast(limit, dtypes.I64), ())
    if images * classes == 1:
        row, candidates = squeeze(rows, [0]), squeeze(candidates, [0])
        kept = _suppress_by_group(row, candidates, _islands(row, threshold), threshold, limit)
        kept &= scan("add", cast(kept, dtypes.I64), 0) <= limit
    else:
        kept = nms(rows, candidates, constant(False), threshold, limit)
    found = nonzero(reshape(kept, scores.shape))
    box = take_at(order, [narrow(found, 1, axis, 1) for axis in range(3)])
    return concat([narrow(found, 1, 0, 2), box], 1)


def best_boxes(
    boxes: Tensor, scores: Tensor, threshold: Tensor, classes: Tensor | None = None
) -> Tensor:
    """Where the `[n, 4]` boxes are that no better one of their class suppresses, best first."""
    expect(scores.rank == 1, f"needs a list of scores, not {scores.type}")
    (count,) = scores.shape
    order = argsort(scores, 0, descending=True)
    boxes = gather(conform(widen(boxes), (count, 4), "the tensor of boxes"), order, 0)
    if classes is None:
        groups = _islands(boxes, threshold)
    else:
        groups = gather(conform(classes, (count,), "the tensor of classes"), order, 0)
    everyone, limit = broadcast(constant(True), (count,)), constant(count, dtypes.I64)
    kept = _suppress_by_group(boxes, everyone, groups, threshold, limit)
    return gather(order, squeeze(nonzero(kept), [1]), 0)
