"""Attention in one kernel, on the tile level.

A block keeps its queries in shared memory, and walks the keys and values through a ring of stages.
Its scores never leave its registers.
"""

from collections.abc import Sequence
from functools import partial

from torch_mlir import ir

from terrace_dialects.ops import PIECE, tiles
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point, placed
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.steps.attention_masks import Masks
from terrace_passes.gpu.steps.attention_schedule import AttentionSchedule
from terrace_passes.gpu.steps.copies import Copier, Side, exists_within, next_stage, shared_tile
from terrace_passes.gpu.steps.epilogues import Epilogue, ResultTile, register_tile
from terrace_passes.gpu.steps.running_softmax import RunningSoftmax, Share, normalized
from terrace_passes.gpu.steps.terms import Terms
from terrace_passes.gpu.thread import buffers_of


class Attention:
    def __init__(self, steps: Sequence[Step], schedule: AttentionSchedule) -> None:
        scoring, attending = Contraction.of(steps[0].first), Attending.of(steps[1].first)
        assert scoring and attending
        self._steps, self._scoring, self._attending = steps, scoring, attending
        self._schedule, self._tile, self.threads = schedule, schedule.tile, schedule.tile.threads
        *self._extents, self._keys = map(index.computed, attending.nest.extents())
        self._rows = self._extents[attending.op.rows]
        self._parts = self._extents[0] if attending.op.parts else 1
        heads = [self._extents[loop] for loop in attending.head_loops]
        self._counts = [self._parts, *heads, index.ceildiv(self._rows, self._tile.rows)]

    def blocks(self) -> Index:
        return index.product(self._counts)

    def emit(self, block: Block) -> None:
        attending, tile, schedule = self._attending, self._tile, self._schedule
        self._part, *head, down = narrow.unravel(block.number, self._counts)
        if attending.op.limit:  # The blocks that see the most keys start first.
            down = self._counts[-1] - 1 - down
        self._first_row = index.computed(down * tile.rows)
        self._corner = placed([0] * len(self._extents), attending.head_loops, head)
        self._block, self._buffers = block, buffers_of(self._steps)
        self._make_copiers()
        element, grid = attending.op.total.type, (schedule.warps, 1)
        self._scores, self._result = (
            Share(register_tile([tile.rows, columns], element, schedule.instruction, grid))
            for columns in (tile.keys, tile.columns)
        )
        self._weights = self._scores.totals
        if not schedule.holds_weights:
            self._weights = shared_tile(block, [1, tile.rows, tile.keys], element)
        last_row = index.minimum(self._rows - self._first_row, tile.rows) - 1

        def point_at(row: Index) -> Point:
            """A row beyond the last repeats it."""
            return self._at(row if self._rows % tile.rows == 0 else index.minimum(row, last_row))

        self._masks = Masks(self._steps[0], attending, tile, self._keys, point_at, self._buffers)
        # The second product rounds its weights. Over many keys that averages out, and over a few
        # it mostly cancels if the divisor is a sum of the same rounded weights.
        summed_as = attending.value.dtype if self._masks.is_short else self._result.dtype
        self._softmax = RunningSoftmax(self._result, attending.op.scale, summed_as)
        self._start_copy(self._query, self._depth, 0, 0)
        self._finish(self._walk(*self._masks.trim(*self._own_steps(), block)))

    def _at(self, row: Index, column: Index = 0) -> Point:
        loops = self._attending.op.rows, len(self._extents) - 1
        return placed(self._corner, loops, [self._first_row + row, column])

    def _own_steps(self) -> tuple[Index, Index]:
        """The range of the stages of keys that this block's part has, and its queries may see."""
        count = index.ceildiv(self._masks.seen_by(self._tile.rows - 1), self._tile.keys)
        if self._parts == 1:
            return 0, index.computed(count)
        return count * self._part // self._parts, count * (self._part + 1) // self._parts

    def _key_side(self, first: Index) -> Side:
        def exists(key: Index) -> ir.Value | None:
            return exists_within(first, self._keys, self._tile.keys, key)

        def point_at(key: Index) -> Point:
            return self._attending.score_at(self._at(0), first + key)

        return Side(self._tile.keys, point_at, exists)

    def _make_copiers(self) -> None:
        tile, schedule, scoring = self._tile, self._schedule, self._scoring
        rows = Side(
            tile.rows,
            lambda row: self._attending.score_at(self._at(row), 0),
            partial(exists_within, self._first_row, self._rows, tile.rows),
        )
        has_column = partial(exists_within, 0, self._extents[-1], tile.columns)
        columns = Side(tile.columns, partial(self._at, 0), has_column)
        self._query, self._key, self._value = (
            Copier(*own, self._block, self._buffers)
            for own in (
                (scoring.left, schedule.query, rows, tile.depth, 1),
                (scoring.right, schedule.key, self._key_side(0), tile.depth, schedule.stages),
                (self._attending.value, schedule.value, columns, tile.keys, schedule.stages),
            )
        )
        piece = PIECE // scoring.left.dtype.itemsize
        self._depth = Terms(scoring.nest.static_extents()[-1:], tile.depth, piece)
        self._length = Terms([self._keys], tile.keys, piece)

    def _start_copy(self, copier: Copier, terms: Terms, first: Index, stage: Index) -> None:
        for write in copier.load(terms, [terms.carried(first)], not terms.fill_their_stages):
            write(stage)

    def _fill(self, step: Index, stop: Index, stage: Index) -> None:
        def copy() -> None:
            first = step * self._tile.keys
            self._start_copy(self._key.moved_to(self._key_side(first)), self._depth, 0, stage)
            self._start_copy(self._value, self._length, first, stage)

        control.when(index.compare("slt", step, stop), copy)
        tiles.CommitCopiesOp.create()

    def _multiply(self, into: Share, left: ir.Value, major: str, by: Copier, stage: Index) -> None:
        tiles.MultiplyOp.create(
            totals=into.totals,
            left=left,
            right=by.tile,
            stage=index.value(stage),
            majors=(major, by.major),
        )
        tiles.AwaitMultiplyOp.create(totals=into.totals, pending=0)

    def _walk(self, start: Index, stop: Index) -> State:
        """Gives the softmax's last state."""
        stages, scores = self._schedule.stages, self._scores
        if self._schedule.query.rounds:
            tiles.CommitCopiesOp.create()
            tiles.AwaitCopiesOp.create(pending=0)
            self._query.round(0)
        for stage in range(stages - 1):
            self._fill(start + stage, stop, stage)
        zero = Scalar.constant(0, scores.dtype)

        def one_step(is_at_an_edge: bool, step: Index, state: State) -> State:
            current, free = map(narrow.from_word, state[:2])
            tiles.AwaitCopiesOp.create(pending=stages - 2)
            for copier in (self._key, self._value):
                copier.round(current)
            tiles.StageBarrierOp.create(totals=scores.totals)
            self._fill(step + stages - 1, stop, free)
            scores.fill([zero] * len(scores.rows))
            self._multiply(scores, self._query.tile, self._query.major, self._key, current)
            masked = self._masks.apply(scores, step * self._tile.keys, is_at_an_edge)
            weights, softmax = self._softmax.take_in(masked, state[2:])
            scores.write(weights)
            if not self._schedule.holds_weights:
                rounds = self._schedule.value.rounds
                tiles.StoreFactorOp.create(totals=scores.totals, tile=self._weights, rounds=rounds)
                tiles.StageBarrierOp.create(totals=scores.totals)
            self._multiply(self._result, self._weights, "k", self._value, current)
            return [next_stage(state[0], stages), state[0], *softmax]

        state: State = [narrow.to_word(0), narrow.to_word(stages - 1), *self._softmax.start()]
        masks = self._masks
        if masks.has_an_edge and not masks.is_short:  # Only the last stages need test each key.
            edge = index.maximum(index.minimum(masks.seen_by(0) // self._tile.keys, stop), start)
            state, start = control.for_range(start, edge, state, partial(one_step, False)), edge
        state = control.for_range(start, stop, state, partial(one_step, masks.has_an_edge))
        tiles.AwaitCopiesOp.create(pending=0)
        return state[2:]

    def _finish(self, state: State) -> None:
        op, result, (maxima, sums) = self._attending.op, self._result, self._softmax.finish(state)
        epilogue = Epilogue(self._steps[1], self._block, self._buffers, self._schedule.staged_rows)

        def store(*first: Index) -> None:
            def point_at(row: Index, column: Index) -> Point:
                return [*first, *self._at(row, column)[len(first) :]]

            rows = self._rows - self._first_row
            epilogue.emit(result.totals, ResultTile(rows, 0, self._extents[-1], point_at))

        if not op.parts:
            rows = zip(result.read(), sums, strict=True)
            result.write([normalized(row, total, op.zeros, self._keys) for row, total in rows])
            store()
            return
        store(self._part, 0)
        for plane, numbers in enumerate((maxima, sums), start=1):
            result.fill(numbers)
            store(self._part, plane)
