"""Elementwise arithmetic, comparisons and conversions."""

from functools import reduce

import numpy as np

from terrace.frontends.onnx import protos
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor

_UNARY = {
    name: name.lower()
    for name in "Abs Neg Exp Expm1 Log Log1p Sqrt Floor Ceil Round Sin Cos Tan Sinh Cosh "
    "Tanh Asin Acos Atan Asinh Acosh Atanh".split()
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}
_VARIADIC = {"Min": "min", "Max": "max"}


def _register(name: str, kind: str) -> None:
    if name in _UNARY:
        rule(name)(lambda node, x: ops.elementwise(kind, x))
    elif name in _BINARY:
        rule(name)(lambda node, a, b: ops.elementwise(kind, a, b))
    else:
        rule(name)(lambda node, x, *rest: reduce(lambda a, b: ops.elementwise(kind, a, b), rest, x))


for _name, _kind in (_UNARY | _BINARY | _VARIADIC).items():
    _register(_name, _kind)

rule("Greater")(lambda node, a, b: a > b)
rule("GreaterOrEqual")(lambda node, a, b: a >= b)
rule("Not", "BitwiseNot")(lambda node, x: ~x)
rule("Reciprocal")(lambda node, x: 1 / x)
rule("Sign")(lambda node, x: composites.sign(x))
rule("IsNaN")(lambda node, x: composites.is_nan(ops.widen(x)))
rule("Where")(lambda node, condition, a, b: ops.select(condition, a, b))


def _wide_sum(first: Tensor, *rest: Tensor) -> Tensor:
    return sum(map(ops.widen, rest), ops.widen(first))


rule("Sum")(lambda node, x, *rest: ops.cast(_wide_sum(x, *rest), x.dtype))
rule("Mean")(lambda node, x, *rest: ops.cast(_wide_sum(x, *rest) / (1 + len(rest)), x.dtype))


@rule("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    """Opset 9 allows integers."""
    real = x if dtypes.is_float(x.dtype) else ops.cast(x, dtypes.F64)
    return ops.cast(ops.elementwise("erf", real), x.dtype)


@rule("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    low, high = (
        v if wanted else np.nan
        for v, wanted in ((-np.inf, detect_negative), (np.inf, detect_positive))
    )
    x = ops.widen(x)
    return ops.equal(x, low) | ops.equal(x, high)


@rule("Mod")
def mod(node: Node, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    expect(fmod in (0, 1), f"fmod must be 0 or 1, not {fmod}")
    if fmod:
        return ops.elementwise("rem", a, b)
    remainder = composites.floor_mod(a, b)
    if not dtypes.is_float(a.dtype):
        return remainder
    zero_like_divisor = ops.select(b < 0, ops.constant(-0.0, a.dtype), 0.0)
    return ops.select(ops.equal(remainder, 0), zero_like_divisor, remainder)


@rule("BitShift")
def bit_shift(node: Node, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    expect(direction in ("LEFT", "RIGHT"), f"{direction!r} is not a direction")
    return ops.elementwise("shl" if direction == "LEFT" else "shr", x, y)


def _fits(x: Tensor, dtype: dtypes.DType) -> bool:
    """Whether `x` is sure to keep its values as elements of `dtype`."""
    if np.can_cast(dtypes.arithmetic_type(x.dtype), dtype):
        return True
    known = ops.known_value(x)
    with np.errstate(all="ignore"):
        return known is not None and known.dtype != object and (known.astype(dtype) == known).all()


@rule("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    """The exponent has a type of its own, and must not be rounded to the base's."""
    dtype = dtypes.arithmetic_type(base.dtype)
    if dtypes.is_integer(dtype) and dtypes.is_float(exponent.dtype):
        dtype = dtypes.F64
    elif not _fits(exponent, dtype):
        dtype = dtypes.F64 if dtypes.is_float(dtype) else dtypes.I64
    return ops.cast(composites.power(ops.cast(base, dtype), ops.cast(exponent, dtype)), base.dtype)


def _converted(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if dtype == dtypes.E8M0:
        return composites.power_of_two(x, round_mode, bool(saturate))
    if dtypes.is_small_float(dtype) and saturate:
        return composites.saturating_cast(x, dtype)
    return ops.cast(x, dtype)


@rule("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, protos.dtype_of(to), saturate, round_mode)


@rule("CastLike")
def cast_like(
    node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return _converted(x, like.dtype, saturate, round_mode)


@rule("BitCast", since=26)
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    """A bool is stored as a byte, and any byte but zero reads as true."""
    dtype = protos.dtype_of(to)
    if dtype == dtypes.BOOL:
        return ops.cast(ops.bitcast(x, dtypes.I8), dtype)
    return ops.bitcast(x, dtype)
