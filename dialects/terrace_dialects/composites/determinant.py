"""Determinants, by Gaussian elimination with partial pivoting."""

from terrace_dialects import dtypes
from terrace_dialects.composites.formulas import arg_reduce
from terrace_dialects.definition import expect
from terrace_dialects.ops.base import constant, iota
from terrace_dialects.ops.control import counted_loop
from terrace_dialects.ops.indexing import gather, positions_along, take_at
from terrace_dialects.ops.movement import broadcast, conform, reshape, unsqueeze
from terrace_dialects.ops.pointwise import cast, elementwise, equal, select
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


def _eliminate(k: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Clear column `k` below the diagonal, and multiply the pivot into the running product."""
    matrices, product = state
    count, size, _ = matrices.shape
    row, batch = iota(size), positions_along((count, size), 0)
    magnitudes = select(row < k, -1, elementwise("abs", gather(matrices, k, 2)))
    best = arg_reduce("max", magnitudes, 1, keep_axis=True)
    swapped = take_at(
        matrices, [batch, select(equal(row, k), best, select(equal(row, best), k, row))]
    )
    column = gather(swapped, k, 2)
    pivot = gather(column, reshape(k, [1]), 1)
    # A pivot of zero has only zeros below it, so there is nothing to clear.
    factors = unsqueeze(column / select(equal(pivot, 0), 1, pivot), [2])
    cleared = swapped - factors * gather(swapped, reshape(k, [1]), 1)
    return [cleared, product * select(equal(best, k), pivot, -pivot)], []


def determinant(x: Tensor) -> Tensor:
    """Of each matrix in the last two axes. It is computed in f64, where pivots seldom overflow."""
    expect(x.rank >= 2, f"{x.type} is not a matrix")
    *batch, size, _ = x.shape
    count = dims.product(batch)
    square = conform(cast(x, dtypes.F64), (*batch, size, size), "a square matrix")
    product = broadcast(constant(1, dtypes.F64), (count, 1))
    if size != 0:
        matrices = reshape(square, (count, size, size))
        (_, product), _ = counted_loop(size, [matrices, product], _eliminate)
    return cast(reshape(product, batch), x.dtype)
