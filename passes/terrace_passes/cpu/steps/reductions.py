"""Reductions, pools, and contractions that have no panel, such as a depthwise convolution."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from terrace_passes.builders import control, values
from terrace_passes.builders import totals as partial_totals
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Point, placed
from terrace_passes.cpu.steps.guards import Guards
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.steps.task import Task

_CHAINS = 4
"""Registers that accumulate at once, to hide the latency of each addition."""
_UNROLLED = 600
"""The most ops that unrolling a window may make."""


class Reduction(Map):
    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        return math.prod(sizes) / self.target.lanes(4) * 1.5

    def _registers(self) -> int:
        return _CHAINS if self.step.first.loop_count > self.step.first.rank else 1

    def _totals(self, task: Task, point: Point) -> State:
        if task.schedule.vector_loop >= task.rank and task.lanes.width > 1:
            return _across_lanes(task, point)
        return _within_lanes(task, point)


def _within_lanes(task: Task, point: Point) -> State:
    """A small window that lies clear of any padding is unrolled, without its guards."""
    nest, extents, start = task.step.first, task.extents[task.rank :], task.start(1)

    def looped() -> State:
        return control.nested_loops(extents, start, partial(task.take_in, [point]))

    window = [extent for extent in extents if isinstance(extent, int)]
    if window != extents or math.prod(window) * len(nest.body_ops) > _UNROLLED:
        return looped()
    guards = Guards(nest, task.schedule.vector_loop)

    def unrolled() -> State:
        task.lanes.certain, totals = guards.ops, start
        for inner in itertools.product(*map(range, window)):
            totals = task.take_in([point], list(inner), totals)
        task.lanes.certain = frozenset()
        return totals

    if not guards.ops:
        return unrolled()
    corners = [point + [0] * len(window), point + [n - 1 for n in window]]
    return control.if_else(guards.all_hold(corners), unrolled, looped)


def _across_lanes(task: Task, point: Point) -> State:
    lanes, extents = task.lanes, task.extents[task.rank :]
    loop = task.schedule.vector_loop - task.rank

    def advance(inner: Point, totals: State) -> State:
        (updated,) = task.take_in([point], inner, totals)
        return [updated if lanes.mask is None else values.select(lanes.mask, updated, totals[0])]

    def innermost(inner: Point, totals: State) -> State:
        return lanes.over(
            extents[loop], totals, lambda i, s: advance(placed(inner, [loop], [i]), s)
        )

    (parts,) = control.nested_loops(placed(extents, [loop], [1]), task.start(1), innermost)
    return [partial_totals.across_lanes(partial_totals.kind_of(task.step.first), parts)]
