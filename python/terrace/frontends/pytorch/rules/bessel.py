"""Bessel functions of orders 0 and 1, and their relatives, computed in f64.

Near zero each is its power series, and far from it Hankel's expansion in `1 / x`. They meet where
the one has not yet cancelled, and the other has terms that fall far enough.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from terrace.frontends.pytorch.registry import rule
from terrace_dialects import composites, ops
from terrace_dialects.composites import exp, log, polynomial, sqrt
from terrace_dialects.tensor import Tensor

_FAR_FOR_WAVES, _FAR_FOR_GROWTH, _FAR_FOR_DECAY = 13, 16, 2
_SERIES_TERMS, _HANKEL_TERMS = 32, 24


def _abs(x: Tensor) -> Tensor:
    return ops.elementwise("abs", x)


def _digamma(n: int) -> float:
    return sum(1 / k for k in range(1, n)) - np.euler_gamma


def _series(
    order: int, x: Tensor, sign: int, weight: Callable[[int], float] = lambda k: 1
) -> Tensor:
    """J if `sign` is -1, and I if it is 1."""
    coefficients = [
        sign**k * weight(k) / (math.factorial(k) * math.factorial(k + order))
        for k in range(_SERIES_TERMS)
    ]
    total = polynomial(x * x / 4, coefficients)
    return total * x / 2 if order else total


def _singular_series(order: int, x: Tensor, sign: int) -> Tensor:
    """What Y and K share, but for a factor."""
    weighted = _series(order, x, sign, lambda k: (_digamma(k + 1) + _digamma(k + 1 + order)) / 2)
    total = log(x / 2) * _series(order, x, sign) - weighted
    return ops.select(ops.equal(x, 0), 0, total) + sign / x if order else total


def _hankel(order: float) -> np.ndarray:
    k = np.arange(1, _HANKEL_TERMS)
    return np.cumprod([1, *((4 * order**2 - (2 * k - 1) ** 2) / (8 * k))])


def _wave(order: float, x: Tensor, lag: float) -> Tensor:
    """J far from zero, or with a lag of a quarter turn, Y."""
    signs = (-1.0) ** np.arange(_HANKEL_TERMS // 2)
    even, odd = (polynomial(1 / (x * x), (_hankel(order)[i::2] * signs).tolist()) for i in (0, 1))
    odd /= x
    # Subtracting the phase from a large `x` would round it away.
    phase = (order / 2 + 1 / 4) * math.pi + lag
    cosine = ops.elementwise("cos", x) * (even * math.cos(phase) + odd * math.sin(phase))
    sine = ops.elementwise("sin", x) * (even * math.sin(phase) - odd * math.cos(phase))
    return (cosine + sine) * sqrt(2 / math.pi / x)


def _j(order: int, x: Tensor) -> Tensor:
    far = _wave(order, _abs(x), 0)
    far = far * composites.sign(x) if order else far
    return ops.select(_abs(x) < _FAR_FOR_WAVES, _series(order, x, -1), far)


def _y(order: int, x: Tensor) -> Tensor:
    near = _singular_series(order, _abs(x), -1) * (2 / math.pi)
    result = ops.select(x < _FAR_FOR_WAVES, near, _wave(order, x, math.pi / 2))
    return ops.select(x < 0, math.nan, result)


def _i(order: int, x: Tensor, is_scaled: bool) -> Tensor:
    size, near = _abs(x), _series(order, x, 1)
    far = polynomial(-1 / size, _hankel(order).tolist()) / sqrt(size * (2 * math.pi))
    far = far * composites.sign(x) if order else far
    near, far = (near * exp(-size), far) if is_scaled else (near, far * exp(size))
    return ops.select(size < _FAR_FOR_GROWTH, near, far)


def _scaled_decay(order: float, x: Tensor) -> Tensor:
    """`K(x) * exp(x)`, for which the two series never meet.

    It is the integral of a bell curve times a smooth function, so a few trapezoids are exact.
    """
    step = 1 / 3
    nodes = np.arange(19) * step
    weights = np.exp(-(nodes**2)) * np.where(nodes > 0, 2 * step, step)
    sinh = ops.constant(nodes, x.dtype) / ops.unsqueeze(sqrt(2 * x), [-1])
    cosh = sqrt(1 + sinh * sinh)
    terms = ops.constant(weights, x.dtype) / cosh
    if order:
        growth = composites.power(sinh + cosh, ops.constant(2 * order, x.dtype))
        terms *= (growth + 1 / growth) / 2
    return ops.reduce("add", terms, [-1], keep_axes=False) / sqrt(2 * x)


def _k(order: int, x: Tensor, is_scaled: bool) -> Tensor:
    near, far = _singular_series(order, _abs(x), 1) * (2 * order - 1), _scaled_decay(order, x)
    near, far = (near * exp(x), far) if is_scaled else (near, far * exp(-x))
    return ops.select(x < 0, math.nan, ops.select(x < _FAR_FOR_DECAY, near, far))


def _airy(x: Tensor) -> Tensor:
    """Far from zero it is a Bessel function of the order 1/3."""
    k, cube = np.arange(3, 3 * _SERIES_TERMS, 3.0), x * x * x
    even, odd = (polynomial(cube, np.cumprod([1, *(1 / (k * (k + i)))]).tolist()) for i in (-1, 1))
    near = even / (3 ** (2 / 3) * math.gamma(2 / 3)) - x * odd / (3 ** (1 / 3) * math.gamma(1 / 3))
    root = sqrt(_abs(x) / 3)
    angle = root * root * root * (2 * math.sqrt(3))
    decay = root * _scaled_decay(1 / 3, angle) * exp(-angle) / math.pi
    result = ops.select(angle < _FAR_FOR_WAVES, near, root * _wave(1 / 3, angle, -math.pi / 6))
    return ops.select((x > 0) & (angle > _FAR_FOR_DECAY), decay, result)


def _spherical_j0(x: Tensor) -> Tensor:
    ratio = ops.select(ops.equal(x, 0), 1, ops.elementwise("sin", x) / x)
    return ops.select(ops.equal(_abs(x), math.inf), 0, ratio)


def _register(formula: Callable[[Tensor], Tensor], *names: str) -> None:
    rule(*names)(lambda node, x: formula(node.in_f64(x)))


for _n, _name in enumerate(("i0", "special_i1")):
    _register(partial(_j, _n), f"special_bessel_j{_n}")
    _register(partial(_y, _n), f"special_bessel_y{_n}")
    _register(partial(_i, _n, is_scaled=False), f"special_modified_bessel_i{_n}", _name)
    _register(partial(_i, _n, is_scaled=True), f"special_i{_n}e")
    _register(partial(_k, _n, is_scaled=False), f"special_modified_bessel_k{_n}")
    _register(partial(_k, _n, is_scaled=True), f"special_scaled_modified_bessel_k{_n}")
_register(_airy, "special_airy_ai")
_register(_spherical_j0, "special_spherical_bessel_j0")
