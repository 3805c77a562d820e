"""Reductions along memory, alone or in a chain such as a softmax or a norm.

Neighbouring threads share a row, which is all that goes into one point of a reduction. Each gets
the row's totals. A row that fits their registers is read once. A longer one, or one of symbolic
length, is read again by each step, mostly from the cache.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.attributes import Attribute
from terrace_passes.analysis.extents import extents_of
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, totals, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import NEST, Nest
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block, shuffle_xor
from terrace_passes.gpu.memory import load_run, store_run
from terrace_passes.gpu.steps.row_chains import frames_of, row_shape
from terrace_passes.gpu.steps.vectors import (
    THREADS,
    coalesced,
    moving,
    power_above,
    streamed_bytes,
    width_for,
)
from terrace_passes.gpu.target import WARP, GpuTarget
from terrace_passes.gpu.thread import Buffers, Thread, buffers_of, coalesced_extents

_MOST_THREADS = 512
_VECTORS_PER_THREAD = 4
_MOST_IN_REGISTERS = 8
"""Vectors of a row, for each thread."""


@dataclass(frozen=True)
class RowSchedule:
    width: int
    sharers: int
    """The threads of one row."""
    in_registers: bool


ROWS = Attribute("rows", RowSchedule, NEST)


def schedule_rows(steps: Sequence[Step], target: GpuTarget) -> RowSchedule:
    shape = row_shape(steps)
    walkers = [(step, x.along) for step, x in zip(steps, frames_of(steps), strict=True) if x.along]
    extents_in = coalesced if len(steps) == 1 else extents_of
    rows = math.prod(next(x for x in steps if x.reduction).typical_extents[: len(shape)])
    lengths = [[extents_in(step)[axis] for axis in axes] for step, axes in walkers]
    local = {step.last.op.result for step in steps[:-1]}
    size = max(streamed_bytes(step, axes[-1], local) for step, axes in walkers)
    width = min(width_for(own[-1], size, rows == 1 and len(moving(own)) == 1) for own in lengths)
    vectors = max(-(-math.prod(extent.size for extent in own) // width) for own in lengths)
    # Few rows take more threads each, since there is nothing else for those to do.
    spare = target.multiprocessors * _MOST_THREADS // rows
    wanted = max(-(-vectors // _VECTORS_PER_THREAD), min(vectors, max(WARP, spare // 2)))
    are_fixed = all(extent.is_fixed for own in lengths for extent in own)
    sharers = min(power_above(wanted if are_fixed else max(wanted, WARP)), _MOST_THREADS)
    return RowSchedule(width, sharers, are_fixed and vectors <= sharers * _MOST_IN_REGISTERS)


def rows_parallelism(step: Step, schedule: RowSchedule) -> tuple[int, int]:
    """Its typical blocks, and the steps that each thread takes along the sum."""
    sizes, rank = step.typical_extents, step.first.rank
    blocks = -(-math.prod(sizes[:rank]) * schedule.sharers // max(schedule.sharers, THREADS))
    return blocks, math.prod(sizes[rank:]) // (schedule.sharers * schedule.width)


class _RowThread(Thread):
    """What earlier steps give is never stored. A map's element is computed where it is read."""

    def __init__(self, buffers: Buffers, width: int) -> None:
        super().__init__(buffers, width)
        self.maps: dict[ir.Value, Nest] = {}
        self.row_values: dict[ir.Value, ir.Value] = {}

    def fetch(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        if source in self.maps:
            return self.elements(self.maps[source], position)()
        return (
            self.row_values[source]
            if source in self.row_values
            else super().fetch(source, position)
        )


@dataclass(frozen=True)
class _Slot:
    """A thread's vector of a row. One beyond the row's end repeats the last."""

    position: Point
    mask: ir.Value | None
    exists: ir.Value | None


class Rows:
    def __init__(self, steps: Sequence[Step], schedule: RowSchedule) -> None:
        self._steps, self._schedule, self._shape = steps, schedule, row_shape(steps)
        self.threads = max(schedule.sharers, THREADS)
        self._thread = _RowThread(buffers_of(steps), schedule.width)
        self._extents = [
            coalesced_extents(step, self._thread.buffers)
            if len(steps) == 1
            else step.first.extents()
            for step in steps
        ]
        first = next(own for step, own in zip(steps, self._extents, strict=True) if step.reduction)
        self._row_extents = first[: len(self._shape)]
        self._slots: dict[tuple[Index, ...], list[_Slot]] = {}

    def blocks(self) -> Index:
        return index.ceildiv(
            index.product(self._row_extents), self.threads // self._schedule.sharers
        )

    def emit(self, block: Block) -> None:
        """Every thread must reach each shuffle and barrier, so spare ones repeat the last row."""
        sharers, thread, count = (
            self._schedule.sharers,
            self._thread,
            index.product(self._row_extents),
        )
        at_once, self._member = self.threads // sharers, block.thread % sharers
        number, exists = block.number * at_once + block.thread // sharers, None
        if count % at_once != 0:
            number, exists = index.minimum(number, count - 1), narrow.below(number, count, True)
        row = narrow.unravel(number, self._row_extents)
        for step, extents, frame in zip(
            self._steps, self._extents, frames_of(self._steps), strict=True
        ):
            axes, destination = frame.along, step.last.destination
            lengths = tuple(extents[axis] for axis in axes)
            if step.reduction or not axes:
                total = self._reduce(step, row, lengths, block) if step.reduction else None
                (thread.row_values[destination],) = thread.results(step, [row], [total])
                if destination in thread.buffers:
                    is_first = values.all_of(index.compare("eq", self._member, 0), exists)
                    when(
                        is_first,
                        partial(thread.store, thread.row_values[destination], destination, row),
                    )
                continue
            if destination in thread.buffers:
                self._store_row(step, partial(frame.point, row), lengths, exists)
            thread.maps[destination] = step.first

    def _along_row(
        self, lengths: tuple[Index, ...], state: State, body: Callable[[_Slot, State], State]
    ) -> State:
        thread, sharers = self._thread, self._schedule.sharers
        counts = [*lengths[:-1], index.ceildiv(lengths[-1], thread.width)]
        count = index.product(counts)

        def slot(number: Index, exists: ir.Value | None = None) -> _Slot:
            *outer, last = narrow.unravel(number, counts)
            mask = thread.lanes_below(last * thread.width, lengths[-1])
            return _Slot([*outer, last * thread.width + thread.lane], mask, exists)

        if not (self._schedule.in_registers and isinstance(count, int)):
            return control.for_range(
                self._member, count, state, lambda i, s: body(slot(i), s), sharers
            )
        if lengths not in self._slots:  # The same positions in each step find the same loads.
            numbers = [self._member + first for first in range(0, count, sharers)]
            self._slots[lengths] = [slot(number) for number in numbers[: count // sharers]]
            for last in numbers[count // sharers :]:
                exists = narrow.below(last, count, is_small=True)
                self._slots[lengths].append(slot(index.minimum(last, count - 1), exists))
        for own in self._slots[lengths]:
            state = body(own, state)
        return state

    def _reduce(self, step: Step, row: Point, lengths: tuple[Index, ...], block: Block) -> ir.Value:
        assert step.fill
        thread, sharers = self._thread, self._schedule.sharers
        combine = partial(totals.combine, totals.kind_of(step.first))

        def take_in(slot: _Slot, state: State) -> State:
            with thread.only(slot.mask):
                updated = thread.take_in(step.first, row + slot.position, state[0])
            counts = values.all_of(slot.mask, slot.exists)
            return [updated if counts is None else values.select(counts, updated, state[0])]

        start = values.from_lanes([step.fill.operands[0]] * thread.width)
        (lanes,) = self._along_row(lengths, [start], take_in)
        total = reduce(combine, values.lanes_of(lanes, thread.width))
        for bit in range(min(sharers, WARP).bit_length() - 1):
            total = combine(total, shuffle_xor(total, 1 << bit))
        if sharers <= WARP:
            return total
        parts, warps = block.shared([self.threads // WARP], total.type), sharers // WARP
        is_first = index.compare("eq", block.thread % WARP, 0)
        when(is_first, lambda: store_run([total], parts, [block.thread // WARP]))
        gpu.barrier()
        return reduce(combine, load_run(parts, [block.thread // sharers * warps], warps))

    def _store_row(
        self,
        step: Step,
        point_at: Callable[[Point], Point],
        lengths: tuple[Index, ...],
        exists: ir.Value | None,
    ) -> None:
        thread = self._thread

        def store(slot: _Slot, _: State) -> State:
            point = point_at(slot.position)
            with thread.only(slot.mask):
                (result,) = thread.results(step, [point], [None])
                is_own = values.all_of(exists, slot.exists)
                when(is_own, lambda: thread.store(result, step.last.destination, point))
            return []

        self._along_row(lengths, [], store)
