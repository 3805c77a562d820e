"""A kernel is a chain of steps. A step is a reduction, a map, or a reduction and its epilogue."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.attributes import Attribute
from terrace_passes.builders import index
from terrace_passes.builders.index import Quotient, Remainder
from terrace_passes.builders.nest import NEST, Nest, is_nest

TYPICAL_EXTENTS = Attribute("typical_extents", list[int], NEST)
"""From `fuse` to `tile`, on a nest whose extents are not all fixed: those to schedule for."""


@dataclass(frozen=True)
class Step:
    nests: list[Nest]

    @property
    def first(self) -> Nest:
        """The nest that has every loop, and carries the schedule."""
        return self.nests[0]

    @property
    def last(self) -> Nest:
        return self.nests[-1]

    @property
    def reduction(self) -> Nest | None:
        return self.first if self.first.is_reduction else None

    @property
    def epilogue(self) -> Nest | None:
        return None if self.last.is_reduction else self.last

    @property
    def fill(self) -> ir.OpView | None:
        """What gives the reduction its starting value."""
        if not self.reduction:
            return None
        totals = self.first.destination
        writers = [totals.owner] if self.first.op.results else bindings.users(totals)
        return next(op for op in writers if bindings.op_name(op) == "linalg.fill")

    @property
    def ops(self) -> list[ir.OpView]:
        return [*([self.fill] if self.fill else []), *(nest.op for nest in self.nests)]

    @property
    def buffers(self) -> list[ir.Value]:
        """All that it reads and writes, except totals that pass to an epilogue in registers."""
        sources = [read.source for nest in self.nests for read in nest.data_reads]
        sources += [load.operands[0] for nest in self.nests for load in nest.loads]
        totals = {nest.destination for nest in self.nests[:-1]}
        return [x for x in dict.fromkeys([*sources, self.last.destination]) if x not in totals]

    @cached_property
    def typical_extents(self) -> list[int]:
        extents = TYPICAL_EXTENTS.get(self.first.op) or self.first.static_extents()
        return [max(extent, 1) for extent in extents]

    @cached_property
    def granules(self) -> list[int]:
        """Along each loop, tiles must start at multiples of this, since a map divides by it."""
        found = [1] * self.first.loop_count
        for position in (i for nest in self.nests for read in nest.reads for i in read.position):
            for atom in index.atoms(position):
                if isinstance(atom, Quotient | Remainder):
                    (loop,) = index.loops_in(atom.dividend)
                    found[loop] = math.lcm(found[loop], atom.divisor)
        return found


def forget_typical_extents(steps: list[Step]) -> None:
    for step in steps:
        TYPICAL_EXTENTS.drop(step.first.op)


def epilogue_source(nest: Nest, candidates: Container[ir.Value]) -> ir.Value | None:
    """The last of `candidates` that `nest` reads, point for point and in no other way."""
    if nest.is_reduction:
        return None
    loaded = {load.operands[0] for load in nest.loads}
    for read in reversed(nest.reads):
        same = [other for other in nest.reads if other.source == read.source]
        is_in_place = read.source not in loaded and all(map(nest.reads_in_place, same))
        if read.source in candidates and is_in_place:
            return read.source
    return None


def _is_reduction_only_for(user: ir.OpView, value: ir.Value) -> bool:
    op = bindings.producer(value)
    if op is None or not is_nest(op) or op.operation.block != user.operation.block:
        return False
    return Nest(op).is_reduction and set(bindings.users(value)) == {user}


def steps_in(block: ir.Block) -> list[Step]:
    """Of nests on tensors that are not yet tiled, in the order of their last ops."""
    steps, claimed = [], set[ir.OpView]()
    for op in reversed(list(block.operations)):
        if is_nest(op) and op not in claimed:
            nest = Nest(op)
            fusable = {source for source in nest.inputs if _is_reduction_only_for(op, source)}
            source = epilogue_source(nest, fusable)
            steps.append(Step([Nest(source.owner), nest] if source else [nest]))
            claimed.add(steps[-1].first.op)
    return steps[::-1]


def scheduled_steps(block: ir.Block, has_schedule: Callable[[ir.OpView], bool]) -> list[Step]:
    """After `tile`, a nest with no schedule is the epilogue of the one before it."""
    steps: list[Step] = []
    for op in filter(is_nest, block.operations):
        if has_schedule(op):
            steps.append(Step([Nest(op)]))
        elif steps:
            steps[-1].nests.append(Nest(op))
    return steps
