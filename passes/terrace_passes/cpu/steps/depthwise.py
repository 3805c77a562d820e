"""Depthwise convolutions in which neighbouring windows share their loads and their weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from terrace_dialects.dtypes import F32, I32, U8
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import control
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import Nest
from terrace_passes.cpu.multipliers import ChannelProducts, Multiplier
from terrace_passes.cpu.schedule import Schedule, schedule_map
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.padded_rows import PaddedRows
from terrace_passes.cpu.steps.row_blocks import block_start
from terrace_passes.cpu.steps.task import Task

_MOST_POINTS = 8
_UNROLLED_COLUMNS = 8
"""A wider row of the window is taken in parts."""


def is_depthwise(nest: Nest) -> bool:
    contraction = Contraction.of(nest)
    if not contraction or contraction.op.group != 1 or contraction.op.panel:
        return False
    columns = nest.static_extents()[-1] if nest.loop_count > nest.rank else 0
    if contraction.total_type == F32:
        return columns > 1
    are_bytes = contraction.left.dtype.itemsize == contraction.right.dtype.itemsize == 1
    return are_bytes and contraction.total_type == I32 and columns > 0


class Depthwise(Map):
    @cached_property
    def _contraction(self) -> Contraction:
        contraction = Contraction.of(self.step.first)
        assert contraction
        return contraction

    def _points_at_once(self, sizes: Sequence[int]) -> int:
        count = sizes[self.step.first.rank - 2]
        return -(-count // -(-count // _MOST_POINTS))

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        """Each product takes half a cycle, and so does each vector that is widened for it."""
        widened = 1 / sizes[-1] + 2 / self._points_at_once(sizes)
        return math.prod(sizes) / self.target.lanes(4) * (1 + widened) / 2

    def schedule(self) -> Schedule:
        extents, rank = extents_of(self.step), self.step.first.rank
        is_float = self._contraction.total_type == F32
        lanes = self.target.lanes(4) if is_float else self.target.integer_lanes
        width = lanes * self.target.vector_registers // 16
        schedule = schedule_map(extents[:rank], 1, rank - 1, width)
        return replace(schedule, rows=self._points_at_once(schedule.tile))

    def schedule_for_box(self, sizes: Sequence[int]) -> Schedule:
        return replace(super().schedule_for_box(sizes), rows=self._points_at_once(sizes))

    def variations(self, schedule: Schedule) -> Iterator[Schedule]:
        yield from (replace(schedule, rows=rows) for rows in range(4, _MOST_POINTS + 1))

    def accepts(self, schedule: Schedule, usual: Schedule) -> bool:
        return schedule.width == usual.width and 1 <= schedule.rows <= 16

    def emit(self, task: Task) -> None:
        along, rows = task.rank - 2, task.schedule.rows
        count = task.extents[along]

        def windows(first: Index, size: int, outer: Point) -> State:
            def channels(channel: Index, _: State) -> State:
                points = [[*outer, first + i, channel] for i in range(size)]
                task.lanes.finish(self.step, points, self._totals_of(task, points))
                return []

            return task.lanes.over(task.extents[-1 + task.rank], [], channels, task.tail_size, True)

        def line(outer: Point, _: State) -> State:
            if isinstance(count, int):
                size = min(rows, count)
                return control.affine_for(
                    -(-count // size),
                    [],
                    lambda i, _: windows(block_start(i, size, count), size, outer),
                )
            control.affine_for(count // rows, [], lambda i, _: windows(i * rows, rows, outer))
            done = count // rows * rows
            return control.affine_for(count % rows, [], lambda i, _: windows(done + i, 1, outer))

        control.nested_loops(task.extents[:along], [], line)

    def _totals_of(self, task: Task, points: list[Point]) -> State:
        *outer, columns = task.extents[task.rank :]
        has_pairs = self.target.has("sse2") and self._contraction.left.dtype == U8
        multiplier = (ChannelProducts if has_pairs else Multiplier)(task.lanes, self._contraction)

        assert isinstance(columns, int)
        parts = -(-columns // _UNROLLED_COLUMNS)
        size = -(-columns // parts)
        padded = PaddedRows.of(self._contraction, task, len(points))

        def take_in(inner: Point, first: Index, count: int, held: State) -> State:
            windows = [[[*x, *inner, first + i] for x in points] for i in range(count)]
            if padded:
                return padded.multiply(windows, held)
            for column in windows:
                held = multiplier.multiply(column, held)
            return held

        def row(inner: Point, held: State) -> State:
            def across() -> State:
                whole = columns // size
                own = control.affine_for(
                    whole, held, lambda i, s: take_in(inner, i * size, size, s)
                )
                return take_in(inner, whole * size, columns % size, own)

            return padded.along([*points[0], *inner], across, held) if padded else across()

        held = control.nested_loops(outer, multiplier.start(task.start(len(points))), row)
        return multiplier.finish(held, len(points))
