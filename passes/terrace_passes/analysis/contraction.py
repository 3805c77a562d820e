"""A reduction seen as a matrix product, whatever was fused into its two factors."""

from dataclasses import dataclass
from functools import cached_property

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.builders import index
from terrace_passes.builders.index import Index, Quotient
from terrace_passes.builders.nest import LOADS, Nest, Read, bare_loop


@dataclass(frozen=True)
class Factor:
    """A value of a nest's body, and the part of the body that computes it."""

    nest: Nest
    value: ir.Value

    @cached_property
    def _slice(self) -> tuple[list[ir.OpView], set[ir.Value]]:
        found, needed = [], {self.value}
        for op in reversed(list(self.nest.body.operations)):
            if needed.intersection(op.results):
                found.append(op)
                needed.update(bindings.captured_values([op]))
        return found[::-1], needed

    @property
    def ops(self) -> list[ir.OpView]:
        return self._slice[0]

    @property
    def reads(self) -> dict[ir.Value, Read]:
        """By the body's argument that stands for each."""
        pairs = zip(self.nest.body.arguments, self.nest.reads, strict=False)
        return {argument: read for argument, read in pairs if argument in self._slice[1]}

    @cached_property
    def positions(self) -> list[Index]:
        """Every expression of the loops that the value depends on."""
        found = [position for read in self.reads.values() for position in read.position]
        for op in self.ops:
            if bindings.op_name(op) == "linalg.index":
                for user in bindings.users(op.result):
                    is_affine = bindings.op_name(user) == "affine.apply"
                    position = self.nest.position_of(user.result) if is_affine else None
                    loop = index.loop(bindings.get_attribute(op, "dim"))
                    found.append(loop if position is None else position)
        return found

    @property
    def loops(self) -> set[int]:
        return index.loops_in(*self.positions)

    @property
    def runs_along_the_sum(self) -> bool:
        """Whether its neighbours in memory are neighbours in the sum, and not in the result."""
        nested = (x for op in self.ops for x in [op, *bindings.walk(op)])
        loads = (self.nest.loaded_position(x) for x in nested if bindings.op_name(x) in LOADS)
        reads = [*self.reads.values(), *filter(None, loads)]
        innermost = index.loops_in(*(i for read in reads for i in read.moving_position[-1:]))
        return any(loop >= self.nest.rank for loop in innermost)

    def narrowed(self) -> tuple[str, "Factor"] | None:
        """The half-precision type and value that this one is only a widening of."""
        for kind, widening in _WIDENINGS.items():
            value = self.value
            for name in widening:
                if bindings.producer_name(value) != name:
                    break
                value = value.owner.operands[0]
            else:
                if value.type.width == 16 and self.value.type.width == 32:
                    return kind, Factor(self.nest, value)
        return None


_WIDENINGS = {"f16": ["arith.extf"], "bf16": ["arith.bitcast", "arith.shli", "arith.extui"]}
"""The ops of `Scalar.load`, from last to first."""


@dataclass(frozen=True)
class Product:
    """`left` does not change along the result's last loop, or only from group to group."""

    nest: Nest
    left: Factor
    right: Factor

    @staticmethod
    def of(nest: Nest) -> "Product | None":
        if not nest.is_reduction or nest.rank == 0 or nest.loop_count == nest.rank:
            return None
        (user,) = bindings.users(list(nest.body.arguments)[-1])
        has_checks = any(isinstance(op, ops.CheckOp) for op in nest.body_ops)
        if bindings.op_name(user) != "math.fma" or has_checks:
            return None
        return Product(nest, Factor(nest, user.operands[0]), Factor(nest, user.operands[1]))

    @property
    def row_loops(self) -> list[int]:
        """The loops of the result along which `right` does not change."""
        return sorted(set(range(self.nest.rank - 1)) - self.right.loops)

    @property
    def group(self) -> int | None:
        """How many neighbouring columns share `left`, or None if all do."""
        column, sizes = self.nest.rank - 1, set()
        for position in self.left.positions:
            for atom in () if isinstance(position, int) else position.terms:
                if isinstance(atom, Quotient) and bare_loop(atom.dividend) == column:
                    sizes.add(atom.divisor)
                elif column in index.loops_in(index.Sum({atom: 1})):
                    sizes.add(1)
        return None if not sizes else sizes.pop() if len(sizes) == 1 else 1
