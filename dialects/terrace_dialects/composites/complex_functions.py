"""The elementary functions of a complex tensor, on their principal branches.

On a branch cut the sign of a zero chooses the side, as it does in C.
"""

import math
from functools import partial

from terrace_dialects import ops
from terrace_dialects.composites.complex_numbers import Complex, where
from terrace_dialects.tensor import Tensor

_abs, _exp, _log, _sin, _cos, _sinh, _cosh, _asinh, _atan2 = (
    partial(ops.elementwise, kind) for kind in "abs exp log sin cos sinh cosh asinh atan2".split()
)
_SATURATED = 20
"""From here on, tanh is 1 to the last bit of an f64."""


def _scaled(factor: Tensor, scale: Tensor) -> Tensor:
    """A zero stays zero, though the scale may have overflowed."""
    return ops.select(ops.equal(factor, 0), factor, factor * scale)


def _times_i(z: Complex) -> Complex:
    real, imag = z.both
    return Complex(-imag, real)


def _over_i(z: Complex) -> Complex:
    real, imag = z.both
    return Complex(imag, -real)


def angle(z: Complex) -> Tensor:
    return _atan2(*reversed(z.both))


def polar(magnitude: Tensor, turn: Tensor) -> Complex:
    return Complex(magnitude * _cos(turn), magnitude * _sin(turn))


def exp(z: Complex) -> Complex:
    x, y = z.both
    magnitude = _exp(x)
    return Complex(magnitude * _cos(y), _scaled(_sin(y), magnitude))


def expm1(z: Complex) -> Complex:
    x, y = z.both
    half = _sin(y / 2)
    return Complex(
        ops.elementwise("expm1", x) * _cos(y) - 2 * half * half, _scaled(_sin(y), _exp(x))
    )


def log(z: Complex) -> Complex:
    return Complex(_log(abs(z)), angle(z))


def log1p(z: Complex) -> Complex:
    (x, y), plain = z.both, log(z + 1)
    near_zero = ops.elementwise("log1p", x * (x + 2) + y * y) / 2
    return Complex(ops.select(z.squared_magnitude() < 0.25, near_zero, plain.real), plain.imag)


def sqrt(z: Complex) -> Complex:
    """The larger part comes from a sum and the other from a quotient, so nothing cancels."""
    x, y = z.both
    large = ops.elementwise("sqrt", _abs(x) / 2 + abs(z) / 2)
    small = ops.select(ops.equal(y, 0) | ops.equal(_abs(y), math.inf), y, y / (2 * large))
    is_below = (y < 0) | (1 / y < 0)
    return where(
        x < 0, Complex(_abs(small), ops.select(is_below, -large, large)), Complex(large, small)
    )


def whole_power(z: Complex, exponent: int) -> Complex:
    if exponent < 0:
        return 1 / whole_power(z, -exponent)
    if exponent < 2:
        return z if exponent else Complex.of(1, z.dtype).map(ops.broadcast, z.shape)
    root = whole_power(z, exponent // 2)
    return root * root * z if exponent % 2 else root * root


def power(z: Complex, exponent: Complex) -> Complex:
    return where(z.is_zero() & (exponent.real > 0), 0, exp(exponent * log(z)))


def sinh(z: Complex) -> Complex:
    x, y = z.both
    return Complex(_sinh(x) * _cos(y), _scaled(_sin(y), _cosh(x)))


def cosh(z: Complex) -> Complex:
    x, y = z.both
    return Complex(_cosh(x) * _cos(y), _scaled(_sin(y), _sinh(x)))


def tanh(z: Complex) -> Complex:
    """`(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y)`, whose divisor cannot cancel."""
    x, y = z.both
    rise, cosine = _sinh(x), _cos(y)
    divisor = rise * rise + cosine * cosine
    real = ops.select(_abs(x) > _SATURATED, ops.elementwise("tanh", x), rise * _cosh(x) / divisor)
    return Complex(real, _sin(y) * cosine / divisor)


def sin(z: Complex) -> Complex:
    return _over_i(sinh(_times_i(z)))


def cos(z: Complex) -> Complex:
    return cosh(_times_i(z))


def tan(z: Complex) -> Complex:
    return _over_i(tanh(_times_i(z)))


def asin(z: Complex) -> Complex:
    """Kahan's formula, as are those of `acos` and `acosh`."""
    (a, b), (c, d) = sqrt(1 - z).both, sqrt(z + 1).both
    return Complex(_atan2(z.real, a * c - b * d), _asinh(a * d - b * c))


def acos(z: Complex) -> Complex:
    (a, b), (c, d) = sqrt(1 - z).both, sqrt(z + 1).both
    return Complex(2 * _atan2(a, c), _asinh(b * c - a * d))


def acosh(z: Complex) -> Complex:
    (a, b), (c, d) = sqrt(z - 1).both, sqrt(z + 1).both
    return Complex(_asinh(a * c + b * d), 2 * _atan2(b, c))


def atanh(z: Complex) -> Complex:
    return (log1p(z) - log1p(-z)) / 2


def asinh(z: Complex) -> Complex:
    return _over_i(asin(_times_i(z)))


def atan(z: Complex) -> Complex:
    return _over_i(atanh(_times_i(z)))
