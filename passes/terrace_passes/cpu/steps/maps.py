"""A map, and what the other kinds of step do as it does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from terrace_passes.analysis.extents import extents_of, vector_loop_of
from terrace_passes.analysis.step import Step
from terrace_passes.builders import shaped
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Point
from terrace_passes.cpu.schedule import Schedule, schedule_map
from terrace_passes.cpu.steps.task import Task
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.fuse.grouping import is_free


@dataclass(frozen=True)
class Map:
    step: Step
    target: CpuTarget

    def cycles(self, sizes: Sequence[int]) -> float:
        """For a box of its loops."""
        nest, lanes, epilogue = self.step.first, self.target.lanes(4), self.step.epilogue
        if nest.rank and sizes[last := nest.rank - 1] < self.step.typical_extents[last]:
            # A part of a row costs as much as the vectors and cache lines that it touches.
            sizes = [*sizes[:last], sizes[last] + -sizes[last] % (4 * lanes), *sizes[last + 1 :]]
        vectors = math.prod(sizes[: nest.rank]) / lanes
        finishing = vectors * (1 + len(epilogue.body_ops) / 3 if epilogue else 1)
        return finishing + self._summing_cycles(sizes)

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        return 0

    @property
    def _element_bytes(self) -> int:
        return shaped.element_bytes(self.step.first.destination.type)

    def _registers(self) -> int:
        """How many the lanes should fill."""
        return 1

    def schedule(self) -> Schedule:
        """For a kernel of its own."""
        nest, extents = self.step.first, extents_of(self.step)
        # Narrow elements that are not merely moved are mostly computed from, or into, 32-bit ones.
        lane_bytes = self._element_bytes if is_free(nest) else max(self._element_bytes, 4)
        width = self.target.lanes(lane_bytes) * self._registers()
        work = math.prod(extent.size for extent in extents[nest.rank :])
        return schedule_map(extents[: nest.rank], work, vector_loop_of(nest, extents), width)

    def schedule_for_box(self, sizes: Sequence[int]) -> Schedule:
        """For a chain, whose last step has decided the tile."""
        return replace(self.schedule(), tile=[], order=[])

    def variations(self, schedule: Schedule) -> Iterator[Schedule]:
        """Other uses of the registers, which change the order of no sum."""
        if schedule.vector_loop < self.step.first.rank:
            yield from (
                replace(schedule, width=w) for w in (schedule.width // 2, schedule.width * 2)
            )

    def orders(self, schedule: Schedule) -> Iterator[list[int]]:
        """Other orders in which threads might take the tasks."""
        return iter(())

    def accepts(self, schedule: Schedule, usual: Schedule) -> bool:
        is_free = usual.vector_loop < self.step.first.rank
        widths = (4, 8, 16, 32, 64, usual.width) if is_free else [usual.width]
        return schedule.width in widths and schedule.rows == 1

    def emit(self, task: Task) -> None:
        task.coalesce_loops()
        task.fit_lanes_to_their_loop()

        def compute(point: Point) -> None:
            task.lanes.finish(self.step, [point], self._totals(task, point))

        task.around(task.extents, [], compute)

    def _totals(self, task: Task, point: Point) -> State:
        return [None]
