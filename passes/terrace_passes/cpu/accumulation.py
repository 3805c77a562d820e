"""The reduced loops of a register tile, in which its totals never leave their registers."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from terrace_dialects import bindings
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import Nest
from terrace_passes.cpu.guards import Guards
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.vectorize.lanes import Lanes, reduce_lanes

Point = list[Index]

CACHE_LINE = 64
_UNROLLED = 600
"""The most ops that unrolling a window may make."""
_LANE_REDUCTIONS = {
    **dict.fromkeys(["math.fma", "arith.addf", "arith.addi"], "add"),
    **dict.fromkeys(["arith.mulf", "arith.muli"], "mul"),
    **{f"arith.{k}": k for k in ("minimumf", "maximumf", "minsi", "maxsi", "minui", "maxui")},
}


def lane_reduction(nest: Nest) -> str:
    """How partial totals combine: by the op that takes in the total, past any test for a bool."""
    (user,) = bindings.users(list(nest.body.arguments)[-1])
    if bindings.op_name(user) == "arith.cmpi":
        (user,) = bindings.users(user.result)
    return _LANE_REDUCTIONS[bindings.op_name(user)]


def placed(point: Sequence[Index], loops: Sequence[int], positions: Sequence[Index]) -> Point:
    given = dict(zip(loops, positions, strict=True))
    return [given.get(loop, position) for loop, position in enumerate(point)]


class Accumulator:
    def __init__(self, step: Step, schedule: Schedule, lanes: Lanes, extents: list[Index]) -> None:
        self.step, self.schedule, self.lanes, self.extents = step, schedule, lanes, extents

    def totals(self, points: list[Point], block: Index, blocks: Index) -> State:
        """One for each point. `block` says which of the blocks of rows that share a panel it is."""
        nest = self.step.reduction
        if nest is None:
            return [None] * len(points)
        if nest.panel:
            return self._contract(nest, points, block, blocks)
        if self.schedule.vector_loop >= nest.rank and self.lanes.width > 1:
            return self._accumulate_across_lanes(nest, points)
        return self._accumulate(nest, points)

    def _start(self, points: list[Point]) -> State:
        assert self.step.fill
        width = self.lanes.width if self.lanes.width > 1 else None
        return [values.splat(self.step.fill.operands[0], width)] * len(points)

    def _take_in(self, nest: Nest, points: list[Point], inner: Point, totals: State) -> State:
        pairs = zip(points, totals, strict=True)
        return [self.lanes.elements(nest, point + inner)(total) for point, total in pairs]

    def _accumulate(self, nest: Nest, points: list[Point]) -> State:
        """A small window that lies clear of any padding is unrolled, without its guards."""
        extents, start = self.extents, self._start(points)

        def looped() -> State:
            return control.nested_loops(extents, start, partial(self._take_in, nest, points))

        window = [extent for extent in extents if isinstance(extent, int)]
        if window != extents or math.prod(window) * len(nest.body_ops) > _UNROLLED:
            return looped()
        guards = Guards(nest, self.schedule.vector_loop)

        def unrolled() -> State:
            self.lanes.certain, totals = guards.ops, start
            for inner in itertools.product(*map(range, window)):
                totals = self._take_in(nest, points, list(inner), totals)
            self.lanes.certain = frozenset()
            return totals

        if not guards.ops:
            return unrolled()
        corners = [points[0] + [0] * len(window), points[0] + [n - 1 for n in window]]
        return control.if_else(guards.all_hold(corners), unrolled, looped)

    def _contract(self, nest: Nest, points: list[Point], block: Index, blocks: Index) -> State:
        """Each block of rows fetches its share of the next panel, so memory is read evenly."""
        assert nest.panel
        *outer, last = self.extents or [1]
        unroll = max(n for n in range(1, self.schedule.unroll + 1) if last % n == 0)
        extents = [*outer, last // unroll]
        line = CACHE_LINE // shaped.element_bytes(nest.panel.source.type)
        if self.schedule.unroll > 1:
            self._fetch_for_the_epilogue(points, line)

        def multiply(inner: Point, totals: State) -> State:
            for k in range(unroll):
                totals = self._take_in(nest, points, [*inner[:-1], inner[-1] * unroll + k], totals)
            return totals

        if not self.schedule.prefetch:
            return control.nested_loops(extents, self._start(points), multiply)
        stride, buffer = self.schedule.width * unroll, self.lanes.buffers[nest.panel.source]
        origin = [index.without_lanes(i) for i in points[0]] + [0] * len(extents)
        panel = buffer.address([index.at(i, origin) for i in nest.panel.position])
        pace = index.computed(index.ceildiv(stride, blocks))

        def fetch_and_multiply(inner: Point, state: State) -> State:
            ahead = index.of(state[0])
            for skipped in range(0, pace if isinstance(pace, int) else stride // 4 + 1, line):
                buffer.prefetch(ahead + skipped)
            return [index.value(ahead + pace), *multiply(inner, state[1:])]

        first = index.value(panel + index.product(extents) * (stride + block * pace))
        return control.nested_loops(extents, [first, *self._start(points)], fetch_and_multiply)[1:]

    def _fetch_for_the_epilogue(self, points: list[Point], line: int) -> None:
        """The result's lines, and a residual's, arrive while the products are summed."""
        step = self.step
        reads = step.epilogue.data_reads if step.epilogue else []
        sources = [r.source for r in reads if step.last.reads_in_place(r)] + [step.last.destination]
        for buffer in filter(None, map(self.lanes.buffers.get, sources)):
            for point in points:
                for skipped in range(0, self.lanes.width, line):
                    buffer.prefetch(index.without_lanes(buffer.address(point)) + skipped)

    def _accumulate_across_lanes(self, nest: Nest, points: list[Point]) -> State:
        lanes, extents = self.lanes, self.extents
        loop = self.schedule.vector_loop - nest.rank

        def advance(inner: Point, totals: State) -> State:
            updated = self._take_in(nest, points, inner, totals)
            if lanes.mask is None:
                return updated
            return [values.select(lanes.mask, *pair) for pair in zip(updated, totals, strict=True)]

        def innermost(inner: Point, totals: State) -> State:
            return lanes.over(
                extents[loop], totals, lambda i, s: advance(placed(inner, [loop], [i]), s)
            )

        parts = control.nested_loops(placed(extents, [loop], [1]), self._start(points), innermost)
        return [reduce_lanes(lane_reduction(nest), total) for total in parts]
