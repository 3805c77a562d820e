"""Limits on a dimension's value, from nothing more than that sizes are not negative."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce

import sympy

from terrace_dialects.shapes.dim_forms import FLOORDIV, MAX, MIN, SIGNED_PREFIX, decompose, spell

Interval = tuple[float, float]

_MOST_FUNCTIONS = 8
"""Each `min` or `max` in a sum may double the work of bounding it."""


@lru_cache(maxsize=4096)
def interval_of(form: sympy.Expr) -> Interval:
    if form.is_Integer:
        return int(form), int(form)
    if form.is_Symbol:
        return (-math.inf if form.name.startswith(SIGNED_PREFIX) else 0), math.inf
    if form.is_Add:
        return _lowest(form), -_lowest(-form)
    name, operands = decompose(form)
    return reduce(_RULES[name], map(interval_of, operands))


@lru_cache(maxsize=4096)
def _lowest(total: sympy.Expr) -> float:
    """A lower limit that sees terms cancel, as in `n - min(n, 3)` or `n - 4 * (n // 4)`."""
    plain = sum(interval_of(term)[0] for term in sympy.Add.make_args(total))
    factors = total.as_coefficients_dict()
    functions = [
        term
        for term in factors
        if term.func in (MIN, MAX) or (term.func == FLOORDIV and term.args[1].is_Integer)
        if term.free_symbols & (total - factors[term] * term).free_symbols
    ]
    if not functions or len(total.atoms(MIN, MAX, FLOORDIV)) > _MOST_FUNCTIONS:
        return plain

    def splits_exactly(term: sympy.Expr) -> bool:
        return bool(term.func == (MIN if factors[term] > 0 else MAX))

    # Replace one function by what limits it. An exact split loses nothing, so it comes first.
    term = max(functions, key=lambda term: (splits_exactly(term), len(spell(term)), spell(term)))
    factor = factors[term]
    rest = total - factor * term
    if term.func == FLOORDIV:
        dividend, divisor = term.args[0], int(term.args[1])
        scaled = _lowest(divisor * rest + factor * (dividend - (divisor - 1 if factor > 0 else 0)))
        return max(plain, scaled if math.isinf(scaled) else -(-scaled // divisor))
    cases = [_lowest(rest + factor * operand) for operand in term.args]
    return max(plain, min(cases) if splits_exactly(term) else max(cases))


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _divide(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] > 0:
        low, high = (x if math.isinf(x) else x // b[0] for x in a)
        return low, high
    return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-math.inf, math.inf)


_RULES: Mapping[str, Callable[[Interval, Interval], Interval]] = {
    "mul": _multiply,
    "floordiv": _divide,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "less": lambda a, b: (0, 1),
    "equal": lambda a, b: (0, 1),
    "broadcast": lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
}
