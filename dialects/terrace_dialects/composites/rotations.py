"""Singular values, and the eigenvalues of Hermitian matrices, by Jacobi's rotations. Give them f64.

Pairs of vectors are turned until all are orthogonal. That needs no shifts and no deflation, so
every matrix of a batch takes the same steps.
"""

from terrace_dialects import ops
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.composites.formulas import floor_mod, sqrt
from terrace_dialects.composites.reflections import triangularize
from terrace_dialects.dtypes import I64
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_SWEEPS = 40
"""A sweep turns every pair once. About ten suffice, and this bounds those that chase rounding."""
_ORTHOGONAL = 1e-30
"""The square of a cosine that is only rounding."""
_NEGLIGIBLE = 1e-150
"""A product of squared lengths below which one of the two vectors counts as zero."""


def _sums(part: Tensor) -> Tensor:
    return ops.reduce("add", part, [-1])


def _unit_scale(a: Complex) -> Tensor:
    """What to divide by, so that squares neither overflow nor vanish."""
    largest = ops.reduce("max", abs(a), [-2, -1])
    return ops.select(largest <= 0, 1, largest)


def _orthogonalize(vectors: Complex, length: Dim) -> Complex:
    """Mix whole rows, until their first `length` elements are orthogonal to each other."""
    count, last = vectors.shape[-2], vectors.rank - 1
    own = matrices.row_numbers(vectors)

    def turn_pairs(trip: Tensor, vectors: Complex, idle: Complex) -> list[Complex]:
        partners = floor_mod(trip - own, count)

        def of_partner(z: Complex) -> Complex:
            return z.map(ops.gather, ops.squeeze(partners, [1]), -2, False)

        heads = vectors.map(ops.narrow, last, 0, length)
        square = _sums(heads.squared_magnitude())
        other = of_partner(Complex(square)).real
        overlap = (heads * of_partner(heads).conjugate()).map(_sums)
        # Both of a pair must see the same rounding, or theirs would not be one rotation.
        overlap = where(own < partners, overlap, of_partner(overlap).conjugate())
        coupling, gap = overlap.squared_magnitude(), (square - other) / 2
        is_skew = coupling > ops.maximum(square * other, _NEGLIGIBLE) * _ORTHOGONAL
        is_skew &= ops.not_equal(own, partners)
        spread = ops.elementwise("abs", gap) + sqrt(gap * gap + coupling)
        leads = (gap > 0) | (ops.equal(gap, 0) & (own < partners))
        tangent = where(is_skew, overlap / ops.select(leads, spread, -spread), 0)
        turned = (vectors + tangent * of_partner(vectors)) / sqrt(tangent.squared_magnitude() + 1)
        has_turned = ops.reduce("max", is_skew, range(is_skew.rank), keep_axes=False)
        return [turned, where(has_turned, 0, idle + 1)]

    start = [vectors, Complex.of(0, I64)]
    return matrices.iterate(_SWEEPS * count, start, turn_pairs, lambda _, idle: idle.real < count)[
        0
    ]


def _by_length(rows: Complex, length: Dim) -> tuple[Tensor, Complex]:
    """The lengths of the first `length` elements of the rows, and the rows, longest first."""
    heads = rows.map(ops.narrow, rows.rank - 1, 0, length)
    lengths = ops.squeeze(sqrt(_sums(heads.squared_magnitude())), [-1])
    order = ops.argsort(lengths, lengths.rank - 1, descending=True)
    return ops.take_along(lengths, order, -1, wrap=False), matrices.rows_at(rows, order)


def _is_wide(a: Complex) -> bool:
    return dims.less(*a.shape[-2:]) == 1


def singular_values(a: Complex) -> Tensor:
    """In descending order."""
    scale, count = _unit_scale(a), dims.minimum(*a.shape[-2:])
    rows = (a if _is_wide(a) else matrices.transposed(a)) / scale
    lengths, _ = _by_length(_orthogonalize(rows, rows.shape[-1]), rows.shape[-1])
    return ops.narrow(lengths, a.rank - 2, 0, count) * ops.squeeze(scale, [-1])


def singular_factors(a: Complex, is_full: bool = False) -> tuple[Complex, Tensor, Complex]:
    """The U, S and V of `a = U @ diag(S) @ adjoint(V)`. With `is_full`, U and V are square."""
    if _is_wide(a):
        right, values, left = singular_factors(matrices.adjoint(a), is_full)
        return left, values, right
    (height, width), scale = a.shape[-2:], _unit_scale(a)
    count = dims.minimum(height, width)
    # The identity takes the same rotations, and so becomes V.
    unturned = matrices.batched(matrices.identity(width, width, a.dtype), a)
    pairs = zip(matrices.transposed(a / scale).parts, unturned.parts, strict=True)
    rows = Complex(*(ops.concat(pair, -1) for pair in pairs))
    lengths, rows = _by_length(_orthogonalize(rows, height), height)
    columns = matrices.transposed(rows)
    right = columns.map(ops.narrow, a.rank - 2, height, width)
    # Dividing by the lengths would leave no vector where one is zero. Reflections give those too.
    reflections = triangularize(matrices.corner(columns, height, count))
    left = reflections.columns(height if is_full else count)
    signs = ops.unsqueeze(matrices.diagonal(reflections.packed).real, [-2])
    none = [0] * a.rank
    is_negated = ops.pad(signs, none, [*none[1:], left.shape[-1] - count]) < 0
    return (
        where(is_negated, -left, left),
        ops.narrow(lengths, a.rank - 2, 0, count) * ops.squeeze(scale, [-1]),
        matrices.corner(right, width, width if is_full else count),
    )


def eigenpairs(a: Complex) -> tuple[Tensor, Complex]:
    """Of a Hermitian matrix: the eigenvalues in ascending order, and the vectors as columns.

    A shift makes it positive definite, and then its columns are turned into multiples of those.
    """
    size, scaled = a.shape[-1], a / _unit_scale(a)
    bound = ops.reduce("max", _sums(abs(scaled)), [-2])
    shifted = scaled + matrices.identity(size, size, a.dtype) * (bound + 1)
    rows = _orthogonalize(matrices.transposed(shifted), size)
    rows /= sqrt(_sums(rows.squared_magnitude()))
    values = ops.squeeze(_sums(((rows.conjugate() @ a) * rows).real), [-1])
    order = ops.argsort(values, values.rank - 1)
    vectors = matrices.transposed(matrices.rows_at(rows, order))
    return ops.take_along(values, order, -1, wrap=False), vectors
