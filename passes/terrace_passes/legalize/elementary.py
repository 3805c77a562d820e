"""Elementary functions as plain arithmetic, which vectorizes where a call to libm does not.

In f32, exp, tanh and erf are within 3 units in the last place. Each polynomial interpolates the
function named beside it at the Chebyshev nodes of its range. f64 is left to libm.
"""

import math
from collections.abc import Callable, Sequence

from terrace_dialects.dtypes import F32, I32
from terrace_passes.emit.scalar import Scalar

# (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2
_EXP = (0.500000001, 0.166666667, 0.0416664642, 0.00833331084, 0.00139337307, 0.000198910804)
# (tanh(x) / x - 1) / x^2, in x^2, for x up to 0.625
_TANH = (-0.333333289, 0.133327697, -0.0538509096, 0.020997179, -0.00609671416)
# erf(x) / x - 1, in x^2, for x up to 1
_ERF_NEAR = (
    0.128379166,
    -0.376126267,
    0.112835947,
    -0.026854212,
    0.00518908742,
    -0.000801686428,
    7.87587504e-05,
)
# log(erfc(x)) + x^2, in x - 1, for x from 1 to 4
_ERF_FAR = (
    -0.849605507,
    -0.6389677,
    0.156895258,
    -0.0415757404,
    0.010077808,
    -0.00205430096,
    0.000320239567,
    -3.29608314e-05,
    1.63715142e-06,
)

# ln(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23
"""Adding this to an f32 leaves the nearest whole number in its low bits."""


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, x.like(coefficient))
    return total


def _power_of_two(exponent: Scalar) -> Scalar:
    return (exponent + 127).op("arith.shli", 23).bitcast(F32)


def _exp(x: Scalar) -> Scalar:
    """2^n * exp(r), where x = n ln(2) + r."""
    vanishes = x < -104
    # Lanes that vanish compute exp(0), since some processors take long over an underflow.
    x = vanishes.select(x.like(0), (x.like(89) < x).select(x.like(89), x))
    shifted = x * math.log2(math.e) + _ROUNDER
    n, bits = shifted - _ROUNDER, shifted.bitcast(I32) - shifted.like(_ROUNDER).bitcast(I32)
    r = n.multiply_add(x.like(-_LN2_LOW), n.multiply_add(x.like(-_LN2_HIGH), x))
    near_one = _polynomial(r, _EXP).multiply_add(r * r, r) + 1
    # Scaling in two halves reaches both the subnormal numbers and infinity.
    half = bits.op("arith.shrsi", 1)
    return vanishes.select(x.like(0), near_one * _power_of_two(half) * _power_of_two(bits - half))


def _tanh(x: Scalar) -> Scalar:
    size, square = x.op("math.absf"), x * x
    near = (_polynomial(square, _TANH) * square).multiply_add(size, size)
    far = x.like(1) - x.like(2) / (_exp(size * 2) + 1)
    return (size < 0.625).select(near, far).op("math.copysign", x)


def _erf(x: Scalar) -> Scalar:
    size = x.op("math.absf")
    size = (x.like(4) < size).select(x.like(4), size)
    near = _polynomial(size * size, _ERF_NEAR).multiply_add(size, size)
    far = x.like(1) - _exp(_polynomial(size - 1, _ERF_FAR) - size * size)
    return (size < 1).select(near, far).op("math.copysign", x)


def _in_f32_or_libm(name: str, inline: Callable[[Scalar], Scalar]) -> Callable[[Scalar], Scalar]:
    return lambda x: inline(x) if x.dtype == F32 else x.op(f"math.{name}")


exp = _in_f32_or_libm("exp", _exp)
tanh = _in_f32_or_libm("tanh", _tanh)
erf = _in_f32_or_libm("erf", _erf)


def log1p(x: Scalar) -> Scalar:
    """Upstream lowers `math.log1p` as `log(1 + x)`, which loses a small `x`.

    Scaling by `x` over what the sum kept of it cancels the rounding of that sum.
    """
    total = x + 1
    logarithm = total.op("math.log")
    corrected = logarithm * (x / (total - 1))
    return total.eq(1).select(x, total.eq(math.inf).select(total, corrected))


def expm1(x: Scalar) -> Scalar:
    """The same correction as in `log1p`, where the subtraction would cancel."""
    power = exp(x)
    corrected = (power - 1) * (x / power.op("math.log"))
    return power.eq(1).select(x, (x.op("math.absf") < 1).select(corrected, power - 1))
