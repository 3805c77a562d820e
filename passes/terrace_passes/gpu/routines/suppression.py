"""Greedy non-maximum suppression, 32 boxes at a time.

Each lane has one of those boxes, and the warps share the comparisons. They make a word for each
box, with a bit for each earlier one of the 32 that overlaps it, and its own if it is out anyway.
A block takes the runs between restarts that begin in its part of a row, so classes run together.
"""

from functools import partial, reduce

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.dtypes import BOOL, I64, U32
from terrace_dialects.ops import routines
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import load_run, store_run
from terrace_passes.gpu.routines.routine import Array, Routine, less
from terrace_passes.gpu.target import WARP
from terrace_passes.legalize.arithmetic import SCALAR_RULES, overlap


def _bit(number: Index, is_set: Scalar) -> Scalar:
    return is_set.cast(U32).op("arith.shli", Scalar(narrow.to_word(number), U32))


def _count_bits(word: Scalar) -> Index:
    return word.op("math.ctpop").to_index()


class KeepBoxes(Routine):
    threads = 512

    def __init__(self, op: routines.KeepBoxesOp) -> None:
        super().__init__(op)
        self._boxes, self._threshold, self._result = (
            Array(x, op.element) for x in (op.boxes, op.threshold, op.destination)
        )
        self._candidates, self._restarts = Array(op.candidates, BOOL), Array(op.restarts, BOOL)
        self._limit = Array(op.limit)
        rows, self._length, _ = self._boxes.shape
        self._counts = [rows, index.ceildiv(self._length, self.threads)]

    def blocks(self) -> Index:
        return index.product(self._counts)

    def emit(self, block: Block) -> None:
        self._block, self._warp, self._lane = block, block.thread // WARP, block.thread % WARP
        self._row, part = narrow.unravel(block.number, self._counts)
        self._words = block.shared([block.threads // WARP + 1, WARP], integer(32))
        own_end = index.minimum((part + 1) * block.threads, self._length)

        def one_run(state: State) -> State:
            start = index.of(state[0])
            stop = self._next_run(start + 1, self._length)
            some_boxes = partial(self._some_boxes, start, stop)
            control.for_range(start, stop, [index.value(0)], some_boxes, WARP)
            return [index.value(stop)]

        first = index.value(self._next_run(part * block.threads, own_end))
        control.while_loop([first], lambda state: less(index.of(state[0]), own_end), one_run)

    def _next_run(self, first: Index, stop: Index) -> Index:
        """Where the first one begins, or `stop` if none does before that."""
        none = Scalar.from_index(stop)

        def look(state: State) -> State:
            own = index.minimum(index.of(state[0]) + self._block.thread, stop - 1)
            position = Scalar.from_index(own)
            begins = position.eq(0) | self._restarts.read(self._row, own)
            found = self._block.scan(begins.select(position, none), SCALAR_RULES["min"], none)[1]
            return [index.value(index.of(state[0]) + self._block.threads), found.value]

        def goes_on(state: State) -> ir.Value:
            has_more = Scalar(less(index.of(state[0]), stop), BOOL)
            return (has_more & Scalar(state[1], I64).eq(none)).value

        found = control.while_loop([index.value(first), none.value], goes_on, look)[1]
        return Scalar(found, I64).to_index()

    def _overlaps(self, earlier: list[ir.Value], own: list[ir.Value]) -> Scalar:
        boxes = ([Scalar.load(x, self.op.element) for x in box] for box in (earlier, own))
        return self._threshold.read() < overlap(*boxes)

    def _box(self, position: Index, stop: Index) -> list[ir.Value]:
        return self._boxes.stored([self._row, index.minimum(position, stop - 1), 0], 4)

    def _compare(self, start: Index, stop: Index, first: Index, count: Index) -> Scalar:
        """This warp's part of each box's word."""
        own, warps = self._box(first + self._lane, stop), self._block.threads // WARP

        def with_kept(number: Index, state: State) -> State:
            kept = self._result.stored([self._row, start + number, 0], 4)
            return [(Scalar(state[0], BOOL) | self._overlaps(kept, own)).value]

        none = Scalar.constant(0, BOOL).value
        (is_hit,) = control.for_range(self._warp, count, [none], with_kept, warps)
        word = _bit(self._lane, Scalar(is_hit, BOOL))
        for other in (self._warp + i for i in range(0, WARP, warps)):
            is_earlier = Scalar(less(other, self._lane), BOOL)
            word |= _bit(other, is_earlier & self._overlaps(self._box(first + other, stop), own))
        return word

    def _gather_words(self, stop: Index, first: Index) -> None:
        """The first warp joins the parts, in the last row of shared memory."""
        warps, position = self._block.threads // WARP, first + self._lane
        parts = (Scalar(load_run(self._words, [i, self._lane], 1)[0], U32) for i in range(warps))
        is_candidate = self._candidates.read(self._row, index.minimum(position, stop - 1))
        is_out = (is_candidate & Scalar(less(position, stop), BOOL)).eq(0)
        word = reduce(Scalar.__or__, parts, _bit(self._lane, is_out))
        store_run([word.value], self._words, [warps, self._lane])

    def _choose(self, room: Scalar) -> Scalar:
        """The bits of the boxes that are kept, of which there is room for so many."""
        words = load_run(self._words, [self._block.threads // WARP, 0], WARP)
        kept = Scalar.constant(0, U32)
        left = SCALAR_RULES["min"](SCALAR_RULES["max"](room, room.like(0)), room.like(WARP)).cast(
            U32
        )
        for number, word in enumerate(words):
            stays = (Scalar(word, U32) & (kept | 1 << number)).eq(0) & left.ne(0)
            kept, left = kept | _bit(number, stays), left - stays.cast(U32)
        return kept

    def _some_boxes(self, start: Index, stop: Index, first: Index, state: State) -> State:
        count, is_first_warp = index.of(state[0]), index.compare("eq", self._warp, 0)
        room = self._limit.read() - Scalar.from_index(count)
        word = self._compare(start, stop, first, index.select((room <= 0).value, 0, count))
        store_run([word.value], self._words, [self._warp, self._lane])
        gpu.barrier()
        when(is_first_warp, lambda: self._gather_words(stop, first))
        gpu.barrier()
        kept, position = self._choose(room), first + self._lane

        def record() -> None:
            own = _bit(self._lane, Scalar.constant(1, BOOL))
            stays, place = (kept & own).ne(0), start + count + _count_bits(kept & (own - 1))
            self._result.write([self._row, position, 4], stays)
            when(
                stays.value,
                lambda: self._result.store([self._row, place, 0], self._box(position, stop)),
            )

        when(values.all_of(is_first_warp, less(position, stop)), record)
        gpu.barrier()
        return [index.value(count + _count_bits(kept))]
