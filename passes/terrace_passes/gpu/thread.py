"""One GPU thread, which runs a nest's body on a few neighbouring points as one short vector."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.attributes import Flag
from terrace_passes.analysis.coalescing import coalesce
from terrace_passes.analysis.contraction import Access, Contraction, Factor
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.index import Index, Lane, Point
from terrace_passes.builders.nest import NEST, Nest, Read
from terrace_passes.gpu.memory import GlobalBuffer, across
from terrace_passes.vectorize.lanes import Lanes, negate

Buffers = dict[ir.Value, GlobalBuffer]


FOLLOWS = Flag("follows", NEST)
"""On a map of another result of its kernel, which a thread computes as it stores that."""


def can_follow(step: Step, leader: Step) -> bool:
    """A read in place has the same shape, since that of a symbolic slice would be a load."""
    nest = step.first
    is_pointwise = all(bindings.op_name(op) != "linalg.index" for op in nest.body_ops)
    reads = [(x.source, nest.reads_in_place(x)) for x in nest.reads]
    is_alone = reads == [(leader.last.op.result, True)] and not nest.loads
    return is_alone and is_pointwise and not step.reduction


def leading_steps(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if not FOLLOWS.is_on(step.first.op)]


def _followers(destination: ir.Value) -> list[Nest]:
    users = map(Nest, filter(FOLLOWS.is_on, bindings.users(destination)))
    return [nest for nest in users if nest.destination != destination]


def buffers_of(steps: Sequence[Step]) -> Buffers:
    """All that a kernel has in global memory."""
    used = [x for step in steps for x in step.buffers]
    used += [nest.destination for nest in _followers(steps[-1].last.destination)]
    stored = (x for x in dict.fromkeys(used) if bindings.producer_name(x) != "memref.alloc")
    return {x: GlobalBuffer(x) for x in stored}


def coalesced_extents(step: Step, buffers: Buffers) -> list[Index]:
    strides = {source: buffer.strides for source, buffer in buffers.items()}
    return coalesce(step, strides, [index.computed(n) for n in step.first.extents()])


class Thread(Lanes):
    def __init__(self, buffers: Buffers, width: int) -> None:
        super().__init__(width)
        self.buffers = buffers
        self.lane: Index = index.of(Lane(width)) if width > 1 else 0
        self.given: dict[Read, ir.Value] = {}
        """Elements that are already in registers."""
        self._padded: dict[tuple[Access, ir.Block, Any], ir.Value] = {}

    def lanes_below(self, first: Index, extent: Index) -> ir.Value | None:
        """The mask of a vector that starts within `extent`, if it may not end there."""
        is_whole = extent % self.width == 0
        return None if is_whole else index.compare("slt", first + self.lane, extent)

    def only(self, mask: ir.Value | None) -> AbstractContextManager[None]:
        return nullcontext() if mask is None else self.masked(mask)

    def fetch(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        if (known := self.given.get(Read(source, tuple(position)))) is not None:
            return known
        buffer = self.buffers[source]
        return buffer.load(buffer.address(position), self.width, self.mask)

    def store(self, value: ir.Value, destination: ir.Value, position: Sequence[Index]) -> None:
        buffer = self.buffers[destination]
        buffer.store(value, buffer.address(position), self.width, self.mask)
        for nest in _followers(destination):
            self.in_registers[destination] = value
            self.store(self.elements(nest, position)(), nest.destination, position)
            del self.in_registers[destination]

    def take_in(self, nest: Nest, point: Point, total: ir.Value) -> ir.Value:
        if (contraction := Contraction.of(nest)) is None:
            return self.elements(nest, point)(total)
        factors = [self._factor(side, point) for side in (contraction.left, contraction.right)]
        return self.accumulate(contraction.op, [*factors, total])

    def _factor(self, factor: Factor, point: Point) -> ir.Value:
        """Neighbouring windows share an element, even though each tests its padding apart."""
        if factor.access is None:
            return self.evaluate(factor, point)
        key = factor.access.at(point), control.current_block(), self.mask
        if key not in self._padded:
            self._padded[key] = self.evaluate(factor, point)
        return self._padded[key]

    def check(self, condition: ir.Value, shown: list[ir.Value], message: str) -> None:
        """The first lane that fails reports. Choosing it by number would need local memory."""
        failing = values.all_of(negate(condition), self.mask)
        flags = values.lanes_of(failing, self.width)

        def of_first_failure(value: ir.Value) -> ir.Value:
            pairs = zip(flags[::-1], values.lanes_of(value, self.width)[::-1], strict=True)
            chosen = next(pairs)[1]
            for has_failed, own in pairs:
                chosen = values.select(has_failed, own, chosen)
            return chosen

        holds = negate(across("arith.ori", failing))
        super().check(
            holds, [of_first_failure(x) if values.width_of(x) else x for x in shown], message
        )
