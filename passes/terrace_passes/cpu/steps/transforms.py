"""Winograd's transforms, a whole tile at a time."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch_mlir import ir

from terrace_dialects import ops
from terrace_passes.analysis.extents import extents_of
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.cpu import costs
from terrace_passes.cpu.schedule import Schedule, schedule_map
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.task import CACHE_LINE, Task
from terrace_passes.cpu.steps.two_passes import Transformer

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
        return vectors * costs.TRANSFORM_CYCLES * (columns / rows) ** 2

    def schedule(self) -> Schedule:
        rank, width = self.step.first.rank, 2 * self.target.lanes(self._element_bytes)
        return schedule_map(extents_of(self.step)[:rank], 2, rank - 1, width)

    def emit(self, task: Task) -> None:
        task.fit_lanes_to_their_loop()
        nest, loops, matrix = self.step.first, self._op.loops, self._matrix
        size = len(matrix)
        height, width = (task.extents[loop] for loop in loops)
        element = nest.destination.type.element_type
        task.lanes.lookahead = _LINES_AHEAD * CACHE_LINE // (element.width // 8)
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
