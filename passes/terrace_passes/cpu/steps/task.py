"""The loops of one step in one task, which every kind of step emits its work inside."""

from collections.abc import Callable

from terrace_passes.analysis.coalescing import coalesce
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.cpu.lanes import VectorLanes
from terrace_passes.cpu.memory import VectorBuffer
from terrace_passes.cpu.schedule import TAIL, Schedule
from terrace_passes.cpu.target import CpuTarget

CACHE_LINE = 64


def _width_for(extent: Index, widest: int) -> int:
    """A loop of under four steps is faster as scalar code than under a mask."""
    if not isinstance(extent, int):
        return widest
    return 1 if extent < 4 else min(widest, 1 << (extent - 1).bit_length())


class Task:
    def __init__(self, step: Step, schedule: Schedule, target: CpuTarget) -> None:
        self.step, self.schedule, self.rank = step, schedule, step.first.rank
        self.lanes = VectorLanes({x: VectorBuffer(x) for x in step.buffers}, schedule.width, target)
        self.extents = [index.computed(n) for n in step.first.extents()]
        self.tail_size = TAIL.get(step.first.op)

    def coalesce_loops(self) -> None:
        strides = {source: buffer.strides for source, buffer in self.lanes.buffers.items()}
        own, self.extents = self.extents, coalesce(self.step, strides, self.extents)
        if own and own[self.schedule.vector_loop] != self.extents[self.schedule.vector_loop]:
            self.tail_size = None

    def fit_lanes_to_their_loop(self) -> None:
        loop = self.schedule.vector_loop
        self.lanes.width = _width_for(self.extents[loop], self.lanes.width) if self.extents else 1

    def around(
        self,
        extents: list[Index],
        skipped: list[int],
        body: Callable[[Point], object],
        may_narrow: bool = True,
    ) -> None:
        """The loops of the result other than `skipped`, with the vector loop innermost."""
        vector_loop = self.schedule.vector_loop
        outer = [i for i in range(self.rank) if i not in skipped and i != vector_loop]

        def run(point: Point) -> State:
            body(point)
            return []

        def along_vector(positions: Point, _: State) -> State:
            point = placed([0] * self.rank, outer, positions)
            if vector_loop >= self.rank:
                return run(point)
            return self.lanes.over(
                extents[vector_loop],
                [],
                lambda i, _: run(placed(point, [vector_loop], [i])),
                self.tail_size,
                may_narrow,
            )

        control.nested_loops([extents[loop] for loop in outer], [], along_vector)

    def start(self, count: int) -> State:
        """The first values of that many totals."""
        assert self.step.fill
        width = self.lanes.width if self.lanes.width > 1 else None
        return [values.splat(self.step.fill.operands[0], width)] * count

    def take_in(self, points: list[Point], inner: Point, totals: State) -> State:
        pairs = zip(points, totals, strict=True)
        return [self.lanes.elements(self.step.first, x + inner)(total) for x, total in pairs]
