"""Walking a contraction's reduced loops a stage at a time, with additions alone."""

from collections.abc import Callable, Iterable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import scf

from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.gpu import narrow


class Terms:
    """The innermost loop counts as padded to whole pieces, so that no piece spans two of its runs.

    A cursor is a position in all the loops. One serves the whole block if a stage never spans two
    runs either. Otherwise each column of pieces that a thread copies has its own.
    """

    def __init__(self, extents: Sequence[Index], depth: int, piece: int) -> None:
        self.extents, self._depth = list(extents), depth
        padded = index.ceildiv(extents[-1], piece) * piece
        self._count = index.product([*extents[:-1], padded])
        self.steps = index.computed(index.ceildiv(self._count, depth))
        self._radices = [*extents[:-1], index.maximum(padded, piece)]
        self._is_uniform = len(extents) == 1 or padded % depth == 0
        self.are_small = all(map(narrow.fits, extents)) and narrow.fits(self._count)
        self._stride = narrow.unravel(depth, self._radices)
        self._columns: list[Index] = [0] if self._is_uniform else []

    @property
    def fill_their_stages(self) -> bool:
        return self._count % self._depth == 0 and self._count == index.product(self.extents)

    def start(self, columns: Iterable[Index]) -> State:
        """The cursors for these offsets into the first stage, as values that a loop can carry."""
        if self._is_uniform:
            return list(map(self.carried, [0] * len(self.extents)))
        self._columns = list(dict.fromkeys(columns))
        return [self.carried(i) for x in self._columns for i in narrow.unravel(x, self._radices)]

    def carried(self, position: Index) -> ir.Value:
        return narrow.to_word(position) if self.are_small else index.value(position)

    def _cursor(self, state: State, number: int) -> State:
        return state[number * len(self.extents) :][: len(self.extents)]

    def position(self, state: State, column: Index) -> Point:
        cursor = self._cursor(state, 0 if self._is_uniform else self._columns.index(column))
        *outer, last = map(narrow.from_word if self.are_small else index.of, cursor)
        return [*outer, last + column if self._is_uniform else last]

    def exists(self, position: Point) -> ir.Value:
        return narrow.below(position[0], self.extents[0], self.are_small)

    def advance(self, state: State) -> State:
        cursors = (self._cursor(state, number) for number in range(len(self._columns)))
        return [value for cursor in cursors for value in self._advanced(cursor)]

    def _advanced(self, cursor: State) -> State:
        """Add a stage's terms, with carries. A cursor of the whole block meets each end exactly."""
        moved, zero = list(cursor), self.carried(0)
        for axis in reversed(range(len(moved))):
            moved[axis] = values.apply(
                "arith.addi", [moved[axis], self.carried(self._stride[axis])]
            )
            if axis:
                radix = self.carried(self._radices[axis])
                wraps = values.compare("eq" if self._is_uniform else "sge", moved[axis], radix)
                rest = (
                    zero if self._is_uniform else values.apply("arith.subi", [moved[axis], radix])
                )
                moved[axis] = values.select(wraps, rest, moved[axis])
                carry = values.select(wraps, self.carried(1), zero)
                moved[axis - 1] = values.apply("arith.addi", [moved[axis - 1], carry])
        return moved

    def loop(self, state: State, body: Callable[[State], State]) -> None:
        """Once for each stage's worth of terms."""
        bounds = map(self.carried, (0, self.steps, 1))
        control.fill_loop(scf.ForOp(*bounds, list(state)), "scf.yield", lambda _, own: body(own))
