"""Contractions in AMX's tiles. They read the dot products' panels, and pass totals by the stack."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_dialects import dtypes
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Loop, Point, Quotient, Remainder, placed
from terrace_passes.builders.nest import Nest, Read, bare_loop
from terrace_passes.cpu import amx
from terrace_passes.cpu.memory import VectorBuffer
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.cpu.steps.contractions import PanelProduct
from terrace_passes.cpu.steps.task import Task
from terrace_passes.cpu.target import CpuInstruction, CpuTarget

_WORDS = amx.ROW_BYTES // 4
"""In a tile's row. A word is one total, or the terms that a dot product takes in at once."""
_BLOCKS = (amx.ROWS, 2 * amx.ROWS)
"""A schedule with one of these numbers of rows is for tiles, and any other for dot products."""
_LEAST_ROWS = 8
_CONFIGURING_CYCLES = 200


def _has_even_rows(left: Read, contraction: Contraction) -> bool:
    """Whether the last two loops run through neighbouring elements, and rows have a stride."""
    *outer, last = left.position
    words, terms = contraction.nest.loop_count - 2, contraction.nest.loop_count - 1
    steps = [index.factor_of(Loop(loop), last) for loop in (words, terms)]
    atoms = (atom for position in left.position for atom in index.atoms(position))
    divided = index.loops_in(*(x.dividend for x in atoms if isinstance(x, Quotient | Remainder)))
    is_linear = divided.issubset(contraction.loops("n"))  # As for the number of a group.
    is_a_run = steps == [contraction.op.terms, 1] and not index.loops_in(*outer) & {words, terms}
    return is_linear and is_a_run


def tile_instruction(nest: Nest, target: CpuTarget) -> CpuInstruction | None:
    """The one that can take both factors from where they are, in whole rows of a tile."""
    contraction = Contraction.of(nest) if target.tile_instructions else None
    if not contraction or not contraction.loops("m") or len(contraction.loops("k")) < 2:
        return None
    op, left, words = contraction.op, contraction.left.access, nest.static_extents()[-2]
    if op.panel % _WORDS or words <= 0 or words % _WORDS:
        return None
    if not left or left.guards or not _has_even_rows(left.read, contraction):
        return None
    wanted = op.left_type, op.right_type, op.terms * _WORDS
    return next(
        (x for x in target.tile_instructions if (x.factors, x.right, x.terms) == wanted), None
    )


class TileProduct(PanelProduct):
    @cached_property
    def _left(self) -> Read:
        assert self._contraction.left.access
        return self._contraction.left.access.read

    @cached_property
    def _tile_instruction(self) -> CpuInstruction:
        instruction = tile_instruction(self.step.first, self.target)
        assert instruction
        return instruction

    def _run_length(self, sizes: Sequence[int]) -> int:
        """How many rows have one stride. Those of a window end with the image's row."""
        moving = [loop for loop in self._row_loops if sizes[loop] > 1]
        bare, typical = set(map(bare_loop, self._left.position)), self.step.typical_extents
        is_one_run = bare.issuperset(moving) and all(sizes[i] == typical[i] for i in moving[1:])
        return math.prod(sizes[loop] for loop in (moving if is_one_run else moving[-1:]))

    def _summing_cycles(self, sizes: Sequence[int]) -> float:
        """From Intel's peak rate, with every tile counted as a full one. It is not fitted."""
        count, columns = self._run_length(sizes), sizes[self.step.first.rank - 1]
        if count < _LEAST_ROWS:
            return super()._summing_cycles(sizes)
        padding = (1 + -count % amx.ROWS / count) * (1 + -columns % _WORDS / columns)
        return _CONFIGURING_CYCLES + math.prod(sizes) * padding / self._tile_instruction.throughput

    def _in_tiles(self, schedule: Schedule, sizes: Sequence[int]) -> Schedule:
        if (count := self._run_length(sizes)) < _LEAST_ROWS:
            return schedule
        return replace(schedule, rows=_BLOCKS[count > amx.ROWS], prefetch=False, unroll=1)

    def schedule(self) -> Schedule:
        return self._in_tiles(super().schedule(), self.step.typical_extents)

    def schedule_for_box(self, sizes: Sequence[int]) -> Schedule:
        return self._in_tiles(super().schedule_for_box(sizes), sizes)

    def variations(self, schedule: Schedule) -> Iterator[Schedule]:
        if schedule.rows in _BLOCKS:
            return (replace(schedule, rows=rows) for rows in _BLOCKS)
        return super().variations(schedule)

    def accepts(self, schedule: Schedule, usual: Schedule) -> bool:
        """Tiles and dot products round a sum of floats differently."""
        if usual.rows in _BLOCKS:
            return schedule.rows in _BLOCKS and schedule.width == usual.width
        return schedule.rows not in _BLOCKS and super().accepts(schedule, usual)

    def emit(self, task: Task) -> None:
        """Tiles share the rows evenly. The last ones move back, so as not to read beyond them."""
        if task.schedule.rows not in _BLOCKS:
            return super().emit(task)
        task.coalesce_loops()
        loop = max(self._row_loops, key=lambda i: (task.extents[i] != 1, i))
        count, tiles = index.computed(task.extents[loop]), task.schedule.rows // amx.ROWS
        blocks = index.computed(index.ceildiv(count, task.schedule.rows))
        height = index.maximum(index.ceildiv(count, index.maximum(blocks, 1) * tiles), 1)
        kind = ir.MemRefType.get([task.schedule.rows, task.schedule.width], self._total)
        totals = memref.alloca(kind, [], [], alignment=amx.ROW_BYTES)

        def along_rows(point: Point) -> None:
            def block(number: Index, _: State) -> State:
                first = number * tiles * height
                starts = [index.minimum(first + i * height, count - height) for i in range(tiles)]
                self._sum(task, [placed(point, [loop], [x]) for x in starts], loop, totals)

                def finish(row: Index, _: State) -> State:
                    total = self._read_total(task, totals, row - starts[0])
                    task.lanes.finish(self.step, [placed(point, [loop], [row])], [total])
                    return []

                return control.for_range(
                    first, index.minimum(first + tiles * height, count), [], finish
                )

            control.affine_for(blocks, [], block)

        amx.configure(height)
        task.around(task.extents, [loop], along_rows)
        return amx.run("tilerelease")  # Or Linux would save 8 KB whenever the thread is paused.

    @property
    def _total(self) -> ir.Type:
        return self._contraction.op.total.type

    def _read_total(self, task: Task, totals: ir.Value, row: Index) -> ir.Value:
        found = VectorBuffer(totals).load_run(row * task.schedule.width, task.lanes.width)
        name = "arith.addf" if dtypes.is_float(self._contraction.total_type) else "arith.addi"
        return values.apply(name, [*task.start(1), found])

    def _sum(self, task: Task, corners: list[Point], loop: int, totals: ir.Value) -> None:
        """A tile of rows starts at each corner. Four tiles of totals are summed at a time."""
        corners = [list(map(index.without_lanes, corner)) for corner in corners]
        columns, width = range(0, task.lanes.width, _WORDS), task.schedule.width
        across = len(amx.TOTALS) // len(corners)
        for first in range(0, len(columns), across):
            own = columns[first : first + across]
            places = list(zip(amx.TOTALS, itertools.product(own, corners), strict=False))
            for tile, _ in places:
                amx.run("tilezero", [tile])
            self._multiply(task, corners, loop, own)
            for tile, (column, corner) in places:
                address = (corner[loop] - corners[0][loop]) * width + column
                amx.store(tile, amx.Rows(totals, address, width))

    def _multiply(self, task: Task, corners: list[Point], loop: int, columns: range) -> None:
        *outer, words, terms = task.extents[task.rank :]

        def rows(read: Read, point: Point, along: int, skipped: Index = 0) -> amx.Rows:
            buffer = task.lanes.buffers[read.source]
            assert buffer.strides[-1] == 1
            first = buffer.address([index.at(i, point) for i in read.position])
            stride = buffer.address([index.factor_of(Loop(along), i) for i in read.position])
            return amx.Rows(read.source, first + skipped, stride)

        def piece(inner: Point, _: State) -> State:
            points = [[*corner, *inner[:-1], inner[-1] * _WORDS, 0] for corner in corners]
            lefts, totals = amx.LEFTS[: len(points)], iter(amx.TOTALS)
            for left, point in zip(lefts, points, strict=True):
                amx.load(left, rows(self._left, point, loop))
            for right, column in zip(itertools.cycle(amx.RIGHTS), columns):
                amx.load(right, rows(self._panel, points[0], len(points[0]) - 2, column * terms))
                for left in lefts:
                    amx.run(self._tile_instruction.name, [next(totals), left, right])
            return []

        control.nested_loops([*outer, words // _WORDS], [], piece)
