"""A bitonic sort of each run in shared memory, and merges in which each pair finds its own place.

A tie goes by position, so no two pairs are equal, and the order is that of a stable sort.
"""

from functools import partial

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects import dtypes
from terrace_dialects.dtypes import BOOL, I32, I64, U32, U64
from terrace_dialects.ops import routines
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import Block
from terrace_passes.gpu.memory import load_run, store_run
from terrace_passes.gpu.routines.routine import Array, Routine, bit_length, less, shifted
from terrace_passes.gpu.target import WARP

_MOST_THREADS = 512


def _ordinal(key: Scalar, descending: bool) -> Scalar:
    """An unsigned number that is in the keys' order. NaN is largest, and the two zeros tie."""
    unsigned, bits = (U64, 64) if key.dtype.itemsize == 8 else (U32, 32)
    sign, ones = 2 ** (bits - 1), 2**bits - 1
    if key.is_float:
        word = key.eq(0).select(key.like(0), key).bitcast(unsigned)
        flipped = (word < sign).select(word | sign, word.op("arith.xori", ones))
        ordinal = key.eq(key).select(flipped, ones)
    else:
        word = key.cast(np.dtype(f"{'i' if key.is_signed else 'u'}{bits // 8}")).cast(unsigned)
        ordinal = word.op("arith.xori", sign) if key.is_signed else word
    return ordinal.op("arith.xori", ones) if descending else ordinal


class SortRuns(Routine):
    def __init__(self, op: routines.SortRunsOp) -> None:
        super().__init__(op)
        self._keys, self._pairs = Array(op.keys, op.element), Array(op.destination)
        rows, self._columns = self._keys.shape
        self._counts = [rows, index.ceildiv(self._columns, op.length)]
        self.threads = min(max(op.length // 2, WARP), _MOST_THREADS)
        self._dtypes = U64 if op.element.itemsize == 8 else U32, I32

    def blocks(self) -> Index:
        return index.product(self._counts)

    def _read(self, place: Index) -> list[Scalar]:
        pairs = zip(self._shared, self._dtypes, strict=True)
        return [Scalar(load_run(array, [place], 1)[0], dtype) for array, dtype in pairs]

    def _write(self, place: Index, pair: list[Scalar]) -> None:
        for array, part in zip(self._shared, pair, strict=True):
            store_run([part.value], array, [place])

    def _exchange(self, low: Index, high: Index) -> None:
        first, second = self._read(low), self._read(high)
        is_tie = first[0].eq(second[0])
        swaps = (second[0] < first[0]) | (is_tie & (second[1] < first[1]))

        def swap() -> None:
            self._write(low, second)
            self._write(high, first)

        when(swaps.value, swap)

    def emit(self, block: Block) -> None:
        row, run = narrow.unravel(block.number, self._counts)
        first = run * self.op.length
        count = index.minimum(self._columns - first, self.op.length)
        self._shared = [block.shared([self.op.length], dtypes.to_storage(x)) for x in self._dtypes]

        def load(place: Index) -> None:
            ordinal = _ordinal(self._keys.read(row, first + place), self.op.descending)
            self._write(place, [ordinal, Scalar(narrow.to_word(place), I32)])

        def store(place: Index) -> None:
            ordinal, position = self._read(place)
            pair = ordinal.cast(U64), position.cast(I64) + Scalar.from_index(first)
            self._pairs.store([row, first + place, 0], [x.value for x in pair])

        block.share(count, load)
        gpu.barrier()
        levels = bit_length(count - 1)
        control.scf_for(levels, [], partial(self._merge, block, count, shifted(1, levels) // 2))
        block.share(count, store)

    def _merge(self, block: Block, count: Index, pairs: Index, level: Index, _: State) -> State:
        """Its first exchange mirrors, so that all go one way, and missing keys can stay absent."""

        def exchange_all(number: Index, _: State) -> State:
            distance = Scalar(narrow.to_word(shifted(1, level - number)), I32)
            is_first = Scalar(index.compare("eq", number, 0), BOOL)
            flipped = is_first.select(distance * 2 - 1, distance)

            def exchange(pair: Index) -> None:
                own = Scalar(narrow.to_word(pair), I32)
                low = own * 2 - (own & (distance - 1))
                high = narrow.from_word(low.op("arith.xori", flipped).value)
                when(less(high, count), lambda: self._exchange(narrow.from_word(low.value), high))

            block.share(pairs, exchange)
            gpu.barrier()
            return []

        return control.scf_for(level + 1, [], exchange_all)


class MergeRuns(Routine):
    def __init__(self, op: routines.MergeRunsOp) -> None:
        super().__init__(op)
        self._pairs, self._merged = map(Array, op.operands)
        rows, self._columns, _ = self._pairs.shape
        self._counts = [rows, index.ceildiv(self._columns, self.threads)]

    def blocks(self) -> Index:
        return index.product(self._counts)

    def _at_most_count(self, size: Index) -> Index:
        return index.minimum(size, self.op.count) if self.op.count else size

    def _before(
        self, row: Index, start: Index, size: Index, own: Scalar, wins_ties: ir.Value
    ) -> Index:
        """How many of a run's pairs come before one that is in another run."""

        def halve(bounds: State) -> State:
            low, high = map(index.of, bounds)
            middle = index.computed((low + high) // 2)
            other = self._pairs.read(row, start + middle, 0).cast(U64)
            precedes = values.select(wins_ties, (other <= own).value, (other < own).value)
            moved = index.select(precedes, middle + 1, low), index.select(precedes, high, middle)
            return list(map(index.value, moved))

        bounds = [index.value(0), index.value(size)]
        return index.of(control.while_loop(bounds, lambda x: less(*map(index.of, x)), halve)[0])

    def emit(self, block: Block) -> None:
        row, part = narrow.unravel(block.number, self._counts)
        place, columns, op = part * block.threads + block.thread, self._columns, self.op
        bits = index.ceildiv(bit_length(index.ceildiv(columns, op.length) - 1), op.rounds)
        width = index.computed(shifted(op.length, bits * op.number))
        whole = index.computed(shifted(width, bits))
        own_start, first = (index.operate("arith.andi", place, -n) for n in (width, whole))

        def move() -> None:
            pair = self._pairs.stored([row, place, 0], 2)

            def count_in(number: Index, state: State) -> State:
                start = first + number * width
                size = self._at_most_count(index.minimum(columns - start, width))
                size = index.select(index.compare("eq", start, own_start), 0, size)
                before = self._before(
                    row, start, size, Scalar(pair[0], U64), less(start, own_start)
                )
                return [index.value(index.of(state[0]) + before)]

            runs = index.ceildiv(index.minimum(columns - first, whole), width)
            rank = index.of(control.scf_for(runs, [index.value(place - own_start)], count_in)[0])
            is_wanted = less(rank, op.count) if op.count else None
            when(is_wanted, lambda: self._merged.store([row, first + rank, 0], pair))

        is_read = less(place - own_start, op.count) if op.count else None
        when(values.all_of(less(place, columns), is_read), move)
