"""Contractions whose right factor is in panels: a tile of totals never leaves its registers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import control, index, shaped
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.cpu import costs
from terrace_passes.cpu.multipliers import MULTIPLIERS
from terrace_passes.cpu.schedule import Schedule, best_rows, most_rows, schedule_contraction
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.task import CACHE_LINE, Task

_ROW_CYCLES, _SCATTERED_ROW_CYCLES = 4, 24
"""To start and finish one row of a register tile, by whether rows follow each other in memory."""
_PANEL_CYCLES = 1.5
"""To bring one row of a panel into the first cache."""


class PanelProduct(Map):
    @cached_property
    def _contraction(self) -> Contraction:
        contraction = Contraction.of(self.step.first)
        assert contraction
        return contraction

    @cached_property
    def _row_loops(self) -> list[int]:
        return self._contraction.loops("m")

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        nest, typical, width = (
            self.step.first,
            self.step.typical_extents,
            self._contraction.op.panel,
        )
        points, depth = math.prod(sizes[: nest.rank]), math.prod(sizes[nest.rank :])
        rows = math.prod(sizes[loop] for loop in self._row_loops)
        panels = points // rows // sizes[nest.rank - 1] * -(-sizes[nest.rank - 1] // width)
        whole = math.prod(typical) // math.prod(typical[loop] for loop in self._row_loops)
        fetching = costs.round_trip_cycles(4 * width, 4 * whole, self.target) / 4
        blocks = min(costs.rows_cycles(rows, count, self.target) for count in (4, 5, 6))
        moving = [loop for loop in self._row_loops if sizes[loop] > 1]
        is_one_run = all(sizes[loop] == typical[loop] for loop in moving[1:])
        finding = _ROW_CYCLES if is_one_run else _SCATTERED_ROW_CYCLES
        return panels * (depth * (blocks + fetching + _PANEL_CYCLES) + finding * rows)

    def schedule(self) -> Schedule:
        extents, rank, width = (
            extents_of(self.step),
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
        row_count = index.computed(index.product(row_extents))
        blocks = index.computed(index.ceildiv(row_count, task.schedule.rows))

        def along_rows(point: Point) -> None:
            def block(number: Index, _: State) -> State:
                rows = _rows(task.schedule.rows, number, row_count, row_extents)
                points = [placed(point, row_loops, row) for row in rows]
                task.lanes.finish(self.step, points, self._contract(task, points, number, blocks))
                return []

            control.affine_for(blocks, [], block)

        task.around(task.extents, row_loops, along_rows)

    def _contract(self, task: Task, points: list[Point], block: Index, blocks: Index) -> State:
        """Each block of rows fetches its share of the next panel, so memory is read evenly."""
        contraction, schedule, panel = self._contraction, task.schedule, self._contraction.panel
        assert panel
        multiplier = MULTIPLIERS[self.target.instruction_for(contraction.left.dtype).name]
        *outer, last = task.extents[task.rank :] or [1]
        unroll = max(n for n in range(1, schedule.unroll + 1) if last % n == 0)
        extents = [*outer, last // unroll]
        line = CACHE_LINE // shaped.element_bytes(panel.source.type)
        if schedule.unroll > 1:
            _fetch_for_the_epilogue(task, points, line)

        def multiply(inner: Point, totals: State) -> State:
            for k in range(unroll):
                term = [*inner[:-1], inner[-1] * unroll + k]
                pairs = zip(points, totals, strict=True)
                totals = [
                    multiplier(task.lanes, contraction, x + term, total) for x, total in pairs
                ]
            return totals

        if not schedule.prefetch:
            return control.nested_loops(extents, task.start(len(points)), multiply)
        stride, buffer = schedule.width * unroll, task.lanes.buffers[panel.source]
        origin = [index.without_lanes(i) for i in points[0]] + [0] * len(extents)
        start = buffer.address([index.at(i, origin) for i in panel.position])
        pace = index.computed(index.ceildiv(stride, blocks))

        def fetch_and_multiply(inner: Point, state: State) -> State:
            ahead = index.of(state[0])
            for skipped in range(0, pace if isinstance(pace, int) else stride // 4 + 1, line):
                buffer.prefetch(ahead + skipped)
            return [index.value(ahead + pace), *multiply(inner, state[1:])]

        first = index.value(start + index.product(extents) * (stride + block * pace))
        state = [first, *task.start(len(points))]
        return control.nested_loops(extents, state, fetch_and_multiply)[1:]


def _fetch_for_the_epilogue(task: Task, points: list[Point], line: int) -> None:
    """The result's lines, and a residual's, arrive while the products are summed."""
    step = task.step
    reads = step.epilogue.data_reads if step.epilogue else []
    sources = [r.source for r in reads if step.last.reads_in_place(r)] + [step.last.destination]
    for buffer in filter(None, map(task.lanes.buffers.get, sources)):
        for point in points:
            for skipped in range(0, task.lanes.width, line):
                buffer.prefetch(index.without_lanes(buffer.address(point)) + skipped)


def _next_row(row: Point, extents: Sequence[Index]) -> Point:
    """Counting on is cheaper than dividing by extents that are not constants."""
    row = [*row[:-1], row[-1] + 1]
    for axis in reversed(range(1, len(row))):
        wraps = index.compare("eq", row[axis], extents[axis])
        row[axis - 1] += index.select(wraps, 1, 0)
        row[axis] = index.select(wraps, 0, row[axis])
    return row


def _rows(size: int, block: Index, count: Index, extents: list[Index]) -> list[Point]:
    """A last, partial block computes its last row again, so one body serves every count."""
    certain = (count % size or size) if isinstance(count, int) else 1
    numbers = [block * size + row for row in range(size)]
    if all(isinstance(extent, int) for extent in extents[1:]):
        numbers[certain:] = [index.minimum(n, count - 1) for n in numbers[certain:]]
        return [index.unravel(number, extents) for number in numbers]
    rows = [index.unravel(numbers[0], extents)]
    for number in numbers[1:]:
        exists = index.compare("slt", number, count)
        pairs = zip(_next_row(rows[-1], extents), rows[-1], strict=True)
        rows.append([index.select(exists, new, old) for new, old in pairs])
    return rows
