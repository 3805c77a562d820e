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
from functools import reduce
from typing import Any, TypeAlias

import sympy

from terrace_dialects import limits
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dim_forms
from terrace_dialects.shapes.dim_bounds import Interval, interval_of
from terrace_dialects.shapes.dim_forms import (
    BROADCAST,
    DATA_PREFIX,
    EQUAL,
    FLOORDIV,
    LESS,
    MAX,
    MIN,
    SIGNED_PREFIX,
)


@dataclass(frozen=True)
class Expr:
    """A dimension whose value is not known until the model runs."""

    form: sympy.Expr

    def __add__(self, other: Dim) -> Dim:
        return _dim(self.form + _form(other)) if is_dim(other) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        if not is_dim(other):
            return NotImplemented
        terms = len(sympy.Add.make_args(self.form)) * len(sympy.Add.make_args(_form(other)))
        limits.check(terms, limits.TERMS, "a symbolic size of {} terms")
        return _dim(sympy.expand(self.form * _form(other)))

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
        return dim_forms.spell(self.form)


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
    return Expr(sympy.Symbol(name if plain and not name.startswith(DATA_PREFIX) else repr(name)))


def data_symbol(number: int, *, signed: bool = False) -> Expr:
    """A size that depends on data (`_3`), or any integer read from a tensor (`_v3`)."""
    return Expr(sympy.Symbol(f"{SIGNED_PREFIX if signed else DATA_PREFIX}{number}"))


def is_symbol(dim: Dim) -> bool:
    return isinstance(dim, Expr) and dim.form.is_Symbol


def is_data_symbol(dim: Dim) -> bool:
    return is_symbol(dim) and str(dim).startswith(DATA_PREFIX)


def is_signed_symbol(dim: Dim) -> bool:
    return is_symbol(dim) and str(dim).startswith(SIGNED_PREFIX)


def symbol_number(dim: Expr) -> int:
    """Data symbols are numbered in the order of their making. The model's own come before all."""
    return int(str(dim).lstrip(SIGNED_PREFIX)) if is_data_symbol(dim) else -1


def symbols_in(dim: Dim) -> set[Expr]:
    return {Expr(form) for form in _form(dim).free_symbols}


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise IllFormed("a size is divided by zero")
    if isinstance(divisor, Expr):
        return _divide_by_symbols(_form(dividend), divisor.form)
    if not isinstance(dividend, Expr):
        return dividend // divisor
    if divisor < 0:
        return floordiv(-dividend, -divisor)
    return _divide_by_constant(dividend.form, int(divisor))


def _divide_by_symbols(dividend: sympy.Expr, divisor: sympy.Expr) -> Dim:
    """Cancel the divisor if it is a factor, as it is of the size that a reshape infers."""
    if divisor.is_Add:
        quotient, remainder = sympy.div(dividend, divisor, domain="QQ")
    else:
        quotient = sympy.Add(*(term / divisor for term in sympy.Add.make_args(dividend)))
        remainder = any(power.exp < 0 for power in quotient.atoms(sympy.Pow))
    if remainder:
        return Expr(FLOORDIV(dividend, divisor))
    scale = math.lcm(*(factor.q for factor in quotient.as_coefficients_dict().values()))
    return floordiv(_dim(sympy.expand(quotient * scale)), scale)


def _divide_by_constant(dividend: sympy.Expr, divisor: int) -> Dim:
    """Take whole multiples out, so that `(h - 1) // 2 + 1` and `(h + 1) // 2` are one form."""
    constant, variable = dividend.as_coeff_Add()
    whole, offset = divmod(int(constant), divisor)
    terms = {term: int(factor) for term, factor in variable.as_coefficients_dict().items()}
    quotient = whole + sum(term * (n // divisor) for term, n in terms.items() if n % divisor == 0)
    rest = {term: n for term, n in terms.items() if n % divisor}
    if not rest:
        return _dim(quotient)
    if all(n < 0 for n in rest.values()):  # One form for `-h // 4` and `-((h + 3) // 4)`.
        negated = _dim(-sympy.Add(*(term * n for term, n in rest.items())))
        return _dim(sympy.S(quotient)) - ceildiv(negated - offset, divisor)
    common = math.gcd(divisor, *rest.values())
    remainder = sympy.Add(*(term * (n // common) for term, n in rest.items()))
    offset, divisor = offset // common, divisor // common
    if remainder.func == FLOORDIV and remainder.args[1].is_Integer:
        inner, inner_divisor = remainder.args[0], int(remainder.args[1])
        merged = floordiv(_dim(inner + offset * inner_divisor), divisor * inner_divisor)
        return _dim(sympy.S(quotient)) + merged
    return _dim(quotient + FLOORDIV(remainder + offset, divisor))


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    """Round up, for a positive divisor."""
    return floordiv(dividend + divisor - 1, divisor)


def less(left: Dim, right: Dim) -> Dim:
    low, high = bounds(right - left)
    return 1 if low > 0 else 0 if high <= 0 else Expr(LESS(_form(left), _form(right)))


def less_equal(left: Dim, right: Dim) -> Dim:
    return 1 - less(right, left)


def equal(left: Dim, right: Dim) -> Dim:
    low, high = bounds(right - left)
    if low > 0 or high < 0:
        return 0
    return 1 if low == high else Expr(EQUAL(*_sorted([left, right])))


def either(left: Dim, right: Dim) -> Dim:
    return maximum(left, right)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    return if_false + condition * (if_true - if_false)


def minimum(left: Dim, right: Dim) -> Dim:
    return _extremum(MIN, 1, left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return _extremum(MAX, -1, left, right)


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
    """The size that two compatible sizes broadcast to: whichever of them is not 1.

    Of two that are ordered it is the larger. That is wrong only for 0 and 1, which the check that
    each operand reaches the result then refuses.
    """
    if left == 1 or right == 1:
        return right if left == 1 else left
    if isinstance(left, int) or isinstance(right, int):
        return right if isinstance(right, int) else left
    low, high = bounds(right - left)
    if low >= 0 or high <= 0:
        return right if low >= 0 else left
    return Expr(BROADCAST(*_flattened(BROADCAST, left, right)))


def is_capped(size: Dim, other: Dim) -> bool:
    """Whether `size` is `min(other, n)` for some n above 1, and so is 1 only when `other` is.

    A slice of a table of positions has such a size.
    """
    form = _form(size)
    if form.func != MIN or len(form.args) != 2:
        return False
    return bool(form.args[0] == _form(other) and form.args[1].is_Integer and form.args[1] > 1)


def _flattened(function: Any, *operands: Dim) -> list[sympy.Expr]:
    """The operands of an associative, commutative and idempotent function, in normal form."""
    forms = [_form(operand) for operand in operands]
    flat = {part for form in forms for part in (form.args if form.func == function else [form])}
    return _sorted(map(_dim, flat))


def _sorted(dims: Iterable[Dim]) -> list[sympy.Expr]:
    return sorted(map(_form, dims), key=dim_forms.sort_key)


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
    name, operands = dim_forms.decompose(dim.form)
    return name, list(map(_dim, operands))


def substitute(dim: Dim, values: Mapping[Expr, Dim]) -> Dim:
    if isinstance(dim, int):
        return dim
    if is_symbol(dim):
        return values.get(dim, dim)
    name, operands = decompose(dim)
    return reduce(OPERATIONS[name], (substitute(operand, values) for operand in operands))


def bounds(dim: Dim) -> Interval:
    return interval_of(dim.form) if isinstance(dim, Expr) else (dim, dim)
