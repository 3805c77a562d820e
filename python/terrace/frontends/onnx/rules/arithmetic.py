"""Elementwise arithmetic, comparisons and matrix products."""

from functools import reduce

import numpy as np

from terrace.frontends.onnx import protos
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor

_UNARY = {
    name: name.lower()
    for name in "Abs Neg Exp Log Sqrt Erf Floor Ceil Round Sin Cos Tan Sinh Cosh Tanh "
    "Asin Acos Atan Asinh Acosh Atanh".split()
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}
_VARIADIC = {"Sum": "add", "Min": "min", "Max": "max"}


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
rule("Sign")(lambda node, x: ops.sign(x))
rule("IsNaN")(lambda node, x: ops.is_nan(x))
rule("Where")(lambda node, condition, a, b: ops.select(condition, a, b))
rule("MatMul")(lambda node, a, b: ops.matmul(a, b))


@rule("Mean")
def mean(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    return ops.cast(sum(map(ops.widen, rest), ops.widen(first)) / (1 + len(rest)), first.dtype)


@rule("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    low, high = (
        v if wanted else np.nan
        for v, wanted in ((-np.inf, detect_negative), (np.inf, detect_positive))
    )
    return ops.equal(x, low) | ops.equal(x, high)


@rule("Mod")
def mod(node: Node, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return ops.elementwise("rem", a, b) if fmod else ops.floor_mod(a, b)


@rule("BitShift")
def bit_shift(node: Node, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return ops.elementwise("shl" if direction == "LEFT" else "shr", x, y)


@rule("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    mixed = dtypes.is_float(exponent.dtype) and not dtypes.is_float(base.dtype)
    dtype = dtypes.F64 if mixed else dtypes.arithmetic_type(base.dtype)
    return ops.cast(ops.power(ops.cast(base, dtype), ops.cast(exponent, dtype)), base.dtype)


# `saturate` and `round_mode` apply only to 8-bit floats, which `dtype_of` refuses.
@rule("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return ops.cast(x, protos.dtype_of(to))


@rule("CastLike")
def cast_like(
    node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return ops.cast(x, like.dtype)


@rule("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (
        ops.transpose(x, (1, 0) if flip else (0, 1)) for x, flip in ((a, transA), (b, transB))
    )
    return ops.scaled_product(left, right, alpha, c, beta)
