"""Orthogonal polynomials, by their recurrences. Each element has a degree of its own."""

import math
from collections.abc import Callable

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.tensor import Operand, Tensor

First = Callable[[Tensor], Tensor]
"""The polynomial of degree 1. That of degree 0 is always 1."""
Next = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""That of degree `k + 1`, from `x`, `k` and those of the degrees `k - 1` and `k`."""

_HERMITE_LIMITS = {dtypes.F32: 128, dtypes.F64: 512}
"""Above these degrees PyTorch gives NaN."""


def _evaluate(x: Tensor, degree: Tensor, first: First, following: Next) -> Tensor:
    shape = ops.broadcast_shape(x.shape, degree.shape)

    def is_due(k: Tensor, current: Tensor) -> Tensor:
        return (k < degree) & ~composites.is_nan(current)

    def advance(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        k, previous, current = state
        new = following(x, ops.cast(k, x.dtype), previous, current)
        new = ops.select(is_due(k, current), new, current)
        return ops.reduce("max", is_due(k + 1, new), range(len(shape))), [k + 1, current, new]

    initial = [ops.broadcast(start, shape) for start in (ops.constant(1, x.dtype), first(x))]
    last = ops.loop(ops.constant(True), [ops.constant(1, dtypes.I64), *initial], advance)[2]
    return ops.select(degree > 0, last, ops.cast(ops.equal(degree, 0), x.dtype))


def _register(name: str, first: First, following: Next, is_shifted: bool = False) -> None:
    @rule(*(f"special_{name}.{form}" for form in ("default", "x_scalar", "n_scalar")))
    def evaluate(node: Node, x: Operand, n: Operand) -> Tensor:
        x, degree = node.operand(x), ops.cast(node.operand(n), dtypes.I64)
        result = _evaluate(2 * x - 1 if is_shifted else x, degree, first, following)
        if name.startswith("hermite"):
            return ops.select(degree > _HERMITE_LIMITS[x.dtype], math.nan, result)
        return result


_CHEBYSHEV: dict[str, First] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _first in _CHEBYSHEV.items():
    for _prefix in ("", "shifted_"):
        _name = f"{_prefix}chebyshev_polynomial_{_kind}"
        _register(_name, _first, lambda x, k, p, q: 2 * x * q - p, is_shifted=bool(_prefix))

_register("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p)
_register("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * q - k * p)
_register(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1),
)
_register(
    "legendre_polynomial_p",
    lambda x: x,
    lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1),
)
