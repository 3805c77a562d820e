"""Index arithmetic that stays symbolic until a value is needed.

An `Index` is an `int` or a `Sum`: a constant plus multiples of atoms. Keeping that form lets
passes read strides off an address, and turns a whole calculation into one `affine.apply`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from torch_mlir import ir

from terrace_dialects import bindings, limits
from terrace_passes.builders import values

NEST_DRAFT = "memref.alloca_scope"
"""The op that holds a nest's body until the nest itself can be built."""


class Loop(NamedTuple):
    """The position along one loop of the enclosing `linalg.generic`."""

    position: int


@dataclass(frozen=True)
class Lane:
    """The vector 0, 1, ..., `width` - 1."""

    width: int


@dataclass(frozen=True)
class Quotient:
    dividend: Sum
    divisor: int


@dataclass(frozen=True)
class Remainder:
    dividend: Sum
    divisor: int


Atom: TypeAlias = ir.Value | Loop | Lane | Quotient | Remainder
_DIVISIONS = Quotient, Remainder


class Sum:
    __slots__ = ("constant", "terms")

    def __init__(self, terms: Mapping[Atom, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    def __eq__(self, other: object) -> bool:
        return type(other) is Sum and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __add__(self, other: Index) -> Index:
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return _sum(terms, self.constant + other.constant)

    def __mul__(self, other: Index) -> Index:
        if other == 1:
            return self
        if isinstance(other, int):
            return _sum({atom: n * other for atom, n in self.terms.items()}, self.constant * other)
        return operate("arith.muli", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, divisor: Index) -> Index:
        if not isinstance(divisor, int):
            return operate("arith.floordivsi", self, divisor)
        whole, rest = self._split(divisor)
        if isinstance(rest, int):
            return whole
        if (aligned := rest._without_aligned_lane(divisor)) is not None:
            return whole + aligned // divisor
        if is_varying(rest):
            return whole + operate("arith.floordivsi", rest, divisor)
        return whole + of(Quotient(rest, divisor))

    def __rfloordiv__(self, dividend: int) -> Index:
        return operate("arith.floordivsi", dividend, self)

    def __mod__(self, divisor: Index) -> Index:
        if not isinstance(divisor, int):
            return self - self // divisor * divisor
        rest = self._split(divisor)[1]
        if isinstance(rest, int):
            return rest
        if (aligned := rest._without_aligned_lane(divisor)) is not None:
            return aligned % divisor + (rest - aligned)
        if is_varying(rest):
            return rest - rest // divisor * divisor
        return of(Remainder(rest, divisor))

    def __rmod__(self, dividend: int) -> Index:
        return dividend - dividend // self * self

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest` such that this is `whole * divisor + rest`."""
        multiples = {atom: n // divisor for atom, n in self.terms.items() if n % divisor == 0}
        others = {atom: n for atom, n in self.terms.items() if n % divisor}
        return _sum(multiples, self.constant // divisor), _sum(others, self.constant % divisor)

    def _without_aligned_lane(self, divisor: int) -> Index | None:
        """Lane 0's value, if all lanes are sure to lie between the same multiples of `divisor`."""
        for atom, factor in self.terms.items():
            if isinstance(atom, Lane) and factor == 1 and divisor % atom.width == 0:
                base = self - of(atom)
                if isinstance(base, int):
                    return base if base % atom.width == 0 else None
                aligned = not is_varying(base) and base._split(atom.width)[1] == 0
                return base if aligned else None
        return None


Index: TypeAlias = int | Sum
Point: TypeAlias = list[Index]


def _sum(terms: Mapping[Atom, int], constant: int) -> Index:
    if not all(terms.values()):
        terms = {atom: factor for atom, factor in terms.items() if factor}
    return Sum(terms, constant) if terms else constant


def of(atom: Atom) -> Index:
    """An atom as an index. An `arith.constant` becomes its number."""
    is_scalar = isinstance(atom, ir.Value) and not values.width_of(atom)
    if is_scalar and bindings.producer_name(atom) == "arith.constant":
        return bindings.get_attribute(bindings.producer(atom), "value")
    return Sum({atom: 1})


@cache
def loop(position: int) -> Index:
    return Sum({Loop(position): 1})


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom, those inside quotients and remainders included."""
    for atom in () if isinstance(index, int) else index.terms:
        yield atom
        if isinstance(atom, _DIVISIONS):
            yield from atoms(atom.dividend)


def loops_in(*indices: Index) -> set[int]:
    return {atom.position for index in indices for atom in atoms(index) if isinstance(atom, Loop)}


def factor_of(atom: Atom, index: Index) -> int:
    return 0 if isinstance(index, int) else index.terms.get(atom, 0)


def _atom_varies(atom: Atom) -> bool:
    return isinstance(atom, Lane) or (isinstance(atom, ir.Value) and bool(values.width_of(atom)))


def is_varying(index: Index) -> bool:
    return not isinstance(index, int) and any(map(_atom_varies, index.terms))


def alignment(index: Index) -> int:
    """The largest number that is sure to divide it, or 0 for zero."""
    return abs(index) if isinstance(index, int) else math.gcd(index.constant, *index.terms.values())


def without_lanes(index: Index) -> Index:
    """Lane 0's value, of an index that varies only by the lanes' own numbers."""
    if isinstance(index, int):
        return index
    return _sum({a: n for a, n in index.terms.items() if not isinstance(a, Lane)}, index.constant)


def at(index: Index, point: Sequence[Index]) -> Index:
    """`index` with each loop's position taken from `point`."""
    if isinstance(index, int):
        return index
    total: Index = index.constant
    for atom, factor in index.terms.items():
        if isinstance(atom, Loop):
            total += point[atom.position] * factor
        elif isinstance(atom, Quotient):
            total += at(atom.dividend, point) // atom.divisor * factor
        elif isinstance(atom, Remainder):
            total += at(atom.dividend, point) % atom.divisor * factor
        else:
            total += Sum({atom: factor})
    return total


def to_affine(index: Index, leaf: Callable[[Atom], ir.AffineExpr]) -> ir.AffineExpr:
    total = ir.AffineConstantExpr.get(0)
    if isinstance(index, int):
        return total + limits.int64(index)
    for atom, factor in index.terms.items():
        match atom:
            case Quotient(dividend, divisor):
                term = ir.AffineExpr.get_floor_div(to_affine(dividend, leaf), limits.int64(divisor))
            case Remainder(dividend, divisor):
                term = to_affine(dividend, leaf) % limits.int64(divisor)
            case _:
                term = leaf(atom)
        total = total + term * limits.int64(factor)
    return total + limits.int64(index.constant)


def from_affine(expression: ir.AffineExpr, operands: Sequence[Index]) -> Index:
    """Evaluate an expression of dimensions."""
    expression = expression.maybe_downcast()
    if isinstance(expression, ir.AffineDimExpr):
        return operands[expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return expression.value
    left, right = from_affine(expression.lhs, operands), from_affine(expression.rhs, operands)
    if isinstance(expression, ir.AffineAddExpr):
        return left + right
    if isinstance(expression, ir.AffineMulExpr):
        return left * right
    if isinstance(expression, ir.AffineModExpr):
        return left % right
    assert isinstance(expression, ir.AffineFloorDivExpr), expression
    return left // right


def affine_map(
    indices: Sequence[Index], symbols: bool = False
) -> tuple[ir.AffineMap, list[ir.Value]]:
    """A map with one result for each index, and the operands to apply it to."""
    leaves: dict[Atom, int] = {}
    variable = ir.AffineSymbolExpr if symbols else ir.AffineDimExpr
    results = [
        to_affine(index, lambda atom: variable.get(leaves.setdefault(atom, len(leaves))))
        for index in indices
    ]
    counts = (0, len(leaves)) if symbols else (len(leaves), 0)
    return ir.AffineMap.get(*counts, results), [_atom_value(atom) for atom in leaves]


def _nest_body() -> ir.Block:
    """`linalg.index` must stand in the nest's own block, outside any branch."""
    block = ir.InsertionPoint.current.block
    while bindings.op_name(block.owner) not in ("linalg.generic", NEST_DRAFT):
        block = block.owner.operation.block
    return block


def _atom_value(atom: Atom) -> ir.Value:
    index = ir.IndexType.get()
    if isinstance(atom, Loop):
        with ir.InsertionPoint.at_block_begin(_nest_body()):
            return bindings.create("linalg.index", [], [index], dim=atom.position).result
    if isinstance(atom, Lane):
        return bindings.create("vector.step", [], [ir.VectorType.get([atom.width], index)]).result
    return atom


def _affine_op(name: str, indices: Sequence[Index]) -> ir.Value:
    mapping, operands = affine_map(indices)
    attribute = ir.AffineMapAttr.get(mapping)
    return bindings.create(name, operands, [ir.IndexType.get()], map=attribute).result


def value(index: Index) -> ir.Value:
    """Emit the calculation here. The result is a vector if the index differs between lanes."""
    if isinstance(index, int):
        return values.constant(index, ir.IndexType.get())
    (first, factor), *others = index.terms.items()
    is_one_atom = not others and (factor, index.constant) == (1, 0)
    if is_one_atom and not isinstance(first, Quotient | Remainder):
        return _atom_value(first)
    varying = {atom: n for atom, n in index.terms.items() if _atom_varies(atom)}
    if not varying:
        return _affine_op("affine.apply", [index])
    total = value(index - Sum(varying))
    for atom, factor in varying.items():
        term = values.apply("arith.muli", [_atom_value(atom), value(factor)])
        total = values.apply("arith.addi", [total, term])
    return total


def behind(value: ir.Value) -> Index:
    """Undo `value`, to see the terms again."""
    if bindings.producer_name(value) != "affine.apply":
        return of(value)
    op = value.owner
    return from_affine(op.attributes["map"].value.results[0], list(map(of, op.operands)))


def computed(index: Index) -> Index:
    """Emit the calculation here, once, for later uses to share."""
    return index if isinstance(index, int) else of(value(index))


def operate(name: str, *operands: Index) -> Index:
    return of(values.apply(name, [value(operand) for operand in operands]))


def minimum(left: Index, right: Index) -> Index:
    if isinstance(difference := left - right, int):
        return left if difference <= 0 else right
    return operate("arith.minsi", left, right)


def maximum(left: Index, right: Index) -> Index:
    if isinstance(difference := left - right, int):
        return left if difference >= 0 else right
    return operate("arith.maxsi", left, right)


def compare(predicate: str, left: Index, right: Index) -> ir.Value:
    return values.compare(predicate, value(left), value(right))


def select(condition: ir.Value, if_true: Index, if_false: Index) -> Index:
    return of(values.select(condition, value(if_true), value(if_false)))


def ceildiv(dividend: Index, divisor: Index) -> Index:
    return (dividend + divisor - 1) // divisor


def product(factors: Sequence[Index]) -> Index:
    total: Index = 1
    for factor in factors:
        total *= factor
    return total


def _divide(dividend: Index, divisor: Index) -> Index:
    """Unsigned division spares the sign corrections of `affine`'s."""
    return operate("arith.divui", dividend, divisor)


def unravel(
    flat: Index, extents: Sequence[Index], divide: Callable[[Index, Index], Index] = _divide
) -> Point:
    """The coordinates of a row-major position, which must be within the extents."""
    coordinates: list[Index] = [0] * len(extents)
    moving = [axis for axis, extent in enumerate(extents) if extent != 1]
    for axis in reversed(moving[1:]):
        outer = divide(flat, extents[axis])
        coordinates[axis], flat = flat - outer * extents[axis], outer
    if moving:
        coordinates[moving[0]] = flat
    return coordinates


def placed(point: Sequence[Index], loops: Sequence[int], positions: Sequence[Index]) -> Point:
    """`point`, with other positions along some of its loops."""
    given = dict(zip(loops, positions, strict=True))
    return [given.get(loop, position) for loop, position in enumerate(point)]
