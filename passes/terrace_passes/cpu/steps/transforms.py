"""Winograd's transforms, a whole tile at a time."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from torch_mlir import ir

from terrace_dialects import ops
from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.cpu import costs
from terrace_passes.cpu.schedule import Schedule, schedule_map
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.task import CACHE_LINE, Task
from terrace_passes.cpu.steps.two_passes import Transformer, multiply

_LINES_AHEAD = 2
"""A transform moves along more streams at once than a processor's own prefetcher follows."""


class Transform(Map):
    @cached_property
    def _op(self) -> ops.TransformOp:
        assert isinstance(self.step.first.accumulator, ops.TransformOp)
        return self.step.first.accumulator

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self._op.matrix.astype(np.float32)

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        rows, columns = self._matrix.shape
        vectors = math.prod(sizes[: self.step.first.rank]) / self.target.lanes(self._element_bytes)
        if len(self._op.loops) == 1:
            return vectors * costs.LINE_TRANSFORM_CYCLES * columns / rows
        return vectors * costs.TRANSFORM_CYCLES * (columns / rows) ** 2

    def schedule(self) -> Schedule:
        rank, width = self.step.first.rank, 2 * self.target.lanes(self._element_bytes)
        return schedule_map(extents_of(self.step)[:rank], 2, rank - 1, width)

    def emit(self, task: Task) -> None:
        task.fit_lanes_to_their_loop()
        task.lanes.lookahead = _LINES_AHEAD * CACHE_LINE // self._element_bytes
        (self._along_one_axis if len(self._op.loops) == 1 else self._along_two_axes)(task)

    def _along_one_axis(self, task: Task) -> None:
        (loop,), step, (rows, columns) = self._op.loops, self._op.step, self._matrix.shape
        extent, width = task.extents[loop], task.lanes.width if task.lanes.width > 1 else None

        def one_tile(tile: Point) -> None:
            first = tile[loop] // step * (rows * step) + tile[loop] % step
            point = placed(tile, [loop], [first])
            terms = (task.lanes.elements(self.step.first, [*point, i]).term for i in range(columns))
            totals = multiply(self._matrix, [values.splat(term, width) for term in terms])
            for row, total in enumerate(totals):
                own = first + row * step
                exists = None if extent % (rows * step) == 0 else index.compare("slt", own, extent)
                points = [placed(tile, [loop], [own])]
                control.when(exists, partial(task.lanes.finish, self.step, points, [total]))

        last = index.minimum(extent % (rows * step), step)
        count = index.computed(extent // (rows * step) * step + last)
        task.around(placed(task.extents, [loop], [count]), [], one_tile, may_narrow=False)

    def _along_two_axes(self, task: Task) -> None:
        nest, loops, matrix = self.step.first, self._op.loops, self._matrix
        size = len(matrix)
        height, width = (task.extents[loop] for loop in loops)
        element = nest.destination.type.element_type
        transformer = Transformer(matrix, element, task.lanes.width)

        def one_tile(tile: Point) -> None:
            top, left = (tile[loop] * size for loop in loops)

            def term(i: Index, j: Index) -> ir.Value:
                point = [*placed(tile, loops, [top, left]), i, j]
                return task.lanes.elements(nest, point).term

            def finish(row: Index, column: int, total: ir.Value) -> None:
                def store() -> State:
                    task.lanes.finish(
                        self.step, [placed(tile, loops, [top + row, left + column])], [total]
                    )
                    return []

                if column < ((width % size or size) if isinstance(width, int) else 1):
                    store()
                else:
                    control.if_else(index.compare("slt", left + column, width), store, list)

            rows = size if height % size == 0 else index.minimum(height - top, size)
            transformer.emit(term, rows, finish)

        counts = [index.ceildiv(extent, size) for extent in (height, width)]
        task.around(placed(task.extents, loops, counts), [], one_tile, may_narrow=False)
