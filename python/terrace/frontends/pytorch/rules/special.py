"""Mathematical functions that the dialect lacks, composed of those that it has."""

import math

import numpy as np

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, ops
from terrace_dialects.dtypes import F64
from terrace_dialects.tensor import Operand, Tensor

rule("exp2")(lambda node, x: composites.power(node.operand(2), node.operand(x)))


def _abs(x: Tensor) -> Tensor:
    return ops.elementwise("abs", x)


def _register_logarithm(base: int) -> None:
    @rule(f"log{base}")
    def logarithm(node: Node, x: Tensor) -> Tensor:
        """A power of the base must give a whole number, since models take the floor of it.

        Rounding from f64 sees to that, unless the result is f64 itself.
        """
        x = ops.cast(node.operand(x), F64)
        estimate = ops.elementwise("log", x) / math.log(base)
        if node.dtype != F64:
            return estimate
        whole = ops.elementwise("round", estimate)
        return ops.select(ops.equal(ops.elementwise("pow", base, whole), x), whole, estimate)


_register_logarithm(2)
_register_logarithm(10)


@rule("round.decimals")
def round_decimals(node: Node, x: Tensor, decimals: int) -> Tensor:
    x, scale = node.operand(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return ops.elementwise("round", x / scale) * scale
    return ops.elementwise("round", x * scale) / scale


@rule("signbit")
def sign_bit(node: Node, x: Tensor) -> Tensor:
    return (
        ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0 if x.dtype.kind not in "ub" else x < 0
    )


@rule("copysign.Tensor", "copysign.Scalar")
def copy_sign(node: Node, x: Tensor, other: Operand) -> Tensor:
    size = _abs(node.operand(x))
    return ops.select(sign_bit(node, node.operand(other)), -size, size)


@rule("hypot")
def hypotenuse(node: Node, x: Tensor, other: Tensor) -> Tensor:
    """Squaring only the sides' ratio keeps it from overflowing."""
    a, b = _abs(node.operand(x)), _abs(node.operand(other))
    longer = ops.maximum(a, b)
    ratio = ops.select(longer > 0, ops.minimum(a, b) / longer, 0)
    is_infinite = ops.equal(a, math.inf) | ops.equal(b, math.inf)
    return ops.select(is_infinite, math.inf, longer * composites.sqrt(1 + ratio * ratio))


@rule("erfc")
def erfc(node: Node, x: Tensor) -> Tensor:
    """`1 - erf(x)` cancels in the tail, where Laplace's continued fraction takes over."""
    x = fraction = ops.cast(node.operand(x), F64)
    tail_start, depth = (2.5, 36) if node.dtype == F64 else (4, 10)
    for term in range(depth, 0, -1):
        fraction = x + term / 2 / fraction
    tail = composites.exp(-x * x) / (fraction * math.sqrt(math.pi))
    return ops.select(x > tail_start, tail, 1 - ops.elementwise("erf", x))


@rule("erfinv")
def erfinv(node: Node, x: Tensor) -> Tensor:
    """Winitzki's approximation, then two steps of Halley's method."""
    x = ops.cast(node.operand(x), F64)
    scaled_log = ops.elementwise("log1p", -x * x) / 0.147
    offset = 2 / (math.pi * 0.147) + scaled_log * (0.147 / 2)
    root = composites.sqrt(
        composites.relu(composites.sqrt(offset * offset - scaled_log) - offset)
    ) * composites.sign(x)
    for _ in range(2):
        step = (
            (ops.elementwise("erf", root) - x)
            * composites.exp(root * root)
            * (math.sqrt(math.pi) / 2)
        )
        root -= step / (1 + root * step)
    return ops.select(ops.equal(_abs(x), 1), x * math.inf, root)
