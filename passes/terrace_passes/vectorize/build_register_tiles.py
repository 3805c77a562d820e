"""One emitter serves elementwise kernels, reductions, pooling, matmul and every convolution.

Upstream's vectorizer is not used: it cannot number a tile's rows across loops, and on tiled
convolutions it has dropped a transfer's permutation and given wrong numbers.
"""

from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import host
from terrace_passes.emit import control, index, values
from terrace_passes.emit.control import State
from terrace_passes.emit.index import Index
from terrace_passes.emit.nest import Nest
from terrace_passes.framework import module_pass
from terrace_passes.rewriting import before
from terrace_passes.tile.schedule import Schedule
from terrace_passes.tile.stages import Stages
from terrace_passes.vectorize.coalescing import coalesce
from terrace_passes.vectorize.lanes import Lanes, reduce_lanes
from terrace_passes.vectorize.memory import Buffer

Point = list[Index]

_LANE_REDUCTIONS = {
    **dict.fromkeys(["math.fma", "arith.addf", "arith.addi"], "add"),
    **dict.fromkeys(["arith.mulf", "arith.muli"], "mul"),
    **{f"arith.{k}": k for k in ("minimumf", "maximumf", "minsi", "maxsi", "minui", "maxui")},
}


def _lane_reduction(nest: Nest) -> str:
    """How partial totals combine: by the op that takes in the total, past any test for a bool."""
    (user,) = bindings.users(list(nest.body.arguments)[-1])
    if bindings.op_name(user) == "arith.cmpi":
        (user,) = bindings.users(user.result)
    return _LANE_REDUCTIONS[bindings.op_name(user)]


def _width_for(extent: Index, widest: int) -> int:
    """A loop of under four steps is faster as scalar code than under a mask."""
    if not isinstance(extent, int):
        return widest
    return 1 if extent < 4 else min(widest, 1 << (extent - 1).bit_length())


def _with(point: Sequence[Index], loops: Sequence[int], positions: Sequence[Index]) -> Point:
    placed = dict(zip(loops, positions, strict=True))
    return [placed.get(loop, position) for loop, position in enumerate(point)]


class _Emitter:
    def __init__(self, stages: Stages, schedule: Schedule) -> None:
        self.stages, self.schedule, self.rank = stages, schedule, stages.first.rank
        sources = [read.source for nest in stages.nests for read in nest.data_reads]
        sources += [load.operands[0] for nest in stages.nests for load in nest.loads]
        self.totals = stages.first.destination if len(stages.nests) == 2 else None
        stored = dict.fromkeys([*sources, stages.last.destination])
        buffers = {source: Buffer(source) for source in stored if source not in {self.totals}}
        self.extents = coalesce(
            stages, buffers, [index.computed(n) for n in stages.first.extents()]
        )
        width = schedule.width
        if not stages.first.panel:
            width = _width_for(self.extents[schedule.vector_loop], width) if self.extents else 1
        self.lanes = Lanes(buffers, width)

    def emit(self) -> None:
        """Around the register tile: the other loops, then the vector loop, then the row loops."""
        row_loops = self.stages.first.row_loops if self.stages.first.panel else []
        vector_loop = self.schedule.vector_loop
        outer = [i for i in range(self.rank) if i not in row_loops and i != vector_loop]
        row_extents = [self.extents[loop] for loop in row_loops]
        row_count = index.computed(index.product(row_extents))

        def along_rows(point: Point) -> State:
            def block(number: Index, _: State) -> State:
                rows = [index.unravel(n, row_extents) for n in self._row_numbers(number, row_count)]
                self._register_tile([_with(point, row_loops, row) for row in rows])
                return []

            return control.affine_for(index.ceildiv(row_count, self.schedule.rows), [], block)

        def along_vector(positions: Point, _: State) -> State:
            point = _with([0] * self.rank, outer, positions)
            if vector_loop >= self.rank:
                return along_rows(point)
            extent = self.extents[vector_loop]
            return self.lanes.over(
                extent, [], lambda i, _: along_rows(_with(point, [vector_loop], [i]))
            )

        control.nested_loops([self.extents[loop] for loop in outer], [], along_vector)

    def _row_numbers(self, block: Index, count: Index) -> list[Index]:
        """A last, partial block computes its last row again, so one body serves every count."""
        rows = self.schedule.rows
        certain = (count % rows or rows) if isinstance(count, int) else 1
        numbers = [block * rows + row for row in range(rows)]
        return [
            n if row < certain else index.minimum(n, count - 1) for row, n in enumerate(numbers)
        ]

    def _register_tile(self, points: list[Point]) -> None:
        stages, lanes = self.stages, self.lanes
        totals = (
            self._accumulate(stages.reduction, points) if stages.reduction else [None] * len(points)
        )
        results = []
        for point, total in zip(points, totals, strict=True):
            if stages.epilogue is not None:
                lanes.in_registers[self.totals] = total
                total = lanes.elements(stages.epilogue, point)()
            results.append(total)
        for point, result in zip(points, results, strict=True):
            lanes.store(result, stages.last.destination, point)

    def _accumulate(self, nest: Nest, points: list[Point]) -> State:
        assert self.stages.fill
        lanes, extents = self.lanes, self.extents[self.rank :]
        width = lanes.width if lanes.width > 1 else None
        start = [values.splat(self.stages.fill.operands[0], width)] * len(points)
        across_lanes = self.schedule.vector_loop - self.rank

        def step(inner: Point, totals: State) -> State:
            pairs = list(zip(points, totals, strict=True))
            updated = [lanes.elements(nest, point + inner)(total) for point, total in pairs]
            if across_lanes < 0 or lanes.mask is None:
                return updated
            return [values.select(lanes.mask, *pair) for pair in zip(updated, totals, strict=True)]

        if across_lanes < 0 or width is None:
            return control.nested_loops(extents, start, step)

        def innermost(inner: Point, totals: State) -> State:
            extent = extents[across_lanes]
            return lanes.over(
                extent, totals, lambda i, s: step(_with(inner, [across_lanes], [i]), s)
            )

        partial = control.nested_loops(_with(extents, [across_lanes], [1]), start, innermost)
        return [reduce_lanes(_lane_reduction(nest), total) for total in partial]


@module_pass
def build_register_tiles(module: ir.Module) -> None:
    """Turn each task's `linalg` ops into `affine` loops around a tile of vector registers.

    A reduction's totals stay in registers from their first value, through the epilogue, to their
    only store. A partial vector is masked, so no lane touches memory beyond the tile.
    """
    for kernel in host.kernels(module):
        stages = Stages.of(kernel.entry_block)
        if stages is None or (schedule := Schedule.of(stages.first.op)) is None:
            continue
        with before(stages.last.op):
            _Emitter(stages, schedule).emit()
        for op in [*(nest.op for nest in stages.nests), *([stages.fill] if stages.fill else [])]:
            op.erase()
