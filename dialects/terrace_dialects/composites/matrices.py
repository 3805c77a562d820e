"""What the algorithms of linear algebra share. A matrix is the last two axes of a `Complex`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from terrace_dialects import ops
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.dtypes import F64, I32, I64, DType
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Matrix: TypeAlias = Tensor | Complex


def widened(a: Matrix) -> Complex:
    """In f64, where an f32 result keeps all its digits unless the matrix is nearly singular."""
    return Complex.of(a, F64)


def nothing() -> Tensor:
    """What stands for a factor that was not asked for."""
    return ops.constant([], F64)


def are_vectors(b: Complex, a: Complex) -> bool:
    """Whether a system's right side is a vector, or one for each matrix, by NumPy's old rule."""
    sizes = zip(b.shape, a.shape, strict=False)
    return b.rank == 1 or (b.rank == a.rank - 1 and all(dims.equal(*pair) != 0 for pair in sizes))


def row_numbers(a: Complex) -> Tensor:
    return ops.unsqueeze(ops.iota(a.shape[-2]), [1])


def column_numbers(a: Complex) -> Tensor:
    return ops.iota(a.shape[-1])


def row(a: Complex, number: Tensor) -> Complex:
    """As a matrix of one row."""
    return a.map(ops.gather, ops.reshape(number, [1]), -2, False)


def column(a: Complex, number: Tensor) -> Complex:
    return a.map(ops.gather, ops.reshape(number, [1]), -1, False)


def corner(a: Complex, rows: Dim, columns: Dim) -> Complex:
    return a.map(ops.narrow, a.rank - 2, 0, rows).map(ops.narrow, a.rank - 1, 0, columns)


def diagonal(a: Complex) -> Complex:
    *batch, rows, columns = a.shape
    flat = a.map(ops.reshape, (*batch, rows * columns))
    return flat.map(ops.narrow, len(batch), 0, dims.minimum(rows, columns), columns + 1)


def transposed(a: Complex) -> Complex:
    return a.map(ops.move_axis, -1, -2)


def adjoint(a: Complex) -> Complex:
    return transposed(a).conjugate()


def identity(rows: Dim, columns: Dim, dtype: DType) -> Complex:
    return Complex.of(ops.equal(ops.unsqueeze(ops.iota(rows), [1]), ops.iota(columns)), dtype)


def upper_triangle(a: Complex) -> Complex:
    return where(row_numbers(a) <= column_numbers(a), a, 0)


def hermitian(a: Complex, upper: bool = False) -> Complex:
    """The matrix that one triangle of `a` stands for."""
    rows, columns = row_numbers(a), column_numbers(a)
    mirrored = where(rows < columns if upper else rows > columns, a, adjoint(a))
    return where(ops.equal(rows, columns), a.real, mirrored)


def batched(a: Complex, *others: Complex) -> Complex:
    """Repeated along the leading axes that the others have, and complex if any of them is."""
    batch = ops.broadcast_shape(*(x.shape[:-2] for x in (a, *others)))
    for other in others:
        a = a.like(other)
    return a.map(ops.broadcast, (*batch, *a.shape[-2:]))


def rows_at(a: Complex, order: Tensor) -> Complex:
    """`order` has a list of rows for each matrix, and may repeat along the leading axes."""
    batch = a.shape[:-2]
    coordinates = [ops.positions_along((*batch, 1), axis) for axis in range(len(batch))]
    return a.map(ops.take_at, [*coordinates, order])


def first_true(flags: Tensor) -> Tensor:
    """Along the last axis, counted from 1, or 0 if there is none. LAPACK reports failures so."""
    count = flags.shape[-1]
    first = ops.reduce("min", ops.select(flags, ops.iota(count), count), [-1], keep_axes=False)
    return ops.cast(ops.select(first < count, first + 1, 0), I32)


Step = Callable[..., Sequence[Complex]]
"""Takes the number of the trip and each value of the state, and gives their next values."""


def iterate(
    count: Dim,
    initial: Sequence[Complex],
    step: Step,
    proceeds: Callable[..., Tensor] | None = None,
) -> list[Complex]:
    """A loop of `count` trips, or fewer if `proceeds`, which takes the state, gives false."""
    if count == 0:
        return list(initial)

    def grouped(parts: Sequence[Tensor]) -> list[Complex]:
        remaining = iter(parts)
        return [Complex(*(next(remaining) for _ in value.parts)) for value in initial]

    def flat(trip: Tensor, state: Sequence[Complex]) -> tuple[Tensor, list[Tensor]]:
        goes_on = trip < count if proceeds is None else (trip < count) & proceeds(*state)
        pairs = zip(state, initial, strict=True)
        kept = (new.map(ops.conform, old.shape, "a matrix") for new, old in pairs)
        return goes_on, [trip, *(part for value in kept for part in value.parts)]

    def body(parts: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return flat(parts[0] + 1, step(parts[0], *grouped(parts[1:])))

    return grouped(ops.loop(*flat(ops.constant(0, I64), initial), body)[1:])


def running_products(z: Complex) -> Complex:
    """Along the last axis. Each trip doubles how many elements a product has taken in."""
    if z.imag is None:
        return z.map(lambda part: ops.scan("mul", part, -1))
    length = z.shape[-1]
    places = ops.iota(length)

    def double(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        reach, products = state[0], Complex(*state[1:])
        earlier = products.map(ops.gather, ops.maximum(places - reach, 0), -1, False)
        products = where(places < reach, products, products * earlier)
        return reach * 2 < length, [reach * 2, *products.parts]

    one = ops.constant(1, I64)
    return Complex(*ops.loop(one < length, [one, *z.parts], double)[1:])


def total_product(z: Complex) -> Complex:
    """Of the last axis, which goes away."""
    if z.imag is None:
        return Complex(ops.reduce("mul", z.real, [-1], keep_axes=False))
    none, (real, imag) = [0] * z.rank, z.both
    one = [*none[1:], 1]
    products = running_products(Complex(ops.pad(real, one, none, 1), ops.pad(imag, one, none)))
    return products.map(ops.narrow, z.rank - 1, z.shape[-1], 1).map(ops.squeeze, [-1])
