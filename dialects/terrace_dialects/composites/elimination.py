"""Gaussian elimination: the LU and Cholesky factors, and the systems that they solve.

Each is a loop with one trip for each column, so its code does not grow with the matrix. Every trip
passes over the whole batch, which suits many small matrices better than one large one.
"""

from typing import NamedTuple

from terrace_dialects import ops
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.composites.formulas import arg_reduce, sqrt
from terrace_dialects.dtypes import I64
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


class Factors(NamedTuple):
    """`a[order] = L @ U`."""

    packed: Complex
    """U, and below its diagonal L, whose own diagonal is all ones."""
    swaps: Tensor
    """The row that each row changed places with, in turn."""
    order: Tensor

    @property
    def first_zero_pivot(self) -> Tensor:
        return matrices.first_true(matrices.diagonal(self.packed).is_zero())


def _swapping(count: Dim, first: Tensor, second: Tensor) -> Tensor:
    own = ops.iota(count)
    return ops.select(ops.equal(own, first), second, ops.select(ops.equal(own, second), first, own))


def _numbers(batch: tuple[Dim, ...], count: Dim) -> Complex:
    return Complex(ops.broadcast(ops.iota(count), (*batch, count)))


def _reordered(order: Complex, places: Tensor) -> Complex:
    return order.map(ops.take_along, places, -1, False)


def factorize(a: Complex, pivoting: bool = True) -> Factors:
    """With partial pivoting, which chooses the rows that LAPACK does."""
    batch, (height, width) = a.shape[:-2], a.shape[-2:]
    rows, columns, count = matrices.row_numbers(a), ops.iota(width), dims.minimum(height, width)

    def clear_column(k: Tensor, a: Complex, swaps: Complex, order: Complex) -> list[Complex]:
        if pivoting:
            size, *more = (ops.elementwise("abs", part) for part in matrices.column(a, k).parts)
            best = arg_reduce("max", ops.select(rows < k, -1, sum(more, size)), -2, False)
            places = _swapping(height, k, best)
            a, order = matrices.rows_at(a, places), _reordered(order, places)
            swaps = where(ops.equal(ops.iota(count), k), best, swaps)
        top = matrices.row(a, k)
        pivot = matrices.column(top, k)
        # A pivot of zero has only zeros below it, so there is nothing to clear.
        factors = matrices.column(a, k) / where(pivot.is_zero(), 1, pivot)
        cleared = where(ops.equal(columns, k), factors, a - factors * top)
        return [where((rows > k) & (columns >= k), cleared, a), swaps, order]

    start = [a, _numbers(batch, count), _numbers(batch, height)]
    packed, swaps, order = matrices.iterate(count, start, clear_column)
    return Factors(packed, swaps.real, order.real)


def order_after(swaps: Tensor, height: Dim) -> Tensor:
    """Where each row comes from. A row that does not exist is an input error."""

    def swap(k: Tensor, order: Complex) -> list[Complex]:
        other = ops.gather(ops.cast(swaps, I64), ops.reshape(k, [1]), -1, wrap=False)
        return [_reordered(order, _swapping(height, k, other))]

    return matrices.iterate(swaps.shape[-1], [_numbers(swaps.shape[:-1], height)], swap)[0].real


def permutation_matrix(order: Tensor) -> Tensor:
    """The bools of P, where `a = P @ a[order]`."""
    return ops.equal(ops.unsqueeze(order, [-2]), ops.unsqueeze(ops.iota(order.shape[-1]), [1]))


def solve_triangular(a: Complex, b: Complex, upper: bool, unit_diagonal: bool = False) -> Complex:
    """The x of `a @ x = b`. Only one triangle of `a` is read."""
    size, rows = b.shape[-2], matrices.row_numbers(b)
    a = a.map(ops.conform, (*a.shape[:-2], size, size), "the matrix of a system")

    def substitute(trip: Tensor, x: Complex) -> list[Complex]:
        k = size - 1 - trip if upper else trip
        column, solved = matrices.column(a, k), matrices.row(x, k)
        if not unit_diagonal:
            solved /= matrices.row(column, k)
        others = where(rows < k if upper else rows > k, x - column * solved, x)
        return [where(ops.equal(rows, k), solved, others)]

    return matrices.iterate(size, [matrices.batched(b, a)], substitute)[0]


def solve(packed: Complex, order: Tensor, b: Complex, adjoint: bool = False) -> Complex:
    """The x of `a @ x = b`, from the factors of `a`; or that of the same for its adjoint."""
    b = matrices.batched(b, packed)
    if adjoint:
        packed = matrices.adjoint(packed)
        halfway = solve_triangular(packed, b, upper=False)
        x = solve_triangular(packed, halfway, upper=True, unit_diagonal=True)
        return matrices.rows_at(x, ops.argsort(order, order.rank - 1))
    halfway = solve_triangular(packed, matrices.rows_at(b, order), upper=False, unit_diagonal=True)
    return solve_triangular(packed, halfway, upper=True)


def cholesky(a: Complex) -> tuple[Complex, Tensor]:
    """The L of `a = L @ adjoint(L)`, from the lower triangle, and the first column that failed."""
    rows, columns = matrices.row_numbers(a), matrices.column_numbers(a)

    def clear_column(k: Tensor, a: Complex) -> list[Complex]:
        column = matrices.column(a, k)
        root = sqrt(matrices.row(column, k).real)
        column = where(rows > k, column / root, where(rows < k, 0, Complex(root)))
        rest = where(columns > k, a - column * matrices.adjoint(column), a)
        return [where(ops.equal(columns, k), column, rest)]

    (lower,) = matrices.iterate(a.shape[-1], [a], clear_column)
    return lower, matrices.first_true(~(matrices.diagonal(lower).real > 0))
