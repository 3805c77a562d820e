"""Symbolic dimensions: integer polynomials over named symbols and a few integer functions.

A `Dim` is an `int` whenever its value is known, and an `Expr` otherwise. Every operation returns
a normal form, so `a == b` means "provably equal". A condition is a `Dim` whose value is 0 or 1.
"""

from __future__ import annotations

import keyword
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import sympy

from terrace_dialects.errors import IllFormed

# SymPy treats these as opaque. The functions below decide when they simplify.
_FLOORDIV, _MIN, _MAX, _LESS, _EQUAL, _BROADCAST = (
    sympy.Function(name) for name in ("floordiv", "min", "max", "less", "equal", "broadcast")
)


@dataclass(frozen=True)
class Expr:
    """A dimension whose value is not known until the model runs."""

    form: sympy.Expr

    def __add__(self, other: Dim) -> Dim:
        return _dim(self.form + _form(other)) if is_dim(other) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _dim(sympy.expand(self.form * _form(other))) if is_dim(other) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if is_dim(other) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is not known at compile time")

    def __repr__(self) -> str:
        return _spell(self.form)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def is_dim(value: object) -> bool:
    return isinstance(value, Expr) or hasattr(value, "__index__")


def _form(dim: Dim) -> sympy.Expr:
    return dim.form if isinstance(dim, Expr) else sympy.Integer(operator.index(dim))


def _dim(form: sympy.Expr) -> Dim:
    return int(form) if form.is_Integer else Expr(form)


def symbol(name: str) -> Expr:
    """The size that a user calls `name`. Names that could be misread are spelled in quotes."""
    plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return Expr(sympy.Symbol(name if plain and not name.startswith("_") else repr(name)))


def data_symbol(number: int, *, signed: bool = False) -> Expr:
    """A size that depends on data (`_3`), or any integer read from a tensor (`_v3`)."""
    return Expr(sympy.Symbol(f"_v{number}" if signed else f"_{number}"))


def is_symbol(dim: Dim) -> bool:
    return isinstance(dim, Expr) and dim.form.is_Symbol


def is_data_symbol(dim: Dim) -> bool:
    return is_symbol(dim) and str(dim).startswith("_")


def is_signed_symbol(dim: Dim) -> bool:
    return is_symbol(dim) and str(dim).startswith("_v")


def symbol_number(dim: Expr) -> int:
    """Data symbols are numbered in the order of their making. The model's own come before all."""
    return int(str(dim).lstrip("_v")) if is_data_symbol(dim) else -1


def symbols_in(dim: Dim) -> set[Expr]:
    return {Expr(form) for form in _form(dim).free_symbols}


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise IllFormed("a size is divided by zero")
    if isinstance(divisor, Expr):
        exact = sympy.expand(sympy.cancel(_form(dividend) / divisor.form))
        if sympy.denom(sympy.together(exact)) == 1:
            return _dim(exact)
        return Expr(_FLOORDIV(_form(dividend), divisor.form))
    if not isinstance(dividend, Expr):
        return dividend // divisor
    if divisor < 0:
        return floordiv(-dividend, -divisor)
    return _divide_by_constant(dividend.form, int(divisor))


def _divide_by_constant(dividend: sympy.Expr, divisor: int) -> Dim:
    """Take whole multiples out, so that `(h - 1) // 2 + 1` and `(h + 1) // 2` are one form."""
    constant, variable = dividend.as_coeff_Add()
    whole, offset = divmod(int(constant), divisor)
    terms = {term: int(factor) for term, factor in variable.as_coefficients_dict().items()}
    quotient = whole + sum(term * (n // divisor) for term, n in terms.items() if n % divisor == 0)
    rest = {term: n for term, n in terms.items() if n % divisor}
    if not rest:
        return _dim(quotient)
    common = math.gcd(divisor, *rest.values())
    remainder = sympy.Add(*(term * (n // common) for term, n in rest.items()))
    offset, divisor = offset // common, divisor // common
    if remainder.func == _FLOORDIV and remainder.args[1].is_Integer:
        inner, inner_divisor = remainder.args[0], int(remainder.args[1])
        merged = floordiv(_dim(inner + offset * inner_divisor), divisor * inner_divisor)
        return _dim(sympy.S(quotient)) + merged
    return _dim(quotient + _FLOORDIV(remainder + offset, divisor))


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    """Round up, for a positive divisor."""
    return floordiv(dividend + divisor - 1, divisor)


def less(left: Dim, right: Dim) -> Dim:
    low, high = bounds(right - left)
    return 1 if low > 0 else 0 if high <= 0 else Expr(_LESS(_form(left), _form(right)))


def less_equal(left: Dim, right: Dim) -> Dim:
    return 1 - less(right, left)


def equal(left: Dim, right: Dim) -> Dim:
    low, high = bounds(right - left)
    if low > 0 or high < 0:
        return 0
    return 1 if low == high else Expr(_EQUAL(*_sorted([left, right])))


def either(left: Dim, right: Dim) -> Dim:
    return maximum(left, right)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    return if_false + condition * (if_true - if_false)


def minimum(left: Dim, right: Dim) -> Dim:
    return _extremum(_MIN, 1, left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return _extremum(_MAX, -1, left, right)


def _extremum(function: Any, sign: int, left: Dim, right: Dim) -> Dim:
    """Keep only the operands that no other one provably beats."""

    def beats(a: Dim, b: Dim) -> bool:
        return bounds((b - a) * sign)[0] >= 0

    if beats(left, right) or beats(right, left):
        return left if beats(left, right) else right
    kept: list[Dim] = []
    for operand in map(_dim, _flattened(function, left, right)):
        if not any(beats(other, operand) for other in kept):
            kept = [*(other for other in kept if not beats(operand, other)), operand]
    return kept[0] if len(kept) == 1 else Expr(function(*_sorted(kept)))


def broadcast(left: Dim, right: Dim) -> Dim:
    """The size that two compatible sizes broadcast to: whichever of them is not 1."""
    if left == right or right == 1 or is_capped(right, left):
        return left
    if left == 1 or is_capped(left, right) or isinstance(right, int):
        return right
    return left if isinstance(left, int) else Expr(_BROADCAST(*_flattened(_BROADCAST, left, right)))


def is_capped(size: Dim, other: Dim) -> bool:
    """Whether `size` is `min(other, n)` for some n above 1, and so is 1 only when `other` is.

    A slice of a table of positions has such a size.
    """
    form = _form(size)
    if form.func != _MIN or len(form.args) != 2:
        return False
    return bool(form.args[0] == _form(other) and form.args[1].is_Integer and form.args[1] > 1)


def _flattened(function: Any, *operands: Dim) -> list[sympy.Expr]:
    """The operands of an associative, commutative and idempotent function, in normal form."""
    forms = [_form(operand) for operand in operands]
    flat = {part for form in forms for part in (form.args if form.func == function else [form])}
    return _sorted(map(_dim, flat))


def _sorted(dims: Iterable[Dim]) -> list[sympy.Expr]:
    return [_form(dim) for dim in sorted(dims, key=lambda dim: (isinstance(dim, int), str(dim)))]


OPERATIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "less": less,
    "equal": equal,
    "broadcast": broadcast,
}


def decompose(dim: Expr) -> tuple[str, list[Dim]]:
    """A compound dimension's outermost operation, from `OPERATIONS`, and its operands."""
    form = dim.form
    if form.is_Pow:
        return "mul", [_dim(form.base)] * int(form.exp)
    name = "add" if form.is_Add else "mul" if form.is_Mul else form.func.__name__
    return name, [_dim(part) for part in form.args]


def substitute(dim: Dim, values: Mapping[Expr, Dim]) -> Dim:
    if isinstance(dim, int):
        return dim
    if is_symbol(dim):
        return values.get(dim, dim)
    name, operands = decompose(dim)
    return reduce(OPERATIONS[name], (substitute(operand, values) for operand in operands))


Interval = tuple[float, float]


@lru_cache(maxsize=4096)
def bounds(dim: Dim) -> Interval:
    """Limits on the value, from nothing more than that sizes are not negative."""
    if not isinstance(dim, Expr):
        return dim, dim
    if is_symbol(dim):
        return (-math.inf if is_signed_symbol(dim) else 0), math.inf
    name, operands = decompose(dim)
    low, high = reduce(_INTERVAL_RULES[name], map(bounds, operands))
    if name == "add":
        low, high = max(low, _lower_bound_of_sum(dim)), min(high, -_lower_bound_of_sum(-dim))
    return low, high


def _lower_bound_of_sum(total: Dim) -> float:
    """Bound a sum whose terms cancel, such as `n - min(n, 3)` or `n - n // 2`.

    A subtracted `min` is at most each of its operands, an added `max` at least each of its own,
    and a subtracted quotient of a non-negative value is at most that value.
    """
    best = -math.inf
    for term, factor in _form(total).as_coefficients_dict().items():
        if term.func == (_MIN if factor < 0 else _MAX):
            limits = term.args
        elif term.func == _FLOORDIV and factor < 0 and term.args[1].is_Integer:
            limits = term.args[:1] if bounds(_dim(term.args[0]))[0] >= 0 else ()
        else:
            continue
        rest = _form(total) - factor * term
        best = max([best, *(bounds(_dim(sympy.expand(rest + factor * x)))[0] for x in limits)])
        break  # The terms that remain are tried by the calls above.
    return best


def _multiply_intervals(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _divide_intervals(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1]:
        low, high = (x if math.isinf(x) else x // b[0] for x in a)
        return low, high
    return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-math.inf, math.inf)


_INTERVAL_RULES: Mapping[str, Callable[[Interval, Interval], Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "mul": _multiply_intervals,
    "floordiv": _divide_intervals,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "less": lambda a, b: (0, 1),
    "equal": lambda a, b: (0, 1),
    "broadcast": lambda a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


@lru_cache(maxsize=4096)
def _spell(form: sympy.Expr) -> str:
    """Write a form as the Python expression that `dim_text.parse` reads back."""
    if form.is_Atom:
        return str(form)
    name, operands = decompose(Expr(form))
    if name == "add":
        ordered = sorted(operands, key=lambda d: (_is_negated(d), isinstance(d, int), str(d)))
        rest = (f" - {-term}" if _is_negated(term) else f" + {term}" for term in ordered[1:])
        return str(ordered[0]) + "".join(rest)
    if name == "mul":
        return " * ".join(map(_grouped, operands))
    if name == "floordiv":
        return " // ".join(map(_grouped, operands))
    if name in ("less", "equal"):
        return f"({operands[0]} {'<' if name == 'less' else '=='} {operands[1]})"
    return f"{name}({', '.join(map(str, operands))})"


def _is_negated(term: Dim) -> bool:
    return bool(_form(term).as_coeff_Mul()[0] < 0)


def _grouped(dim: Dim) -> str:
    form = _form(dim)
    compound = form.is_Add or form.is_Mul or form.is_Pow or form.func == _FLOORDIV
    return f"({dim})" if compound else str(dim)
