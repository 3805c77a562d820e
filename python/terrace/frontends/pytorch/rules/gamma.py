"""The gamma function and its relatives, computed in f64.

Each has a series that is good for large arguments, and a recurrence that takes small ones there.
"""

import math

from terrace.frontends.pytorch.registry import Node, rule
from terrace.frontends.pytorch.rules.error_functions import erfc
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import exp, log, polynomial
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Operand, Tensor

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 10
"""From here on, a series that ends with those numbers is exact in f64."""
_TINY_SHAPE = 1e-8
"""Below it, the upper tail would cancel, but is proportional to the shape."""
_LARGE_SHAPE = 1e5
_LARGEST_FACTORIAL = 170


def _is_whole(x: Tensor) -> Tensor:
    return ops.equal(ops.elementwise("floor", x), x)


def _angle(x: Tensor) -> Tensor:
    """Pi times `x`, less whole half turns, which would cost precision."""
    return (x - ops.elementwise("round", x)) * math.pi


def _log_gamma_of_positive(x: Tensor) -> Tensor:
    """Stirling's series."""
    is_small, product = x < _SHIFT, x
    for step in range(1, _SHIFT):
        product *= x + step
    far = ops.select(is_small, x + _SHIFT, x)
    series = polynomial(1 / (far * far), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / far
    result = (far - 0.5) * (log(far) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    result -= log(ops.select(is_small, product, 1))
    return ops.select(ops.equal(x, 1) | ops.equal(x, 2), 0, result)


@rule("lgamma")
def log_gamma(node: Node, x: Tensor) -> Tensor:
    x = node.in_f64(x)
    direct = _log_gamma_of_positive(ops.select(x < 0, 1 - x, x))
    sine = ops.elementwise("abs", ops.elementwise("sin", _angle(x)))
    reflected = ops.select(_is_whole(x), math.inf, math.log(math.pi) - log(sine) - direct)
    return ops.select(x < 0, reflected, direct)


@rule("digamma")
def digamma(node: Node, x: Tensor) -> Tensor:
    x = node.in_f64(x)
    near = ops.select(x < 0, 1 - x, x)
    far = near + _SHIFT
    square = 1 / (far * far)
    result = (
        log(far) - 0.5 / far - polynomial(square, [b / k for k, b in _BERNOULLI.items()]) * square
    )
    for step in reversed(range(_SHIFT)):
        result -= 1 / (near + step if step else near)
    reflected = result - math.pi / ops.elementwise("tan", _angle(x))
    return ops.select(x < 0, ops.select(_is_whole(x), math.nan, reflected), result)


def _zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    """The first terms one by one, and the rest by the formula of Euler and Maclaurin."""
    bases = ops.unsqueeze(q, [-1]) + ops.cast(ops.iota(_SHIFT), q.dtype)
    head = ops.reduce("add", ops.elementwise("pow", bases, -ops.unsqueeze(s, [-1])), [-1], False)
    far, series = q + _SHIFT, ops.constant(0, q.dtype)
    square = far * far
    for k, b in reversed(_BERNOULLI.items()):
        series = series * ((s + (k - 1)) * (s + k)) / square + b / math.factorial(k)
    scale = ops.elementwise("pow", far, 1 - s)
    tail = scale * (1 / (s - 1) + 0.5 / far + s * series / square)
    return head + ops.select(ops.equal(scale, 0), 0, tail)


@rule("special_zeta", "special_zeta.other_scalar", "special_zeta.self_scalar")
def zeta(node: Node, x: Operand, other: Operand) -> Tensor:
    """The sum of `(other + k) ** -x`. The terms with negative bases are two more such sums."""
    s, q = node.in_f64(x), node.in_f64(other)
    part = q - ops.elementwise("floor", q)
    starts = [ops.select(q < 0, start, q) for start in (part, 1 - part, 1 - q)]
    stacked = ops.concat([ops.unsqueeze(start, [-1]) for start in starts], -1)
    sums = ops.split(_zeta_of_positive(ops.unsqueeze(s, [-1]), stacked), -1, [1, 1, 1])
    positive, mirrored, beyond = (ops.squeeze(total, [-1]) for total in sums)
    result = positive + ops.select(q < 0, ops.elementwise("pow", -1, s) * (mirrored - beyond), 0)
    result = ops.select(((q <= 0) & _is_whole(q)) | ops.equal(s, 1), math.inf, result)
    return ops.select(s < 1, math.nan, result)


@rule("polygamma")
def polygamma(node: Node, n: int, x: Tensor) -> Tensor:
    if n > _LARGEST_FACTORIAL:
        raise NotSupported(f"the order must be at most {_LARGEST_FACTORIAL}, not {n}")
    if n == 0:
        return digamma(node, x)
    return zeta(Node(dtypes.F64), n + 1, x) * float((-1) ** (n + 1) * math.factorial(n))


def _gamma_ratio(a: Tensor, x: Tensor, is_lower: Tensor, is_wanted: Tensor) -> Tensor:
    """The lower or upper integral, over `x**a * exp(-x)`: a series, or Legendre's fraction.

    The fraction is worked out from its front, as Lentz does, so that it can end once it settles.
    """

    def extend(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        k, term, total, above, below, fraction = state
        term = term * x / (a + k)
        numerator, denominator = k * (a - k), x - a + (2 * k + 1)
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        change = ops.select(is_lower, term / total, ops.elementwise("abs", above * below - 1))
        goes_on = ops.reduce("max", is_wanted & (change > 1e-15), range(x.rank), keep_axes=False)
        return goes_on, [k + 1, term, total + term, above, below, fraction * above * below]

    first, endless = 1 / (x - a + 1), ops.broadcast(ops.constant(math.inf, x.dtype), x.shape)
    initial = [ops.constant(1, x.dtype), 1 / a, 1 / a, endless, first, first]
    _, _, total, _, _, fraction = ops.loop(ops.constant(True), initial, extend)
    return ops.select(is_lower, total, fraction)


def _tail_for_large_shape(a: Tensor, x: Tensor, is_lower: Tensor) -> Tensor:
    """The first term of Temme's uniform expansion. The series would take too many steps."""
    excess = (x - a) / a
    exponent = composites.relu(excess - ops.elementwise("log1p", excess))
    eta = composites.sqrt(2 * exponent) * composites.sign(excess)
    side = ops.select(is_lower, ops.constant(-1, x.dtype), 1)
    correction = polynomial(composites.clamp(eta, -1, 1), [-1 / 3, 1 / 12, -2 / 135, 1 / 864])
    correction *= exp(-a * exponent) / composites.sqrt(a * (2 * math.pi))
    normal = erfc(Node(x.dtype), side * eta * composites.sqrt(a / 2)) / 2
    return normal + side * correction


def _register_incomplete(name: str, gives_lower: bool) -> None:
    @rule(name)
    def incomplete(node: Node, x: Tensor, other: Tensor) -> Tensor:
        """Only the smaller tail is computed, since it would cancel as a difference from 1."""
        shape = ops.broadcast_shape(x.shape, other.shape)
        a, x = (ops.broadcast(node.in_f64(operand), shape) for operand in (x, other))
        is_defined = (ops.minimum(a, x) >= 0) & (ops.not_equal(a, x) | ((a > 0) & (a < math.inf)))
        share = ops.select((a > 0) & (x > 0), ops.minimum(a / _TINY_SHAPE, 1), 1)
        a /= share
        is_lower, is_modest = x < a + 1, a < _LARGE_SHAPE
        is_inside = (a > 0) & (x > 0) & (ops.maximum(a, x) < math.inf)
        scale = exp(a * log(x) - x - _log_gamma_of_positive(a))
        summed = scale * _gamma_ratio(a, x, is_lower, is_inside & is_modest & (scale > 0))
        summed = ops.select(scale > 0, summed, 0)
        tail = ops.select(is_modest, summed, _tail_for_large_shape(a, x, is_lower))
        tail = ops.select(is_inside, tail, 0)
        is_lower = ops.select(is_inside, is_lower, x < a)
        upper = ops.select(is_lower, 1 - tail, tail) * share
        result = ops.select(is_lower & (share >= 1), tail, 1 - upper) if gives_lower else upper
        return ops.select(is_defined, result, math.nan)


_register_incomplete("igamma", gives_lower=True)
_register_incomplete("igammac", gives_lower=False)
