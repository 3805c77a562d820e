"""Elementary functions as plain arithmetic, which vectorizes where a call to libm does not.

In f32, exp, log and tanh are within 3 units in the last place, and erf within 6. A polynomial
interpolates the function named beside it at the Chebyshev nodes of its range. f64 is left to libm.
"""

import math
from collections.abc import Callable, Sequence

from terrace_dialects.dtypes import F32, I32
from terrace_passes.builders.scalar import Scalar

# (exp(r) - 1 - r) / r^2, for |r| up to ln(2) / 2
_EXP = (0.500000001, 0.166666667, 0.0416664642, 0.00833331084, 0.00139337307, 0.000198910804)
# (tanh(x) / x - 1) / x^2, in x^2, for x up to 0.625
_TANH = (-0.333333289, 0.133327697, -0.0538509096, 0.020997179, -0.00609671416)
# erf(x) / x as a quotient, in x^2, with the least relative error up to where erf rounds to 1
_ERF_ABOVE = (1.12837915, 0.19040712, 0.0527488118, 0.00376564527, 0.000284883365, 2.05008219e-06)
_ERF_BELOW = (1, 0.502076658, 0.114109384, 0.0149692738, 0.00116254236, 3.80916963e-05)
_ERF_END = 3.92
# (2 atanh(s) - 2 s) / s^3, in s^2, by its series
_ATANH = (2 / 3, 2 / 5, 2 / 7, 2 / 9)

# ln(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 2 * 127
"""Adding this to an f32 leaves in its low bits the nearest whole number, plus two biases."""
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, x.like(coefficient))
    return total


def _exp(x: Scalar) -> Scalar:
    """2^n * exp(r), where x = n ln(2) + r."""
    vanishes = x < -104
    # Lanes that vanish compute exp(0), since some processors take long over an underflow.
    x = vanishes.select(x.like(0), (x.like(89) < x).select(x.like(89), x))
    shifted = x.multiply_add(x.like(math.log2(math.e)), x.like(_ROUNDER))
    n, bits = shifted - _ROUNDER, shifted.bitcast(I32)
    r = n.multiply_add(x.like(-_LN2_LOW), n.multiply_add(x.like(-_LN2_HIGH), x))
    near_one = _polynomial(r, (1, 1, *_EXP))
    # Scaling in two halves reaches both the subnormal numbers and infinity.
    half = bits.op("arith.shrsi", 1)
    first, second = (part.op("arith.shli", 23).bitcast(F32) for part in (half, bits - half))
    return vanishes.select(x.like(0), near_one * first * second)


def _log(x: Scalar) -> Scalar:
    """n ln(2) + 2 atanh(f / (2 + f)), where x = 2^n (1 + f) and 1 + f is within sqrt(2) of 1."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bitcast(I32)
    exponent = (bits - _SQRT_HALF_BITS).op("arith.shrsi", 23)
    f = (bits - exponent.op("arith.shli", 23)).bitcast(F32) - 1
    n = exponent.cast(F32) - is_subnormal.select(x.like(23), 0)
    s = f / (f + 2)
    near_zero = s.multiply_add(_polynomial(s * s, _ATANH) * (s * s) - f, f)
    result = n.multiply_add(x.like(_LN2_HIGH), n.multiply_add(x.like(_LN2_LOW), near_zero))
    special = x.eq(0).select(x.like(-math.inf), (x < 0).select(x.like(math.nan), x))
    return ((x.like(0) < x) & (x < math.inf)).select(result, special)


def _tanh(x: Scalar) -> Scalar:
    size, square = x.op("math.absf"), x * x
    near = (_polynomial(square, _TANH) * square).multiply_add(size, size)
    far = x.like(1) - x.like(2) / (_exp(size * 2) + 1)
    return (size < 0.625).select(near, far).op("math.copysign", x)


def _erf(x: Scalar) -> Scalar:
    size = x.op("math.absf")
    square = size * size
    near = size * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW)
    is_one = (x.like(_ERF_END) < size) | (x.like(1) < near)
    return is_one.select(x.like(1), near).op("math.copysign", x)


def _in_f32_or_libm(name: str, inline: Callable[[Scalar], Scalar]) -> Callable[[Scalar], Scalar]:
    return lambda x: inline(x) if x.dtype == F32 else x.op(f"math.{name}")


exp = _in_f32_or_libm("exp", _exp)
log = _in_f32_or_libm("log", _log)
tanh = _in_f32_or_libm("tanh", _tanh)
erf = _in_f32_or_libm("erf", _erf)


def log1p(x: Scalar) -> Scalar:
    """Upstream lowers `math.log1p` as `log(1 + x)`, which loses a small `x`.

    Scaling by `x` over what the sum kept of it cancels the rounding of that sum.
    """
    total = x + 1
    logarithm = log(total)
    corrected = logarithm * (x / (total - 1))
    return total.eq(1).select(x, total.eq(math.inf).select(total, corrected))


def expm1(x: Scalar) -> Scalar:
    """The same correction as in `log1p`, where the subtraction would cancel."""
    power = exp(x)
    corrected = (power - 1) * (x / log(power))
    return power.eq(1).select(x, (x.op("math.absf") < 1).select(corrected, power - 1))
