"""The exponential of a matrix, by scaling and squaring."""

import math

from terrace_dialects import ops
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.tensor import Tensor

_TERMS = 18
"""Of Taylor's series, whose remainder is then below the rounding of an f64 for a norm of 1."""
_MOST_HALVINGS = 1024


def exponential(a: Complex) -> Complex:
    norm = ops.reduce("max", ops.reduce("add", abs(a), [-2]), [-1])
    halvings = ops.elementwise("ceil", ops.elementwise("log", ops.maximum(norm, 1)) / math.log(2))
    small = a * ops.elementwise("pow", 0.5, halvings)
    one = matrices.identity(a.shape[-1], a.shape[-1], a.dtype)

    def add_term(trip: Tensor, series: Complex) -> list[Complex]:
        return [small @ series / (_TERMS - trip) + one]

    def square(trip: Tensor, power: Complex, left: Complex) -> list[Complex]:
        return [where(left.real > 0, power @ power, power), left - 1]

    def any_left(power: Complex, left: Complex) -> Tensor:
        return ops.reduce("max", left.real > 0, range(a.rank), keep_axes=False)

    (series,) = matrices.iterate(_TERMS, [matrices.batched(one, a)], add_term)
    return matrices.iterate(_MOST_HALVINGS, [series, Complex(halvings)], square, any_left)[0]
