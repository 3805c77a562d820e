"""Mathematical functions that the dialect lacks, composed of those that it has."""

import math

import numpy as np

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.dtypes import F64
from terrace_dialects.tensor import Operand, Tensor

rule("exp2")(lambda node, x: composites.power(node.operand(2), node.operand(x)))


def _abs(x: Tensor) -> Tensor:
    return ops.elementwise("abs", x)


def _bits(x: Tensor) -> Tensor:
    return ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))


def _register_logarithm(base: int) -> None:
    @rule(f"log{base}")
    def logarithm(node: Node, x: Tensor) -> Tensor:
        """A power of the base must give a whole number, since models take the floor of it.

        Rounding from f64 sees to that, unless the result is f64 itself.
        """
        x = node.in_f64(x)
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
    return (x if x.dtype.kind in "ub" else _bits(x)) < 0


@rule("copysign.Tensor", "copysign.Scalar")
def copy_sign(node: Node, x: Tensor, other: Operand) -> Tensor:
    size = _abs(node.operand(x))
    return ops.select(sign_bit(node, node.operand(other)), -size, size)


@rule("hypot")
def hypotenuse(node: Node, x: Tensor, other: Tensor) -> Tensor:
    """Squaring only the sides' ratio keeps it from overflowing."""
    a, b = _abs(node.rounded(x)), _abs(node.rounded(other))
    longer = ops.maximum(a, b)
    ratio = ops.select(longer > 0, ops.minimum(a, b) / longer, 0)
    is_infinite = ops.equal(a, math.inf) | ops.equal(b, math.inf)
    return ops.select(is_infinite, math.inf, longer * composites.sqrt(1 + ratio * ratio))


@rule("nextafter")
def next_after(node: Node, x: Tensor, other: Tensor) -> Tensor:
    """Floats of one sign are in the order of their bits."""
    x, goal = ops.cast(x, node.dtype), ops.cast(other, node.dtype)
    bits = _bits(x)
    moved = ops.select(ops.equal(x < goal, x > 0), bits + 1, bits - 1)
    least = ops.select(goal < 0, ops.constant(dtypes.lowest(bits.dtype) + 1, bits.dtype), 1)
    result = ops.bitcast(ops.select(ops.equal(x, 0), least, moved), x.dtype)
    return ops.select((x < goal) | (x > goal), result, ops.select(composites.is_nan(x), x, goal))


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power itself may be beyond f64 where the product is not."""
    exponent = composites.clamp(exponent, -3000, 3000)
    third = exponent / 3
    for part in (exponent - 2 * third, third, third):
        x *= ops.bitcast(ops.elementwise("shl", part + 1023, 52), F64)
    return x


@rule("ldexp.Tensor")
def load_exponent(node: Node, x: Tensor, other: Tensor) -> Tensor:
    if dtypes.is_float(x.dtype) and not dtypes.is_float(other.dtype):
        return _times_power_of_two(node.in_f64(x), ops.cast(other, dtypes.I64))
    return node.rounded(x) * node.rounded(composites.power(node.operand(2), node.operand(other)))


@rule("frexp.Tensor")
def split_exponent(node: Node, x: Tensor) -> list[Tensor]:
    x = node.in_f64(x)
    size = _abs(x)
    is_tiny = size < 1  # Raised, it is no longer subnormal.
    field = ops.elementwise("shr", _bits(ops.select(is_tiny, size * 2.0**64, size)), 52)
    exponent = ops.select(is_tiny, field - 64, field) - 1022
    exponent = ops.select((size > 0) & (size < math.inf), exponent, 0)
    return [_times_power_of_two(x, -exponent), exponent]


@rule("gcd")
def greatest_common_divisor(node: Node, x: Tensor, other: Tensor) -> Tensor:
    shape = ops.broadcast_shape(x.shape, other.shape)

    def divide(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        a, b = state
        is_done = ops.equal(b, 0)
        rest = ops.elementwise("rem", a, ops.select(is_done, 1, b))
        goes_on = ops.reduce("max", ops.not_equal(rest, 0), range(len(shape)))
        return goes_on, [ops.select(is_done, a, b), rest]

    pair = [ops.broadcast(_abs(node.operand(value)), shape) for value in (x, other)]
    return ops.loop(ops.constant(True), pair, divide)[0]


@rule("lcm")
def least_common_multiple(node: Node, x: Tensor, other: Tensor) -> Tensor:
    divisor = greatest_common_divisor(node, x, other)
    return _abs(
        node.operand(x) / ops.select(ops.equal(divisor, 0), 1, divisor) * node.operand(other)
    )
