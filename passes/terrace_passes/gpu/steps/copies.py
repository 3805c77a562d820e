"""A thread's share of bringing one factor of a contraction into shared memory."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from torch_mlir import ir

from terrace_dialects.ops import PIECE, tiles
from terrace_passes.analysis.contraction import Access, Factor
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State, when
from terrace_passes.builders.index import Index, Loop, Point
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import SHARED_ALIGNMENT, Block, shared_type
from terrace_passes.gpu.steps.copy_choice import Copy
from terrace_passes.gpu.steps.terms import Terms
from terrace_passes.gpu.thread import Buffers, Thread

_WIDEST_SWIZZLE = 128


@dataclass(frozen=True)
class Side:
    """The rows of the left factor that a block needs, or the columns of the right one."""

    span: int
    point_at: Callable[[Index], Point]
    """The point of the result, for an offset into the span."""
    exists: Callable[[Index], ir.Value | None]


def exists_within(first: Index, extent: Index, span: int, offset: Index) -> ir.Value | None:
    """What is left of the extent is clamped, so that each test is of two small numbers."""
    if extent % span == 0:
        return None
    left = narrow.to_word(index.minimum(extent - first, span))
    return values.compare("slt", narrow.to_word(offset), left)


def next_stage(stage: ir.Value, stages: int) -> ir.Value:
    """Round a ring of so many."""
    is_last = values.compare("eq", stage, narrow.to_word(stages - 1))
    return values.select(is_last, narrow.to_word(0), narrow.to_word(narrow.from_word(stage) + 1))


def shared_tile(block: Block, shape: list[int], element: ir.Type) -> ir.Value:
    swizzle = math.gcd(shape[-1] * element.width // 8, _WIDEST_SWIZZLE)
    offset = block.reserve(shape, element, SHARED_ALIGNMENT)
    kind = shared_type(shape, element)
    return tiles.SharedTileOp.create([kind], offset=offset, swizzle=swizzle).result


@dataclass(frozen=True)
class _Piece:
    across: Index
    term: Index
    """Its offsets into the span and into the stage."""
    point: Point
    exists: ir.Value | None
    is_own: ir.Value | None
    """A small tile has too few pieces for every thread to have one."""


class Copier:
    def __init__(
        self,
        factor: Factor,
        copy: Copy,
        side: Side,
        depth: int,
        stages: int,
        block: Block,
        buffers: Buffers,
    ) -> None:
        self._factor, self._copy, self._buffers = factor, copy, buffers
        self._count, element = PIECE // factor.dtype.itemsize, factor.value.type
        shape = [side.span, depth][:: 1 if copy.major == "k" else -1]
        self.tile, self.major = shared_tile(block, [stages, *shape], element), copy.major
        self._depth, self._block = depth, block
        self._pieces = list(self._share(side, block))

    def moved_to(self, side: Side) -> "Copier":
        """One that fills the same tile from other rows or columns."""
        moved = copy.copy(self)
        moved._pieces = list(self._share(side, self._block))
        return moved

    def _share(self, side: Side, block: Block) -> Iterator[_Piece]:
        """Neighbouring threads take pieces that are neighbours in global memory."""
        count, total = self._count, side.span * self._depth // self._count
        for first in range(0, total, block.threads):
            number, left = block.thread + first, total - first
            is_own = index.compare("slt", block.thread, left) if left < block.threads else None
            if self._copy.along == "k":
                run = self._depth // count
                across, term = number // run, number % run * count
            elif self._copy.major == "mn":
                run = side.span // count
                across, term = number % run * count, number // run
            else:
                across, term = number % side.span, number // side.span * count
            yield _Piece(across, term, side.point_at(across), side.exists(across), is_own)

    @property
    def columns(self) -> list[Index]:
        return [piece.term for piece in self._pieces]

    def _place(self, piece: _Piece, stage: Index) -> list[ir.Value]:
        within = [piece.across, piece.term][:: 1 if self._copy.major == "k" else -1]
        return list(map(index.value, [stage, *within]))

    def load(
        self, terms: Terms, cursors: State, may_overrun: bool
    ) -> list[Callable[[Index], None]]:
        """Do what need not wait for a free stage. The results do the rest, given that stage."""
        begin = self._locate if self._copy.method == "async" else self._compute
        writers = []
        for piece in self._pieces:
            position = terms.position(cursors, piece.term)
            is_valid = terms.exists(position) if may_overrun else None
            writers.append(partial(self._write, piece, begin(piece, position, is_valid, terms)))
        return list(writers)

    def _write(self, piece: _Piece, create: Callable[..., object], stage: Index) -> None:
        when(piece.is_own, lambda: create(tile=self.tile, place=self._place(piece, stage)))

    def _locate(
        self, piece: _Piece, position: Point, is_valid: ir.Value | None, _: Terms
    ) -> Callable[..., object]:
        """The address has a part that each stage repeats, and a part that all pieces share."""
        access = self._factor.access
        assert access
        buffer, still = self._buffers[access.read.source], [0] * len(position)
        origin = [0] * len(piece.point)
        own, shared, both = (
            buffer.address(access.at(point).read.position)
            for point in ([*piece.point, *still], [*origin, *position], [*origin, *still])
        )
        offset = buffer.offset(own) + buffer.offset(shared - both)
        is_valid = values.all_of(is_valid, *self._tests(access, piece, position))
        is_valid = values.constant(1, integer(1)) if is_valid is None else is_valid
        return partial(
            tiles.CopyAsyncOp.create,
            source=buffer.flat,
            offset=index.value(offset),
            is_valid=is_valid,
        )

    def _tests(self, access: Access, piece: _Piece, position: Point) -> list[ir.Value | None]:
        """A row that does not exist is moved far into the padding, which spares it a test."""
        tests, exists = [], piece.exists
        for guard, (own, limit) in zip(
            access.guards, access.at(piece.point + position).guards, strict=True
        ):
            is_small = self._is_small(guard[0]) and narrow.fits(limit)
            if is_small and exists is not None:
                own, exists = own + index.select(exists, 0, -narrow.LIMIT), None
            tests.append(narrow.below(own, limit, is_small))
        return [*tests, exists]

    def _is_small(self, position: Index) -> bool:
        extents = self._factor.nest.static_extents()
        if isinstance(position, int) or not all(isinstance(x, Loop) for x in position.terms):
            return False
        reach = (abs(n * extents[x.position]) for x, n in position.terms.items())  # type: ignore[union-attr]
        return narrow.fits(abs(position.constant) + sum(reach))

    def _compute(
        self, piece: _Piece, position: Point, is_valid: ir.Value | None, terms: Terms
    ) -> Callable[..., object]:
        thread = Thread(self._buffers, self._count)
        zeros = values.splat(values.constant(0, self._factor.value.type), self._count)

        def compute() -> State:
            # Showing that a piece is aligned lets its lanes share the scale of their block.
            first = position[-1] // self._count * self._count
            mask = thread.lanes_below(first, terms.extents[-1])
            with thread.only(mask):
                point = [*piece.point, *position[:-1], first + thread.lane]
                run = values.splat(thread.evaluate(self._factor, point), self._count)
            return [run if mask is None else values.select(mask, run, zeros)]

        is_valid = values.all_of(is_valid, piece.exists, piece.is_own)
        (run,) = (
            compute() if is_valid is None else control.if_else(is_valid, compute, lambda: [zeros])
        )
        return partial(tiles.StorePieceOp.create, piece=run)

    def round(self, stage: Index) -> None:
        """Each thread rounds the pieces that it has copied, so this needs no barrier."""
        for piece in self._pieces if self._copy.rounds else []:
            self._write(piece, tiles.RoundPieceOp.create, stage)
