"""Taking a block's totals out of its registers, through their epilogue, to global memory.

Going through shared memory gives wide, coalesced stores, and a short epilogue.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.dtypes import DType
from terrace_dialects.ops import tiles
from terrace_passes.analysis.extents import Extent
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index, Point
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import load_run
from terrace_passes.gpu.steps.copies import exists_within
from terrace_passes.gpu.steps.vectors import power_above, width_for
from terrace_passes.gpu.thread import Buffers, Thread

_PADDING = 8
"""Elements after each row of totals in shared memory, to spread stores over the banks."""
_ROWS_AT_ONCE = 4
"""In an epilogue that reads a residual, so that several of its loads are under way together."""


def register_tile(
    shape: Sequence[int], element: ir.Type, instruction: str, grid: Sequence[int]
) -> ir.Value:
    private = ir.Attribute.parse("#gpu.address_space<private>")
    kind = ir.MemRefType.get(list(shape), element, memory_space=private)
    return tiles.RegisterTileOp.create([kind], instruction=instruction, grid=grid).result


def staged_rows(rows: int, columns: int, total: DType, room: int) -> int:
    return rows if rows * (columns + _PADDING) * total.itemsize <= room else rows // 2


@dataclass(frozen=True)
class ResultTile:
    rows: Index
    """Those from the tile's first to the end of the result."""
    first_column: Index
    columns: Index
    """Of the whole result, or of one group."""
    point_at: Callable[[Index, Index], Point]
    """For a row and a column of the tile."""


class Epilogue:
    def __init__(self, step: Step, block: Block, buffers: Buffers, staged_rows: int) -> None:
        self._step, self._block, self._buffers = step, block, buffers
        self._staged_rows = staged_rows

    def emit(self, totals: ir.Value, tile: ResultTile) -> None:
        rows, self._span = totals.type.shape
        self._block.reuse_shared_memory()
        shape = [self._staged_rows, self._span + _PADDING]
        staged = self._block.shared(shape, totals.type.element_type)
        for first_row in range(0, rows, self._staged_rows):
            gpu.barrier()
            tiles.StoreTotalsOp.create(totals=totals, destination=staged, first_row=first_row)
            gpu.barrier()
            self._finish_rows(staged, tile, first_row)

    def _finish_rows(self, staged: ir.Value, tile: ResultTile, first_row: int) -> None:
        step, number, threads = self._step, self._block.thread, self._block.threads
        span = Extent(tile.columns) if isinstance(tile.columns, int) else Extent(1, False)
        width = width_for(span, shaped.element_bytes(step.last.destination.type))
        thread = Thread(self._buffers, max(width, power_above(self._span) // threads))
        in_a_row = power_above(self._span) // thread.width
        column, apart = number % in_a_row * thread.width, threads // in_a_row
        reads = step.epilogue.data_reads if step.epilogue else []
        has_residual = any(x.source in self._buffers and step.last.reads_in_place(x) for x in reads)
        at_once = max(min(_ROWS_AT_ONCE if has_residual else 1, self._staged_rows // apart), 1)
        count = index.minimum(tile.rows - first_row, self._staged_rows)

        def some_rows(first: Index, _: State) -> State:
            """One beyond the last computes the last again, and stores the same result."""
            others = (index.minimum(first + i * apart, count - 1) for i in range(1, at_once))
            rows = [first, *others]
            runs = (load_run(staged, [row, column], thread.width) for row in rows)
            sums = list(map(values.from_lanes, runs))
            points = [tile.point_at(first_row + row, column + thread.lane) for row in rows]
            thread.finish(step, points, sums)
            return []

        def all_rows() -> None:
            with thread.only(thread.lanes_below(tile.first_column + column, tile.columns)):
                control.for_range(number // in_a_row, count, [], some_rows, apart * at_once)

        when(
            exists_within(tile.first_column, tile.columns, power_above(self._span), column),
            all_rows,
        )
