"""Choosing elements by their order: the largest few, and the distinct ones."""

from typing import NamedTuple

from terrace_dialects import dtypes
from terrace_dialects.composites.formulas import is_nan
from terrace_dialects.ops.base import constant, iota
from terrace_dialects.ops.control import counted_loop
from terrace_dialects.ops.guards import require
from terrace_dialects.ops.indexing import gather, nonzero, scatter, take_along
from terrace_dialects.ops.movement import broadcast, move_axis, reshape, squeeze
from terrace_dialects.ops.ordering import argsort, scan
from terrace_dialects.ops.pointwise import cast, equal, maximum, not_equal
from terrace_dialects.ops.reduction import reduce
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def top_k(x: Tensor, k: Dim, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `k` values in sorted order, and their positions. Ties go to the earlier one."""
    axis = x.axis(axis)
    size = x.shape[axis]
    fits = dims.less_equal(0, k) * dims.less_equal(k, size)
    require(fits, "cannot take the top {} of {} elements", k, size)
    positions = argsort(x, axis, descending=largest, count=k)
    return take_along(x, positions, axis, wrap=False), positions


class Unique(NamedTuple):
    values: Tensor
    firsts: Tensor
    """Where each value first occurs in the source."""
    inverse: Tensor
    """Which of the values each slice of the source is."""
    counts: Tensor


def _lexicographic_order(rows: Tensor) -> Tensor:
    """One stable sort for each column, from the last to the first."""
    count, width = rows.shape
    if width == 0:
        return iota(count)
    if width == 1:
        return argsort(squeeze(rows, [1]), 0)

    def sort_by_column(trip: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (order,) = state
        keys = gather(gather(rows, -1 - trip, 1), order, 0)
        return [gather(order, argsort(keys, 0), 0)], []

    return counted_loop(width, [iota(count)], sort_by_column)[0][0]


def _inverted(permutation: Tensor) -> Tensor:
    return scatter(permutation, permutation, iota(permutation.size))


def _as_rows(x: Tensor, axis: int) -> Tensor:
    moved = move_axis(x, axis, 0)
    return reshape(moved, (moved.shape[0], dims.product(moved.shape[1:])))


def _runs(rows: Tensor, equal_nan: bool) -> tuple[Tensor, Tensor]:
    """Where each run of equal rows starts, and which run each row is in."""
    rank = iota(rows.shape[0])
    previous = gather(rows, maximum(rank - 1, 0), 0)
    differs = not_equal(rows, previous)
    if equal_nan:
        differs &= ~(is_nan(rows) & is_nan(previous))
    starts_run = equal(rank, 0) | reduce("max", differs, [1], keep_axes=False)
    return squeeze(nonzero(starts_run), [1]), scan("add", cast(starts_run, dtypes.I64), 0) - 1


def tally(bins: Tensor, count: Dim, weights: Tensor | None = None) -> Tensor:
    """How many of `bins` name each of `count` bins, or the sum of their weights."""
    if weights is None:
        weights = broadcast(constant(1, dtypes.I64), bins.shape)
    return scatter(broadcast(constant(0, weights.dtype), [count]), bins, weights, "add", wrap=False)


def unique(x: Tensor, axis: int, ascending: bool = True, equal_nan: bool = False) -> Unique:
    """The distinct slices along an axis, in ascending order or in that of first occurrence."""
    rows = _as_rows(x, axis)
    order = _lexicographic_order(rows)
    starts, runs = _runs(gather(rows, order, 0), equal_nan)
    firsts, inverse = gather(order, starts, 0), scatter(iota(order.size), order, runs)
    if not ascending:
        by_occurrence = argsort(firsts, 0)
        firsts = gather(firsts, by_occurrence, 0)
        inverse = gather(_inverted(by_occurrence), inverse, 0)
    return Unique(gather(x, firsts, axis), firsts, inverse, tally(inverse, firsts.size))


def unique_consecutive(x: Tensor, axis: int) -> Unique:
    """One slice for each run of equal neighbours along an axis."""
    firsts, inverse = _runs(_as_rows(x, axis), equal_nan=False)
    return Unique(gather(x, firsts, axis), firsts, inverse, tally(inverse, firsts.size))
