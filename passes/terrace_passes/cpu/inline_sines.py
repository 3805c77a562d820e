import math
from fractions import Fraction

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.dtypes import F32, F64, I32, I64
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.builders.scalar import Scalar
from terrace_passes.framework import module_pass

_ONE_OVER_PI = Fraction(0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820FF28B1D5EF5DE2B0, 2**256)
_BANDS = (50, 76, 102)
"""Powers of two, beyond each of which an f32 times more of the leading bits of 1 / pi is even."""
_ROUNDER = 1.5 * 2**52
"""Adding this to an f64 leaves the nearest whole number in its low bits."""
_SERIES = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(7)]
"""Of sin(pi f) / f, in f^2."""


def _in_two_parts(number: Fraction) -> tuple[float, float]:
    return float(number), float(number - Fraction(float(number)))


def _sine(x: Scalar, is_cosine: bool) -> Scalar:
    """(-1)^n sin(pi f), where |x| / pi = n + f, or a half less for the cosine."""
    size = x.op("math.absf").cast(F64)
    high, low = map(size.like, _in_two_parts(_ONE_OVER_PI))
    for band in _BANDS:
        parts = _in_two_parts(_ONE_OVER_PI % Fraction(2) ** (24 - band))
        is_below = size < 2.0**band
        high, low = is_below.select(high, parts[0]), is_below.select(low, parts[1])
    shift = size.like(0.5 if is_cosine else 0)
    rounded = size.multiply_add(high, shift) + _ROUNDER
    fraction = size.multiply_add(low, size.multiply_add(high, shift - (rounded - _ROUNDER)))
    square, total = fraction * fraction, size.like(_SERIES[-1])
    for coefficient in reversed(_SERIES[:-1]):
        total = total.multiply_add(square, size.like(coefficient))
    bits = (total * fraction).cast(F32).bitcast(I32)
    bits = bits.op("arith.xori", rounded.bitcast(I64).cast(I32).op("arith.shli", 31))
    return (bits if is_cosine else bits.op("arith.xori", x.bitcast(I32) & -(2**31))).bitcast(F32)


@module_pass
def inline_sines(module: ir.Module) -> None:
    """Spell the sine and cosine of an f32 as arithmetic, which vectorizes where libm does not.

    It is done in f64, with no branch, and is within a unit in the last place for every argument.
    """
    for op in bindings.walk(module.operation):
        name = bindings.op_name(op)
        if name in ("math.sin", "math.cos") and isinstance(op.result.type, ir.F32Type):
            with before(op):
                result = _sine(Scalar(op.operands[0], F32), name == "math.cos")
            replace(op, [result.value])
