"""Matmul, and convolution as an implicit matmul, through tiles in shared memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch_mlir import ir
from torch_mlir.dialects import memref

from terrace_passes.analysis.contraction import Factor, Product
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.cpu.accumulation import Point, placed
from terrace_passes.gpu.block import Block, barrier, when
from terrace_passes.gpu.blocks import THREADS, ProductTile
from terrace_passes.gpu.multipliers import LEFT, RIGHT, Multiplier, RegisterTiles, TensorCores
from terrace_passes.vectorize.lanes import Lanes, buffers_of

_TOTALS_PADDING = 8


@dataclass(frozen=True)
class _Slot:
    """An element that this thread brings into shared memory, for each tile of terms."""

    side: int
    place: Index
    k: Index
    point: Point


class ProductEmitter:
    """Rows and columns beyond a ragged edge repeat the last one. Terms beyond it are zero."""

    def __init__(self, step: Step, tile: ProductTile, block: Block) -> None:
        product = Product.of(step.first)
        assert product
        self._step, self._tile, self._block = step, tile, block
        self._thread = Lanes(buffers_of(step), 1)
        self._factors = [self._as_multiplied(side) for side in (product.left, product.right)]
        extents = [index.computed(n) for n in step.first.extents()]
        self._rank, self._inner = step.first.rank, extents[step.first.rank :]
        self._row_extents, self._columns = (
            [extents[i] for i in tile.row_loops],
            extents[self._rank - 1],
        )
        self._rows = index.computed(index.product(self._row_extents))
        self._terms = index.computed(index.product(self._inner))

    def _as_multiplied(self, factor: Factor) -> Factor:
        narrow = factor.narrowed() if self._tile.mma in ("f16", "bf16") else None
        return narrow[1] if narrow else factor

    def emit(self, most_columns: int) -> None:
        """A tile is wider than the block only where it is a whole group of a convolution."""
        passes = index.ceildiv(most_columns, self._tile.columns)

        def one_pass(number: Index, _: State) -> State:
            self._emit_columns(number * self._tile.columns)
            if passes != 1:
                barrier()
            return []

        control.repeat(passes, [], one_pass)

    def _point(self, row: Index, column: Index) -> Point:
        position = index.unravel(row, self._row_extents)
        return [*placed([0] * (self._rank - 1), self._tile.row_loops, position), column]

    def _slots(self, side: int, point_at: Callable[[Index], Point]) -> list[_Slot]:
        """Neighbouring threads fetch neighbouring elements."""
        span, depth = (self._tile.rows, self._tile.columns)[side], self._tile.depth
        runs_along_the_sum = self._factors[side].runs_along_the_sum
        run, thread, slots = depth if runs_along_the_sum else span, self._block.thread, []
        for first in range(0, span * depth // run, THREADS // run):
            across, along = first + thread // run, thread % run
            place, k = (across, along) if runs_along_the_sum else (along, across)
            slots.append(_Slot(side, place, k, point_at(place)))
        return slots

    def _fetch(self, slots: list[_Slot], first: Index) -> State:
        """The slots' elements in the tile that starts at term `first`."""
        fetched: dict[int, ir.Value] = {}
        for k in dict.fromkeys(slot.k for slot in slots):
            own = {i: slot for i, slot in enumerate(slots) if slot.k == k}
            load = partial(self._load, list(own.values()), first + k)
            if self._terms % self._tile.depth == 0:
                elements = load()
            else:
                types = [self._factors[slot.side].value.type for slot in own.values()]
                zeros = [values.constant(0, kind) for kind in types]
                exists = index.compare("slt", first + k, self._terms)
                elements = control.if_else(exists, load, zeros.copy)
            fetched.update(zip(own, elements, strict=True))
        return [fetched[i] for i in range(len(slots))]

    def _load(self, slots: list[_Slot], term: Index) -> State:
        inner = index.unravel(term, self._inner)
        return [self._thread.factor(self._factors[s.side], s.point + inner) for s in slots]

    def _emit_columns(self, first_column: Index) -> None:
        tile, block, start = self._tile, self._block, self._block.top
        assert self._step.fill
        zero = self._step.fill.operands[0]
        multiplier: Multiplier = (
            TensorCores(tile, block) if tile.mma else RegisterTiles(tile, zero.type, block)
        )
        slots = self._slots(LEFT, lambda i: self._point(index.minimum(i, self._rows - 1), 0))
        slots += self._slots(
            RIGHT, lambda i: self._point(0, index.minimum(first_column + i, self._columns - 1))
        )
        count = index.computed(index.ceildiv(self._terms, tile.depth))

        def one_tile(number: Index, state: State) -> State:
            """The next tile travels from global memory while this one is multiplied."""
            fetched, totals = state[: len(slots)], state[len(slots) :]
            for slot, element in zip(slots, fetched, strict=True):
                multiplier.put(slot.side, slot.place, slot.k, element)
            barrier()
            if count != 1:
                fetched = self._fetch(slots, index.minimum(number + 1, count - 1) * tile.depth)
            totals = multiplier.multiply(totals)
            barrier()
            return [*fetched, *totals]

        state = [*self._fetch(slots, 0), *[zero] * len(multiplier.places)]
        totals = control.repeat(count, state, one_tile)[len(slots) :]
        block.top = start
        staged = block.shared([tile.rows, tile.columns + _TOTALS_PADDING], zero.type)
        for place, total in zip(multiplier.places, totals, strict=True):
            memref.store(total, staged, list(map(index.value, place)))
        barrier()
        self._finish(staged, first_column)

    def _finish(self, staged: ir.Value, first_column: Index) -> None:
        """Going through shared memory gives coalesced stores, and one copy of the epilogue."""
        thread, width = self._block.thread, self._tile.columns
        column = thread % width

        def one_row(row: Index, _: State) -> State:
            total = memref.load(staged, [index.value(row), index.value(column)])
            self._thread.finish(self._step, [self._point(row, first_column + column)], [total])
            return []

        when(
            index.compare("slt", first_column + column, self._columns),
            lambda: control.for_range(thread // width, self._rows, [], one_row, THREADS // width),
        )
