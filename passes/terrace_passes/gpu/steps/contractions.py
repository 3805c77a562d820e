"""Matmul, and convolution as an implicit matmul, on the tile level.

A block's rows are numbered across all of the `m` loops, so its tile may span image rows and
images. What lies beyond a ragged edge or in the padding is filled with zeros as it is copied.
"""

from functools import partial

from torch_mlir import ir

from terrace_dialects.ops import PIECE, tiles
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.steps.block_schedule import BlockSchedule
from terrace_passes.gpu.steps.copies import Copier, Side, exists_within, next_stage
from terrace_passes.gpu.steps.epilogues import Epilogue, ResultTile, register_tile
from terrace_passes.gpu.steps.terms import Terms
from terrace_passes.gpu.thread import buffers_of


class TiledContraction:
    def __init__(self, step: Step, schedule: BlockSchedule) -> None:
        contraction = Contraction.of(step.first)
        assert contraction
        self._step, self._schedule, self._contraction = step, schedule, contraction
        self.threads = schedule.threads
        self._extents = [index.computed(n) for n in step.first.extents()]
        self._rows = index.computed(index.product(self._extents_of("m")))
        (columns,), group = self._extents_of("n"), contraction.op.group
        self._columns = group or columns
        """Those that share their left factor."""
        self._counts = [
            *self._extents_of("batch"),
            columns // group if group else 1,
            index.ceildiv(self._rows, schedule.rows),
            index.ceildiv(self._columns, schedule.columns),
        ]

    def _extents_of(self, role: str) -> list[Index]:
        return [self._extents[loop] for loop in self._contraction.loops(role)]

    def blocks(self) -> Index:
        return index.product(self._counts)

    def emit(self, block: Block) -> None:
        schedule, contraction = self._schedule, self._contraction
        *batch, group, down, across = narrow.unravel(block.number, self._counts)
        self._first_row, self._first_column = down * schedule.rows, across * schedule.columns
        self._corner = placed([0] * self._step.first.rank, contraction.loops("batch"), batch)
        self._corner[-1] = group * self._columns
        self._buffers = buffers_of([self._step])
        rows = Side(schedule.rows, self._at_row, self._has_row)
        columns = Side(schedule.columns, partial(self._at_column, self._corner), self._has_column)
        self._copiers = [
            Copier(*own, schedule.depth, schedule.stages, block, self._buffers)
            for own in (
                (contraction.left, schedule.left, rows),
                (contraction.right, schedule.right, columns),
            )
        ]
        shape, element = [schedule.rows, schedule.columns], contraction.op.total.type
        self._totals = register_tile(shape, element, schedule.instruction, schedule.grid)
        self._terms = Terms(
            self._extents_of("k"), schedule.depth, PIECE // contraction.left.dtype.itemsize
        )
        cursors = self._terms.start(x for copier in self._copiers for x in copier.columns)
        if isinstance(self._terms.steps, int) and self._terms.steps <= schedule.stages:
            self._sum_at_once(cursors)
        else:
            self._sum_in_a_pipeline(cursors)
        tiles.AwaitMultiplyOp.create(totals=self._totals, pending=0)
        tile = ResultTile(
            rows=self._rows - self._first_row,
            first_column=self._first_column,
            columns=self._columns,
            point_at=lambda row, column: self._at_column(self._at_row(row), column),
        )
        Epilogue(self._step, block, self._buffers, schedule.staged_rows).emit(self._totals, tile)

    def _at_row(self, row: Index) -> Point:
        position = narrow.unravel(self._first_row + row, self._extents_of("m"))
        return placed(self._corner, self._contraction.loops("m"), position)

    def _at_column(self, point: Point, column: Index) -> Point:
        return [*point[:-1], point[-1] + self._first_column + column]

    def _has_row(self, row: Index) -> ir.Value | None:
        return exists_within(self._first_row, self._rows, self._schedule.rows, row)

    def _has_column(self, column: Index) -> ir.Value | None:
        return exists_within(self._first_column, self._columns, self._schedule.columns, column)

    def _fill(self, count: Index, cursors: State, may_overrun: bool) -> State:
        def fill_one(stage: Index, cursors: State) -> State:
            for copier in self._copiers:
                for write in copier.load(self._terms, cursors, may_overrun):
                    write(stage)
            tiles.CommitCopiesOp.create()
            return self._terms.advance(cursors)

        return control.repeat(count, cursors, fill_one)

    def _round(self, stage: Index, _: State = ()) -> State:
        for copier in self._copiers:
            copier.round(stage)
        return []

    def _multiply(self, stage: Index, _: State = ()) -> State:
        left, right = (copier.tile for copier in self._copiers)
        majors = self._schedule.left.major, self._schedule.right.major
        tiles.MultiplyOp.create(
            totals=self._totals, left=left, right=right, stage=index.value(stage), majors=majors
        )
        return []

    def _sum_at_once(self, cursors: State) -> None:
        """A short sum has a stage for each of its steps."""
        self._fill(self._terms.steps, cursors, not self._terms.fill_their_stages)
        tiles.AwaitCopiesOp.create(pending=0)
        control.repeat(self._terms.steps, [], self._round)
        tiles.StageBarrierOp.create(totals=self._totals)
        control.repeat(self._terms.steps, [], self._multiply)

    def _sum_in_a_pipeline(self, cursors: State) -> None:
        """A step's one barrier shows its stage to all threads, and frees the oldest for a copy.

        The copies run on beyond the end of the sum, as zeros, which is cheaper than a branch.
        """
        schedule = self._schedule
        ahead = schedule.stages - 1 - schedule.in_flight

        def one_step(state: State) -> State:
            (current, free), cursors = map(narrow.from_word, state[:2]), state[2:]
            tiles.AwaitCopiesOp.create(pending=ahead - 1)
            self._round(current)
            tiles.StageBarrierOp.create(totals=self._totals)
            later = []
            for copier, copy in zip(self._copiers, (schedule.left, schedule.right), strict=True):
                for write in copier.load(self._terms, cursors, may_overrun=True):
                    # A store would wait for its load, and a `wgmma` should be under way first.
                    if copy.method == "registers" or schedule.in_flight:
                        later.append(write)
                    else:
                        write(free)
            self._multiply(current)
            for write in later:
                write(free)
            tiles.CommitCopiesOp.create()
            if schedule.in_flight:
                tiles.AwaitMultiplyOp.create(totals=self._totals, pending=schedule.in_flight)
            following = [next_stage(stage, schedule.stages) for stage in state[:2]]
            return [*following, *self._terms.advance(cursors)]

        state = [narrow.to_word(0), narrow.to_word(ahead), *self._fill(ahead, cursors, True)]
        self._terms.loop(state, one_step)
        tiles.AwaitCopiesOp.create(pending=0)
