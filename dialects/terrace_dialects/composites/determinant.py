"""Determinants, as the product of the pivots of Gaussian elimination."""

from terrace_dialects import ops
from terrace_dialects.composites import matrices
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.composites.elimination import Factors, factorize
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor


def signed_pivots(factors: Factors) -> Complex:
    """Their product is the determinant, whose sign each swap of two rows changes."""
    pivots = matrices.diagonal(factors.packed)
    return where(ops.equal(factors.swaps, ops.iota(pivots.shape[-1])), pivots, -pivots)


def sign_and_logarithm(factors: Factors) -> tuple[Complex, Tensor]:
    """The determinant is `sign * exp(logarithm)`, which might itself overflow."""
    pivots = signed_pivots(factors)
    sizes = abs(pivots)
    signs = where(pivots.is_zero(), 0, pivots / sizes)
    logarithm = ops.reduce("add", ops.elementwise("log", sizes), [-1], keep_axes=False)
    return matrices.total_product(signs), logarithm


def determinant(x: Tensor) -> Tensor:
    """Of each matrix in the last two axes. It is computed in f64, where pivots seldom overflow."""
    expect(x.rank >= 2, f"{x.type} is not a matrix")
    square = ops.conform(x, (*x.shape[:-1], x.shape[-2]), "a square matrix")
    pivots = signed_pivots(factorize(matrices.widened(square)))
    return ops.cast(matrices.total_product(pivots).real, x.dtype)
