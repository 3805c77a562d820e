"""Sorting, and what is found by it: the largest few, ranks and distinct values."""

import math
from collections.abc import Callable

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.types import promoted
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import selection
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Operand, Tensor


@rule("topk")
def top_k(node: Node, x: Tensor, k: Dim, dim: int, largest: bool, sorted: bool) -> list[Tensor]:
    """The result is always sorted, and ties go to the earlier one. PyTorch leaves both open."""
    if x.rank == 0:
        return [x, ops.constant(0, dtypes.I64)]
    return list(selection.top_k(x, k, dim, largest))


@rule("sort", "sort.stable")
def sort(
    node: Node, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    """It is always stable."""
    return top_k(node, x, x.shape[dim] if x.rank else 1, dim, descending, True)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """The value and position at a rank, which is worked out from each row along the last axis."""
    rows = ops.move_axis(x, dim, -1) if x.rank else ops.reshape(x, [1])
    ranks = ops.broadcast(rank(rows), (*rows.shape[:-1], 1))
    position = ops.take_along(ops.argsort(rows, -1), ranks, -1, wrap=False)
    results = ops.take_along(rows, position, -1, wrap=False), position
    if keepdim and x.rank:
        return [ops.move_axis(result, -1, dim) for result in results]
    return [ops.squeeze(result, [-1]) for result in results]


@rule("kthvalue")
def kth_value(node: Node, x: Tensor, k: Dim, dim: int, keepdim: bool) -> list[Tensor]:
    return _ranked(x, dim, keepdim, lambda rows: ops.as_tensor(k - 1, dtypes.I64))


def _register_median(name: str, skips_nan: bool) -> None:
    def rank(rows: Tensor) -> Tensor:
        """NaN sorts last, so the first of them comes just after the numbers."""
        numbers = ops.reduce("add", ops.cast(~composites.is_nan(rows), dtypes.I64), [-1])
        middle = composites.relu(numbers - 1) / 2
        return middle if skips_nan else ops.select(numbers < rows.shape[-1], numbers, middle)

    rule(f"{name}.dim")(lambda node, x, dim, keepdim: _ranked(x, dim, keepdim, rank))

    @rule(name)
    def of_all(node: Node, x: Tensor) -> Tensor:
        flat = ops.reshape(x, [x.size])
        if dtypes.is_float(x.dtype):  # The median of nothing is NaN.
            flat = ops.pad(flat, [0], [dims.equal(x.size, 0)], math.nan)
        return _ranked(flat, 0, False, rank)[0]


_register_median("median", skips_nan=False)
_register_median("nanmedian", skips_nan=True)


@rule("mode")
def mode(node: Node, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The least of the commonest values, and the last place where it is."""

    def rank(rows: Tensor) -> Tensor:
        ordered = ops.take_along(rows, ops.argsort(rows, -1), -1, wrap=False)
        own = ops.iota(rows.shape[-1])
        before = ops.gather(ordered, composites.relu(own - 1), -1, wrap=False)
        starts = ops.scan("max", ops.select(ops.equal(ordered, before), 0, own), -1)
        return composites.arg_reduce("max", own - starts, -1, keep_axis=True)

    return _ranked(x, dim, keepdim, rank)


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    node: Node,
    sorted_sequence: Tensor,
    x: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """PyTorch's bisection step for step, so that NaN and unsorted rows give its answers too."""
    dtype = promoted(sorted_sequence, x)
    rows, x = ops.cast(sorted_sequence, dtype), ops.cast(ops.as_tensor(x, dtype), dtype)
    rows = rows if sorter is None else ops.take_along(rows, sorter, -1, wrap=False)
    *batch, length = rows.shape
    keys = ops.conform(x, (*batch, x.shape[-1]), "the input") if batch else ops.reshape(x, [x.size])
    # A search that has ended still reads an element, which may be just past the last.
    rows = ops.pad(rows, [0] * rows.rank, [*[0] * len(batch), 1])

    def halve(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        span, low, high = state
        middle = (low + high) / 2
        probe = ops.take_along(rows, middle, -1, wrap=False)
        is_past = probe > keys if right or side == "right" else probe >= keys
        stays = is_past | ops.equal(low, high)
        return span > 1, [
            span / 2,
            ops.select(stays, low, middle + 1),
            ops.select(stays, middle, high),
        ]

    span = ops.as_tensor(length, dtypes.I64)
    limits = [ops.broadcast(limit, keys.shape) for limit in (ops.constant(0, dtypes.I64), span)]
    return ops.reshape(ops.loop(span > 0, [span, *limits], halve)[1], x.shape)


@rule("bucketize.Tensor", "bucketize.Scalar")
def bucketize(node: Node, x: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return search_sorted(node, boundaries, x, out_int32, right)


def _register_unique(consecutive: bool, *names: str) -> None:
    find = selection.unique_consecutive if consecutive else selection.unique

    @rule(*names)
    def unique(
        node: Node,
        x: Tensor,
        return_inverse: bool,
        return_counts: bool = False,
        dim: int | None = None,
        sorted: bool = True,
    ) -> list[Tensor]:
        """Along an axis, PyTorch gives every result, whether it is asked for or not."""
        if dim is not None:
            found = find(x, dim)
            return [found.values, found.inverse, found.counts]
        found, nothing = find(ops.reshape(x, [x.size]), 0), ops.iota(0)
        inverse = ops.reshape(found.inverse, x.shape) if return_inverse else nothing
        return [found.values, inverse, found.counts if return_counts else nothing]


_register_unique(False, "_unique", "_unique2", "unique_dim")
_register_unique(True, "unique_consecutive")
