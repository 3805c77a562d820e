"""The relatives of `erf`, and the normal distribution's, with their tails kept. All use f64."""

import math

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, ops
from terrace_dialects.composites import exp, log, polynomial
from terrace_dialects.dtypes import F64
from terrace_dialects.tensor import Tensor


def _tail(node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    """Where `1 - erf(x)` cancels, and Laplace's fraction for its product with `exp(x * x)`."""
    start, depth = (2.5, 36) if node.dtype == F64 else (4, 10)
    fraction = x
    for term in range(depth, 0, -1):
        fraction = x + term / 2 / fraction
    return x > start, 1 / math.sqrt(math.pi) / fraction


@rule("erfc")
def erfc(node: Node, x: Tensor) -> Tensor:
    x = node.in_f64(x)
    is_far, scaled = _tail(node, x)
    return ops.select(is_far, exp(-x * x) * scaled, 1 - ops.elementwise("erf", x))


def _scaled_erfc(node: Node, x: Tensor) -> Tensor:
    return ops.select(*_tail(node, x), exp(x * x) * (1 - ops.elementwise("erf", x)))


rule("special_erfcx")(lambda node, x: _scaled_erfc(node, node.in_f64(x)))


@rule("erfinv")
def erfinv(node: Node, x: Tensor) -> Tensor:
    """Winitzki's approximation, then two steps of Halley's method."""
    x = node.in_f64(x)
    scaled_log = ops.elementwise("log1p", -x * x) / 0.147
    offset = 2 / (math.pi * 0.147) + scaled_log * (0.147 / 2)
    root = composites.sqrt(
        composites.relu(composites.sqrt(offset * offset - scaled_log) - offset)
    ) * composites.sign(x)
    for _ in range(2):
        step = (ops.elementwise("erf", root) - x) * exp(root * root) * (math.sqrt(math.pi) / 2)
        root -= step / (1 + root * step)
    return ops.select(ops.equal(ops.elementwise("abs", x), 1), x * math.inf, root)


@rule("special_log_ndtr")
def log_normal_share(node: Node, x: Tensor) -> Tensor:
    x = node.in_f64(x)
    distance = ops.elementwise("abs", x) * math.sqrt(0.5)
    log_of_tail = log(_scaled_erfc(node, distance) / 2) - distance * distance
    return ops.select(x < 0, log_of_tail, ops.elementwise("log1p", -exp(log_of_tail)))


@rule("special_ndtri")
def normal_quantile(node: Node, x: Tensor) -> Tensor:
    """Hastings' approximation for the nearer tail, then Halley's method."""
    x = node.in_f64(x)
    log_of_tail = log(ops.minimum(x, 1 - x))
    guess = composites.sqrt(-2 * log_of_tail)
    root = guess - polynomial(guess, [2.515517, 0.802853, 0.010328]) / polynomial(
        guess, [1, 1.432788, 0.189269, 0.001308]
    )
    for _ in range(2 if node.dtype == F64 else 1):
        excess = _scaled_erfc(node, root * math.sqrt(0.5)) / 2 - exp(root * root / 2 + log_of_tail)
        step = excess * math.sqrt(2 * math.pi)
        root += step / (1 - root * step / 2)
    return ops.select(ops.equal(guess, math.inf), guess, root) * composites.sign(x - 0.5)
