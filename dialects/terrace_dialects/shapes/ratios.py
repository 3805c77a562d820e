"""Floats that are computed from symbolic sizes, as in an exporter's `floor(height * 0.5)`.

A ratio stands for `float(numerator) / float(denominator)`. Only steps that float arithmetic does
exactly are followed, and one division, so that the whole numbers which come out are the very ones
that the model would compute.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim

_FEW_BITS = 64


@dataclass(frozen=True)
class Ratio:
    numerator: Dim
    denominator: Dim = 1

    @staticmethod
    def of(item: "Ratio | float") -> "Ratio | None":
        """None for a number such as 0.1, whose products round."""
        if isinstance(item, Ratio):
            return item
        if not math.isfinite(item):
            return None
        numerator, denominator = float(item).as_integer_ratio()
        is_simple = denominator == 1 or (abs(numerator) <= _FEW_BITS and denominator <= 2**16)
        return Ratio(numerator, denominator) if is_simple and abs(numerator) < 2**24 else None

    @property
    def is_exact(self) -> bool:
        return isinstance(self.denominator, int) and self.denominator.bit_count() == 1

    @property
    def is_symbolic(self) -> bool:
        return isinstance(self.numerator, dims.Expr) or isinstance(self.denominator, dims.Expr)


def _divide(a: Ratio, b: Ratio) -> Ratio | None:
    denominator = a.denominator * b.numerator
    return (
        Ratio(a.numerator * b.denominator, denominator)
        if dims.bounds(denominator)[0] >= 0 and denominator != 0
        else None
    )


def _add(a: Ratio, b: Ratio) -> Ratio:
    common = dims.maximum(a.denominator, b.denominator)
    return Ratio(sum(x.numerator * (common // x.denominator) for x in (a, b)), common)


ARITHMETIC: dict[str, Callable[..., Ratio | None]] = {
    "neg": lambda a: Ratio(-a.numerator, a.denominator),
    "add": _add,
    "sub": lambda a, b: _add(a, Ratio(-b.numerator, b.denominator)),
    "mul": lambda a, b: Ratio(a.numerator * b.numerator, a.denominator * b.denominator),
    "div": _divide,
}
"""For exact operands."""

ROUNDINGS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floor": lambda n, d: n // d,
    "ceil": dims.ceildiv,
    "trunc": lambda n, d: dims.select(dims.less(n, 0), -(-n // d), n // d),
}
"""For a numerator that a float holds exactly: then no quotient rounds to a whole number."""
