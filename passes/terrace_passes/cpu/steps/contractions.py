"""Contractions whose right factor is in panels: a tile of totals never leaves its registers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from terrace_dialects import bindings
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import control, index, shaped
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.builders.nest import Read
from terrace_passes.cpu import costs
from terrace_passes.cpu.multipliers import MULTIPLIERS
from terrace_passes.cpu.schedule import Schedule, best_rows, most_rows, schedule_contraction
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.row_blocks import RowBlocks
from terrace_passes.cpu.steps.task import CACHE_LINE, Task
from terrace_passes.cpu.target import CpuInstruction

_SCATTERED_ROW_CYCLES = 24
"""To start and finish a row of a register tile, where rows do not follow each other in memory."""
_WAITING = 1 / 12
"""The share of a round trip that a panel costs. It only comes in, and is fetched ahead."""
_PANEL_CYCLES = 1.5
"""To bring one row of a panel into the first cache."""
_LARGE_MATRIX = 2**14


class PanelProduct(Map):
    @cached_property
    def _contraction(self) -> Contraction:
        contraction = Contraction.of(self.step.first)
        assert contraction
        return contraction

    @cached_property
    def _panel(self) -> Read:
        assert self._contraction.panel
        return self._contraction.panel

    @cached_property
    def _row_loops(self) -> list[int]:
        return self._contraction.loops("m")

    @cached_property
    def _instruction(self) -> CpuInstruction:
        """A layout that no instruction of this target takes is still summed, a term at a time."""
        op, wanted = self._contraction.op, self._contraction.left.dtype
        rows = self.target.dot_products(op.right_type, op.bound)
        fitting = (row for row in rows if (row.factors, row.terms) == (wanted, op.terms))
        return next(fitting, self.target.instruction_for(self._contraction.total_type))

    @cached_property
    def _loop_count(self) -> int:
        """Without the last loop, if the instruction takes that in at once."""
        return self.step.first.loop_count - (self._instruction.terms > 1)

    @cached_property
    def may_have_one_row(self) -> bool:
        """Whether a call may make it a product of a vector and a large matrix of weights."""
        extents, panels = self.step.first.static_extents(), self._panel.source.type
        is_free = {extents[loop] for loop in self._row_loops} <= {1, bindings.DYNAMIC}
        return is_free and panels.has_static_shape and math.prod(panels.shape) >= _LARGE_MATRIX

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        nest, typical, width = (
            self.step.first,
            self.step.typical_extents,
            self._contraction.op.panel,
        )
        points, depth = (
            math.prod(sizes[: nest.rank]),
            math.prod(sizes[nest.rank : self._loop_count]),
        )
        rows = math.prod(sizes[loop] for loop in self._row_loops)
        panels = points // rows // sizes[nest.rank - 1] * -(-sizes[nest.rank - 1] // width)
        whole = math.prod(typical) // math.prod(typical[loop] for loop in self._row_loops)
        size = shaped.element_bytes(self._panel.source.type)
        row_bytes = size * width * self._instruction.terms
        waiting = _WAITING / self.target.clocks_per_cycle
        fetching = costs.round_trip_cycles(row_bytes, size * whole, self.target) * waiting
        blocks = min(costs.rows_cycles(rows, count, self.target) for count in (4, 5, 6))
        moving = [loop for loop in self._row_loops if sizes[loop] > 1]
        is_one_run = all(sizes[loop] == typical[loop] for loop in moving[1:])
        finding = costs.ROW_CYCLES if is_one_run else _SCATTERED_ROW_CYCLES
        return panels * (depth * (blocks + fetching + _PANEL_CYCLES) + finding * rows)

    def schedule(self) -> Schedule:
        extents, rank, width = (
            extents_of(self.step)[: self._loop_count],
            self.step.first.rank,
            self._contraction.op.panel,
        )
        return schedule_contraction(
            extents[:rank], extents[rank:], self._row_loops, width, self._element_bytes, self.target
        )

    def schedule_for_box(self, sizes: Sequence[int]) -> Schedule:
        schedule = super().schedule_for_box(sizes)
        count = math.prod(sizes[loop] for loop in self._row_loops)
        return replace(schedule, rows=best_rows(count, schedule.width, 4, self.target))

    def variations(self, schedule: Schedule) -> Iterator[Schedule]:
        most = most_rows(schedule.width, 4, self.target)
        yield from (replace(schedule, rows=rows) for rows in range(most - 2, most + 1))
        yield replace(schedule, prefetch=not schedule.prefetch)
        yield from (replace(schedule, unroll=unroll) for unroll in (4, 8))

    def orders(self, schedule: Schedule) -> Iterator[list[int]]:
        columns = self.step.first.rank - 1
        others = [loop for loop in schedule.order if loop != columns]
        yield [columns, *others] if schedule.order[-1] == columns else [*others, columns]

    def accepts(self, schedule: Schedule, usual: Schedule) -> bool:
        return schedule.width == usual.width and 1 <= schedule.rows <= 16

    def emit(self, task: Task) -> None:
        task.coalesce_loops()
        row_loops = [loop for loop in self._row_loops if task.extents[loop] != 1]
        row_extents = [task.extents[loop] for loop in row_loops]
        terms = index.product(task.extents[task.rank : self._loop_count])
        several = RowBlocks(row_extents, task.schedule.rows, terms)

        def compute(point: Point, rows: list[Point], number: Index, blocks: RowBlocks) -> None:
            points = [placed(point, row_loops, x) for x in rows]
            task.lanes.finish(self.step, points, self._contract(task, points, number, blocks.count))

        def in_blocks(point: Point, blocks: RowBlocks) -> State:
            def block(number: Index, _: State) -> State:
                compute(point, blocks.points(number), number, blocks)
                return []

            return control.affine_for(blocks.count, [], block)

        def across_groups(number: Index, _: State) -> State:
            """Panels read channels of their own, so a block passes along its rows just once."""
            rows = several.points(number)
            task.around(task.extents, row_loops, lambda x: compute(x, rows, number, several))
            return []

        def along_rows(point: Point) -> None:
            """A lone row has a form of its own, which multiplies no copies of it."""
            if isinstance(several.rows, int) or not self.may_have_one_row:
                in_blocks(point, several)
            else:
                lone = RowBlocks([1] * len(row_loops), 1, terms)
                forms = (partial(in_blocks, point, blocks) for blocks in (lone, several))
                control.if_else(index.compare("eq", several.rows, 1), *forms)

        if 0 < self._contraction.op.group <= task.lanes.width:
            control.affine_for(several.count, [], across_groups)
        else:
            task.around(task.extents, row_loops, along_rows)

    def _contract(self, task: Task, points: list[Point], block: Index, blocks: Index) -> State:
        """Each block of rows fetches its share of the next panel, so memory is read evenly."""
        schedule, panel = task.schedule, self._panel
        multiplier = MULTIPLIERS[self._instruction.name](task.lanes, self._contraction)
        reduced = task.extents[task.rank : self._loop_count]
        *outer, last = reduced or [1]
        unroll = max(n for n in range(1, schedule.unroll + 1) if last % n == 0)
        extents, totals = [*outer, last // unroll], multiplier.start(task.start(len(points)))
        if schedule.unroll > 1:
            _fetch_for_the_epilogue(task, points)

        def multiply(inner: Point, held: State) -> State:
            for k in range(unroll):
                term = [*inner[:-1], inner[-1] * unroll + k][: len(reduced)]
                held = multiplier.multiply([x + term for x in points], held)
            return held

        if not schedule.prefetch:
            return multiplier.finish(control.nested_loops(extents, totals, multiply), len(points))
        buffer = task.lanes.buffers[panel.source]
        stride = schedule.width * unroll * self._instruction.terms
        line = CACHE_LINE // buffer.element_bytes
        origin = [index.without_lanes(i) for i in points[0]] + [0] * (len(extents) + 1)
        start = buffer.address([index.at(i, origin) for i in panel.position])
        pace = index.computed(index.ceildiv(stride, blocks))

        def fetch_and_multiply(inner: Point, state: State) -> State:
            ahead = index.of(state[0])
            for skipped in range(0, pace if isinstance(pace, int) else stride // 4 + 1, line):
                buffer.prefetch(ahead + skipped)
            return [index.value(ahead + pace), *multiply(inner, state[1:])]

        first = index.value(start + index.product(extents) * (stride + block * pace))
        _, *held = control.nested_loops(extents, [first, *totals], fetch_and_multiply)
        return multiplier.finish(held, len(points))


def _fetch_for_the_epilogue(task: Task, points: list[Point]) -> None:
    """The result's lines, and a residual's, arrive while the products are summed."""
    step = task.step
    reads = step.epilogue.data_reads if step.epilogue else []
    sources = [r.source for r in reads if step.last.reads_in_place(r)] + [step.last.destination]
    for buffer in filter(None, map(task.lanes.buffers.get, sources)):
        for point in points:
            for skipped in range(0, task.lanes.width, CACHE_LINE // buffer.element_bytes):
                buffer.prefetch(index.without_lanes(buffer.address(point)) + skipped)
