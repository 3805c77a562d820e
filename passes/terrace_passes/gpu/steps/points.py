"""Steps in which each thread has a vector of points: maps, transposes, windows and column sums.

Neighbouring threads take neighbouring vectors, so a warp's accesses are coalesced.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.attributes import Attribute
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.extents import is_strided
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, shaped, totals, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.builders.nest import (
    NEST,
    Nest,
    Read,
    bare_loop,
)
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import load_run, store_run
from terrace_passes.gpu.steps.vectors import (
    THREADS,
    coalesced,
    moving,
    power_above,
    power_below,
    streamed_bytes,
    width_for,
)
from terrace_passes.gpu.target import WARP, GpuTarget
from terrace_passes.gpu.thread import Thread, buffers_of, coalesced_extents

_TERMS_PER_SLICE = 8
"""With fewer, combining the slices' totals would take longer than computing them."""
_THREADS_PER_MULTIPROCESSOR = 512
"""It takes about this many to keep its memory busy."""
_UNROLLED = 600
"""The most ops that unrolling a window may make."""
_WARP_SHAPE = 4, 8
"""In a transpose, the threads of a warp along what is read in order, and what is written so."""


@dataclass(frozen=True)
class PointSchedule:
    vector_loop: int
    width: int
    second_loop: int = 0
    height: int = 1
    """A thread has this many vectors, which are neighbours along `second_loop`."""
    transposes: bool = False
    """Whether it reads along `second_loop`, and turns its tile in registers."""
    slices: int = 1
    """Parts of the block that each take a share of the terms."""


POINTS = Attribute("points", PointSchedule, NEST)


def _transposed_reads(nest: Nest, vector_loop: int) -> dict[Read, int]:
    """Those whose elements are apart along the vector, and the loop along which they are not."""
    loads = (nest.loaded_position(x) for x in nest.loads if x.operation.block == nest.body)
    found = {}
    for read in (x for x in [*nest.data_reads, *filter(None, loads)] if is_strided(x, vector_loop)):
        last = read.moving_position[-1]
        loop = None if isinstance(last, int) else bare_loop(last - last.constant)
        if loop is not None and loop != vector_loop:
            found[read] = loop
    return found


def schedule_points(step: Step, target: GpuTarget) -> PointSchedule:
    nest, extents = step.first, coalesced(step)
    *others, loop = moving(extents[: nest.rank]) or [0]
    if not nest.rank:
        return PointSchedule(0, 1)
    width = width_for(extents[loop], streamed_bytes(step, loop), is_only_loop=not others)
    if not step.reduction:
        for read, second in _transposed_reads(nest, loop).items():
            height = width_for(extents[second], shaped.element_bytes(read.source.type))
            return PointSchedule(loop, min(width, 8), second, min(height, 8), transposes=True)
        return PointSchedule(loop, width)
    if (contraction := Contraction.of(nest)) and contraction.op.group > 1:
        width = math.gcd(width, contraction.op.group)  # Then the lanes share their left factor.
    vectors = math.prod(extent.size for extent in extents[: nest.rank]) // width
    enough = target.multiprocessors * _THREADS_PER_MULTIPROCESSOR
    if contraction and others and others[-1] in contraction.loops("m"):
        # Neighbouring points share their weights, and in a window most of their inputs too.
        extent = extents[others[-1]]
        heights = [n for n in (4, 3, 2) if extent.size % n == 0 and vectors // n >= enough // 2]
        if extent.is_fixed and heights:
            return PointSchedule(loop, width, others[-1], heights[0])
    terms = math.prod(extent.size for extent in extents[nest.rank :])
    narrowest = min(power_above(vectors), WARP // 4)
    slices = min(terms // _TERMS_PER_SLICE, enough // max(vectors, 1), THREADS // narrowest)
    return PointSchedule(loop, width, slices=power_below(slices))


def points_parallelism(step: Step, schedule: PointSchedule) -> tuple[int, int]:
    """Its typical blocks, and the steps that each thread takes along the sum."""
    sizes, rank = step.typical_extents, step.first.rank
    threads = math.prod(sizes[:rank]) * schedule.slices // (schedule.width * schedule.height)
    return threads // THREADS + 1, math.prod(sizes[rank:]) // schedule.slices


class Points:
    threads = THREADS

    def __init__(self, step: Step, schedule: PointSchedule) -> None:
        self._step, self._schedule, self._rank = step, schedule, step.first.rank
        self._buffers = buffers_of([step])
        self._extents = coalesced_extents(step, self._buffers)
        self._sizes = [1] * self._rank
        """Of a thread's tile."""
        if self._rank:
            self._sizes[schedule.second_loop] = schedule.height
            self._sizes[schedule.vector_loop] = schedule.width
        self._counts = [index.ceildiv(*x) for x in zip(self._extents, self._sizes, strict=False)]
        self._within_warp = self._warp_shape()
        self._digits = list(self._counts)
        for loop, count in self._within_warp.items():
            self._digits[loop] = index.ceildiv(self._counts[loop], count)
        self._digits += self._within_warp.values()
        self._tiles_in_a_block = THREADS // schedule.slices

    def _warp_shape(self) -> dict[int, int]:
        """A transpose gives each warp a rectangle, so that it reads and writes whole sectors."""
        if not self._schedule.transposes:
            return {}
        loops = self._schedule.second_loop, self._schedule.vector_loop
        pairs = (
            (loop, most, self._counts[loop]) for loop, most in zip(loops, _WARP_SHAPE, strict=True)
        )
        return {i: min(most, max(n, 1)) if isinstance(n, int) else most for i, most, n in pairs}

    def blocks(self) -> Index:
        return index.ceildiv(index.product(self._digits), self._tiles_in_a_block)

    def emit(self, block: Block) -> None:
        count, size = index.product(self._digits), self._tiles_in_a_block
        own = block.thread % size if size < THREADS else block.thread
        number = block.number * size + own
        exists = None if count % size == 0 else narrow.below(number, count, is_small=True)
        if size < THREADS:  # Every thread must reach the barrier, so a spare one repeats a tile.
            self._emit_in_slices(block, self._corner(index.minimum(number, count - 1)), exists)
        else:
            when(exists, lambda: self._emit_tile(self._corner(number)))

    def _corner(self, number: Index) -> Point:
        digits = narrow.unravel(number, self._digits)
        for (loop, count), inner in zip(
            self._within_warp.items(), digits[self._rank :], strict=True
        ):
            digits[loop] = digits[loop] * count + inner
        return [digit * size for digit, size in zip(digits, self._sizes, strict=False)]

    def _thread_at(self, corner: Point) -> tuple[Thread, list[Point], ir.Value | None]:
        """With the points of its vectors, and their mask."""
        schedule, thread = self._schedule, Thread(self._buffers, self._schedule.width)
        if not self._rank:
            return thread, [[]], None
        loop, points = schedule.vector_loop, [list(corner) for _ in range(schedule.height)]
        for row, point in enumerate(points):
            point[loop] += thread.lane
            point[schedule.second_loop] += row
        return thread, points, thread.lanes_below(corner[loop], self._extents[loop])

    def _emit_tile(self, corner: Point) -> None:
        if self._schedule.transposes:
            ragged = [i for i, count in self._within_warp.items() if self._counts[i] % count != 0]
            inside = values.all_of(
                *(index.compare("slt", corner[i], self._extents[i]) for i in ragged)
            )
            when(inside, lambda: self._emit_transpose(corner))
            return
        thread, points, mask = self._thread_at(corner)
        with thread.only(mask):
            sums = self._sum(thread, points) if self._step.reduction else [None] * len(points)
            thread.finish(self._step, points, sums)

    def _start(self, count: int) -> State:
        assert self._step.fill
        return [values.from_lanes([self._step.fill.operands[0]] * self._schedule.width)] * count

    def _sum(self, thread: Thread, points: list[Point]) -> State:
        nest, looped, unrolled = self._step.first, self._extents[self._rank :], list[int]()
        room = _UNROLLED // (len(nest.body_ops) + 4)
        while looped and isinstance(last := looped[-1], int) and last <= min(room, 16):
            looped, unrolled, room = looped[:-1], [last, *unrolled], room // max(last, 1)

        def take_in(outer: Point, sums: State) -> State:
            for inner in itertools.product(*map(range, unrolled)):
                pairs = zip(points, sums, strict=True)
                sums = [thread.take_in(nest, [*x, *outer, *inner], total) for x, total in pairs]
            return sums

        return control.nested_loops(looped, self._start(len(points)), take_in, control.repeat)

    def _emit_in_slices(self, block: Block, corner: Point, exists: ir.Value | None) -> None:
        nest, slices, size = self._step.first, self._schedule.slices, self._tiles_in_a_block
        thread, (point,), mask = self._thread_at(corner)
        inner, own_slice = self._extents[self._rank :], block.thread // size

        def take_in(term: Index, state: State) -> State:
            return [thread.take_in(nest, point + narrow.unravel(term, inner), state[0])]

        with thread.only(mask):
            (part,) = control.for_range(
                own_slice, index.product(inner), self._start(1), take_in, slices
            )
        parts = block.shared([THREADS * thread.width], values.element_type(part))
        store_run(values.lanes_of(part, thread.width), parts, [block.thread * thread.width])
        gpu.barrier()

        def add(other: Index, state: State) -> State:
            run = load_run(parts, [(other * size + block.thread) * thread.width], thread.width)
            return [totals.combine(totals.kind_of(nest), state[0], values.from_lanes(run))]

        def finish() -> None:
            sums = control.for_range(1, slices, [part], add)
            with thread.only(mask):
                thread.finish(self._step, [point], sums)

        when(values.all_of(index.compare("eq", own_slice, 0), exists), finish)

    def _emit_transpose(self, corner: Point) -> None:
        schedule, (thread, points, mask) = self._schedule, self._thread_at(corner)
        second, height = schedule.second_loop, schedule.height
        for read, loop in _transposed_reads(self._step.first, schedule.vector_loop).items():
            if loop == second:
                for point, row in zip(points, self._read_turned(read, corner), strict=True):
                    position = tuple(index.at(i, point) for i in read.position)
                    thread.given[Read(read.source, position)] = values.from_lanes(row)
        extent = self._extents[second]
        with thread.only(mask):
            for point in points:
                exists = (
                    None if extent % height == 0 else index.compare("slt", point[second], extent)
                )
                when(exists, partial(thread.finish, self._step, [point], [None]))

    def _read_turned(self, read: Read, corner: Point) -> list[Sequence[ir.Value]]:
        """The rows of this thread's tile, from a vector down each of its columns."""
        schedule, thread = self._schedule, Thread(self._buffers, self._schedule.height)
        loops, extent = (
            (schedule.vector_loop, schedule.second_loop),
            self._extents[schedule.vector_loop],
        )
        columns = []
        with thread.only(thread.lanes_below(corner[loops[1]], self._extents[loops[1]])):
            for lane in range(schedule.width):
                column = corner[loops[0]] + lane
                column = (
                    column if extent % schedule.width == 0 else index.minimum(column, extent - 1)
                )
                point = placed(corner, loops, [column, corner[loops[1]] + thread.lane])
                run = thread.fetch(read.source, [index.at(i, point) for i in read.position])
                columns.append(values.lanes_of(run, schedule.height))
        return list(zip(*columns, strict=True))
