"""The scalar operations that elementwise ops apply, and how each is computed on constants."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim

_FLOAT, _NUMBER, _INTEGER, _BITS, _ANY = "f", "fi", "i", "ib", "fib"


@dataclass(frozen=True)
class Kind:
    arity: int
    domain: str
    """The operand types allowed: `f` for floats, `i` for integers and `b` for booleans."""
    on_arrays: Callable[..., Any]
    on_dims: Callable[..., Dim | None] | None = None
    compares: bool = False


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    if dtypes.is_float(a.dtype):
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    return np.fmod(a, b) if dtypes.is_float(a.dtype) or b.all() else None


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    return np.power(a, b) if dtypes.is_float(a.dtype) or (b >= 0).all() else None


def _truncated_quotient(a: Dim, b: Dim) -> Dim | None:
    if dims.less(0, b) != 1:
        return None
    return dims.select(dims.less(a, 0), -(-a // b), a // b)


def _truncated_remainder(a: Dim, b: Dim) -> Dim | None:
    quotient = _truncated_quotient(a, b)
    return None if quotient is None else a - quotient * b


def _logical(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    """Apply `function` only to conditions, for which bitwise and logical operations agree."""

    def on_conditions(a: Dim, b: Dim) -> Dim | None:
        are_conditions = all(low >= 0 and high <= 1 for low, high in map(dims.bounds, (a, b)))
        return function(a, b) if are_conditions else None

    return on_conditions


KINDS: dict[str, Kind] = {
    **{
        name: Kind(1, _FLOAT, getattr(np, name))
        for name in "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc".split()
    },
    **{
        f"a{name}": Kind(1, _FLOAT, getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "erf": Kind(1, _FLOAT, np.vectorize(math.erf, otypes=[float])),
    "round": Kind(1, _FLOAT, np.rint),
    "neg": Kind(1, _NUMBER, np.negative, operator.neg),
    "abs": Kind(1, _NUMBER, np.abs, lambda a: dims.maximum(a, -a)),
    "add": Kind(2, _NUMBER, np.add, operator.add),
    "sub": Kind(2, _NUMBER, np.subtract, operator.sub),
    "mul": Kind(2, _NUMBER, np.multiply, operator.mul),
    "div": Kind(2, _NUMBER, _divide, _truncated_quotient),
    "rem": Kind(2, _NUMBER, _remainder, _truncated_remainder),
    "pow": Kind(2, _NUMBER, _power),
    "atan2": Kind(2, _FLOAT, np.arctan2),
    "min": Kind(2, _ANY, np.minimum, dims.minimum),
    "max": Kind(2, _ANY, np.maximum, dims.maximum),
    "and": Kind(2, _BITS, np.bitwise_and, _logical(dims.minimum)),
    "or": Kind(2, _BITS, np.bitwise_or, _logical(dims.maximum)),
    "xor": Kind(2, _BITS, np.bitwise_xor, _logical(lambda a, b: 1 - dims.equal(a, b))),
    "shl": Kind(2, _INTEGER, np.left_shift),
    "shr": Kind(2, _INTEGER, np.right_shift),
    "eq": Kind(2, _ANY, np.equal, dims.equal, compares=True),
    "ne": Kind(2, _ANY, np.not_equal, lambda a, b: 1 - dims.equal(a, b), compares=True),
    "lt": Kind(2, _ANY, np.less, dims.less, compares=True),
    "le": Kind(2, _ANY, np.less_equal, dims.less_equal, compares=True),
    "fma": Kind(3, _FLOAT, lambda a, b, c: a.astype(np.float64) * b + c),
    "select": Kind(3, _ANY, np.where, dims.select),
}
