"""The QR factors, by Householder's reflections, with LAPACK's signs and its packed form."""

from typing import NamedTuple

from terrace_dialects import ops
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.composites.formulas import sqrt
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _vector(packed: Complex, k: Tensor) -> Complex:
    rows = matrices.row_numbers(packed)
    return where(rows > k, matrices.column(packed, k), ops.equal(rows, k))


def _reflected(a: Complex, vector: Complex, scale: Complex) -> Complex:
    overlaps = (vector.conjugate() * a).map(lambda part: ops.reduce("add", part, [-2]))
    return a - vector * (scale * overlaps)


class Reflections(NamedTuple):
    """Q is the product of `I - scale * v @ adjoint(v)` over the columns."""

    packed: Complex
    """R, and below its diagonal each v, which begins with a 1 that is not stored."""
    scales: Complex
    """As a matrix of one row."""

    def times(self, b: Complex, adjoint: bool = False) -> Complex:
        """`Q @ b`, or the same for the adjoint of Q."""
        count = self.scales.shape[-1]
        scales = self.scales.conjugate() if adjoint else self.scales

        def reflect(trip: Tensor, b: Complex) -> list[Complex]:
            k = trip if adjoint else count - 1 - trip
            return [_reflected(b, _vector(self.packed, k), matrices.column(scales, k))]

        return matrices.iterate(count, [matrices.batched(b, self.packed)], reflect)[0]

    def columns(self, count: Dim) -> Complex:
        """The first of Q."""
        return self.times(matrices.identity(self.packed.shape[-2], count, self.packed.dtype))


def triangularize(a: Complex) -> Reflections:
    rows, columns = matrices.row_numbers(a), matrices.column_numbers(a)
    count = dims.minimum(*a.shape[-2:])

    def clear_column(k: Tensor, a: Complex, scales: Complex) -> list[Complex]:
        column = matrices.column(a, k)
        head, sizes = matrices.row(column, k), ops.select(rows < k, 0, abs(column))
        largest = ops.reduce("max", sizes, [-2])
        shares = sizes / largest  # Their squares cannot overflow.
        length = largest * sqrt(ops.reduce("add", shares * shares, [-2]))
        is_left = ~where(rows > k, column, column - column.real).is_zero() & (rows >= k)
        has_work = ops.reduce("max", is_left, [-2])
        # The sign that is opposite to the head's keeps their difference from cancelling.
        target = ops.select(head.real < 0, length, -length)
        scale = where(has_work, (Complex(target) - head) / target, 0)
        vector = where(rows > k, where(has_work, column / (head - target), 0), ops.equal(rows, k))
        kept = where(rows > k, vector, where(ops.equal(rows, k) & has_work, target, column))
        rest = where(columns > k, _reflected(a, vector, scale.conjugate()), a)
        is_own = ops.equal(ops.iota(count), k)
        return [where(ops.equal(columns, k), kept, rest), where(is_own, scale, scales)]

    zeros = Complex.of(0, a.dtype).like(a).map(ops.broadcast, (*a.shape[:-2], 1, count))
    return Reflections(*matrices.iterate(count, [a, zeros], clear_column))
