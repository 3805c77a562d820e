"""One emitter serves elementwise kernels, reductions, pooling, matmul and every convolution.

Upstream's vectorizer is not used: it cannot number a tile's rows across loops, and on tiled
convolutions it has dropped a transfer's permutation and given wrong numbers.
"""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import Separable
from terrace_passes.builders.rewriting import before
from terrace_passes.cpu.accumulation import CACHE_LINE, Accumulator, Point, placed
from terrace_passes.cpu.schedule import TAIL, Schedule, scheduled_steps
from terrace_passes.cpu.separable import Transformer
from terrace_passes.framework import module_pass
from terrace_passes.vectorize.coalescing import coalesce
from terrace_passes.vectorize.lanes import Lanes, buffers_of

_LINES_AHEAD = 2
"""A transform moves along more streams at once than a processor's own prefetcher follows."""


def _width_for(extent: Index, widest: int) -> int:
    """A loop of under four steps is faster as scalar code than under a mask."""
    if not isinstance(extent, int):
        return widest
    return 1 if extent < 4 else min(widest, 1 << (extent - 1).bit_length())


def _next_row(row: Point, extents: Sequence[Index]) -> Point:
    """Counting on is cheaper than dividing by extents that are not constants."""
    row = [*row[:-1], row[-1] + 1]
    for axis in reversed(range(1, len(row))):
        wraps = index.compare("eq", row[axis], extents[axis])
        row[axis - 1] += index.select(wraps, 1, 0)
        row[axis] = index.select(wraps, 0, row[axis])
    return row


class _Emitter:
    def __init__(self, step: Step, schedule: Schedule) -> None:
        self.step, self.schedule, self.rank = step, schedule, step.first.rank
        buffers = buffers_of(step)
        self.extents = [index.computed(n) for n in step.first.extents()]
        self._tail_size = bindings.get_attribute(step.first.op, TAIL)
        if not step.first.separable:
            own, self.extents = self.extents, coalesce(step, buffers, self.extents)
            if own and own[schedule.vector_loop] != self.extents[schedule.vector_loop]:
                self._tail_size = None
        width = schedule.width
        if not step.first.panel:
            width = _width_for(self.extents[schedule.vector_loop], width) if self.extents else 1
        self.lanes = Lanes(buffers, width)

    def emit(self) -> None:
        if self.step.first.separable:
            self._emit_separable(self.step.first.separable)
            return
        row_loops = self.step.first.row_loops if self.step.first.panel else []
        row_loops = [loop for loop in row_loops if self.extents[loop] != 1]
        row_extents = [self.extents[loop] for loop in row_loops]
        row_count = index.computed(index.product(row_extents))
        blocks = index.computed(index.ceildiv(row_count, self.schedule.rows))

        accumulator = Accumulator(self.step, self.schedule, self.lanes, self.extents[self.rank :])

        def along_rows(point: Point) -> State:
            def block(number: Index, _: State) -> State:
                rows = self._rows(number, row_count, row_extents)
                points = [placed(point, row_loops, row) for row in rows]
                self.lanes.finish(self.step, points, accumulator.totals(points, number, blocks))
                return []

            return control.affine_for(blocks, [], block)

        self._around(self.extents, row_loops, along_rows)

    def _around(
        self, extents: list[Index], skipped: list[int], body: Callable[[Point], State]
    ) -> None:
        """The loops of the result other than `skipped`, with the vector loop innermost."""
        vector_loop = self.schedule.vector_loop
        outer = [i for i in range(self.rank) if i not in skipped and i != vector_loop]

        def along_vector(positions: Point, _: State) -> State:
            point = placed([0] * self.rank, outer, positions)
            if vector_loop >= self.rank:
                return body(point)
            return self.lanes.over(
                extents[vector_loop],
                [],
                lambda i, _: body(placed(point, [vector_loop], [i])),
                self._tail_size,
                may_narrow=not self.step.first.separable,
            )

        control.nested_loops([extents[loop] for loop in outer], [], along_vector)

    def _emit_separable(self, separable: Separable) -> None:
        nest, loops, size = self.step.first, separable.loops, len(separable.matrix)
        height, width = (self.extents[loop] for loop in loops)
        element = nest.destination.type.element_type
        self.lanes.lookahead = _LINES_AHEAD * CACHE_LINE // (element.width // 8)
        transformer = Transformer(separable.matrix, element, self.lanes.width)

        def one_tile(tile: Point) -> State:
            top, left = (tile[loop] * size for loop in loops)

            def term(i: Index, j: Index) -> ir.Value:
                point = [*placed(tile, loops, [top, left]), i, j]
                return self.lanes.elements(nest, point).first_factor

            def finish(row: Index, column: int, total: ir.Value) -> None:
                def store() -> State:
                    self.lanes.finish(
                        self.step, [placed(tile, loops, [top + row, left + column])], [total]
                    )
                    return []

                if column < ((width % size or size) if isinstance(width, int) else 1):
                    store()
                else:
                    control.if_else(index.compare("slt", left + column, width), store, list)

            rows = size if height % size == 0 else index.minimum(height - top, size)
            transformer.emit(term, rows, finish)
            return []

        counts = [index.ceildiv(extent, size) for extent in (height, width)]
        self._around(placed(self.extents, loops, counts), [], one_tile)

    def _rows(self, block: Index, count: Index, extents: list[Index]) -> list[Point]:
        """A last, partial block computes its last row again, so one body serves every count."""
        size = self.schedule.rows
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


@module_pass
def build_register_tiles(module: ir.Module) -> None:
    """Turn each task's `linalg` ops into `affine` loops around a tile of vector registers.

    A reduction's totals stay in registers from their first value, through the epilogue, to their
    only store. A partial vector is masked, so no lane touches memory beyond the tile.
    """
    for kernel in focus.each(host.kernels(module)):
        for step in scheduled_steps(kernel.entry_block):
            schedule = Schedule.of(step.first.op)
            assert schedule
            with before(step.last.op):
                _Emitter(step, schedule).emit()
            for op in step.ops:
                op.erase()
