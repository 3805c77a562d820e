"""Symbolic dimensions as `index` values, each computed once and as early as it can be."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from torch_mlir import ir

from terrace_dialects import limits, ops, program
from terrace_dialects.dtypes import F64
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims, wrapping
from terrace_dialects.shapes.dims import Dim, Expr
from terrace_passes.builders import index
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import TYPICAL
from terrace_passes.builders.scalar import Scalar


@dataclass(frozen=True)
class _Stage:
    """The place just after some symbols become known. It is marked by a temporary op."""

    marker: ir.OpView
    order: int
    dims: list[Expr] = field(default_factory=list)


class Sizes:
    """Sizes that depend only on the inputs are computed on entry, where the arena needs them."""

    def __init__(self, typical: dict[Expr, int]) -> None:
        self._typical = typical
        self._values: dict[Expr, Index] = {}
        self._stage_of: dict[Expr, _Stage] = {}
        self._stages: list[_Stage] = []

    def typical(self, dim: Dim) -> int:
        return program.typical_size(dim, self._typical)

    def is_bound(self, symbol: Dim) -> bool:
        return symbol in self._stage_of

    def bind(self, symbols: dict[Expr, Index]) -> None:
        """Define symbols at the insertion point."""
        if symbols:
            self._stages.append(_Stage(index.value(0).owner, len(self._stages)))
        for symbol, value in symbols.items():
            self._stage_of[symbol] = self._stages[-1]
            self._remember(symbol, value)

    def __call__(self, dim: Dim) -> Index:
        if isinstance(dim, int):
            return dim
        if dim not in self._values:
            with ir.InsertionPoint(self._stage([dim]).marker):
                self._remember(dim, index.computed(self._compute(dim)))
                if _is_polynomial(dim) and _may_overflow(dim):
                    self._check_for_overflow(dim)
        return self._values[dim]

    def _compute(self, dim: Expr) -> Index:
        if _is_polynomial(dim):
            return self._polynomial(dim, self)
        name, operands = dims.decompose(dim)
        return reduce(_OPERATIONS[name], map(self, operands))

    def _polynomial(self, dim: Dim, leaf: Callable[[Dim], Any]) -> Any:
        if not isinstance(dim, Expr) or not _is_polynomial(dim):
            return leaf(dim)
        name, operands = dims.decompose(dim)
        return reduce(getattr(operator, name), (self._polynomial(x, leaf) for x in operands))

    def _check_for_overflow(self, dim: Expr) -> None:
        """A size that wrapped around could pass for small.

        Terms may wrap and cancel, so only the total is compared with its value in floats.
        """

        def as_float(part: Dim) -> Scalar:
            return Scalar.from_index(self(part)).cast(F64)

        is_exact = (self._polynomial(dim, as_float) - as_float(dim)).op("math.absf") < 2.0**62
        ops.CheckOp.create(condition=is_exact.value, values=[], message="a size overflows")

    def require(self, condition: Dim, message: str, shown: tuple[Dim, ...]) -> None:
        """Check as soon as the sizes are known, before any is used, unless a branch intervenes."""
        place = ir.InsertionPoint.current
        if any(isinstance(dim, Expr) for dim in (condition, *shown)):
            marker = self._stage([condition, *shown]).marker
            place = ir.InsertionPoint(marker) if marker.operation.block == place.block else place
        with place:
            holds = index.compare("ne", self(condition), 0)
            values = [index.value(self(dim)) for dim in shown]
            ops.CheckOp.create(condition=holds, values=values, message=message)

    def on_entry(self) -> ir.InsertionPoint:
        """Where to put what must precede every check on sizes. Valid once the inputs are bound."""
        return (
            ir.InsertionPoint(self._stages[0].marker) if self._stages else ir.InsertionPoint.current
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The symbols that are bound inside a block are forgotten at its end."""
        outer = len(self._stages)
        yield
        while len(self._stages) > outer:
            stage = self._stages.pop()
            stage.marker.erase()
            for dim in stage.dims:
                del self._values[dim]
                self._stage_of.pop(dim, None)

    def _stage(self, used: list[Dim]) -> _Stage:
        symbols = set().union(*map(dims.symbols_in, used))
        for symbol in sorted(symbols, key=str):
            if not self.is_bound(symbol):
                raise IllFormed(f"the symbol {symbol} is used, but is not the size of any tensor")
        return max((self._stage_of[symbol] for symbol in symbols), key=lambda stage: stage.order)

    def _remember(self, dim: Expr, value: Index) -> None:
        self._values[dim] = value
        self._stage([dim]).dims.append(dim)
        if not isinstance(value, int):
            TYPICAL.set(index.value(value).owner, self.typical(dim))


def _is_polynomial(dim: Expr) -> bool:
    return not dims.is_symbol(dim) and dims.decompose(dim)[0] in ("add", "mul")


def _may_overflow(dim: Expr) -> bool:
    """Integers from data can be anything. An input's size is at most that of the memory."""
    is_from_data = any(map(dims.is_data_symbol, dims.symbols_in(dim)))
    return is_from_data or wrapping.magnitude(dim, limits.ELEMENTS) >= 2**63


def _floordiv(dividend: Index, divisor: Index) -> Index:
    if not isinstance(divisor, int):
        # This may run before the check, or outside the branch, that rules a zero out.
        divisor = index.select(index.compare("eq", divisor, 0), 1, divisor)
    return dividend // divisor


_OPERATIONS = {
    "floordiv": _floordiv,
    "min": index.minimum,
    "max": index.maximum,
    "less": lambda a, b: index.select(index.compare("slt", a, b), 1, 0),
    "equal": lambda a, b: index.select(index.compare("eq", a, b), 1, 0),
    "broadcast": lambda a, b: index.select(index.compare("eq", a, 1), b, a),
}
