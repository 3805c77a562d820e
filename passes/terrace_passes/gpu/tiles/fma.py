"""Plain FMAs. A warp is four rows by eight columns of threads, each with a grid of totals."""

import itertools

from terrace_passes.builders import control, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.gpu.memory import load_run
from terrace_passes.gpu.tiles.multiplier import Held, Multiplier, Operand

_DOWN, _ACROSS = 4, 8


class Fma(Multiplier):
    """Eight neighbouring lanes read one piece of the left tile, or eight rows of the right."""

    row_lanes = _ACROSS

    @property
    def corner(self) -> tuple[Index, Index]:
        row = self.warp // self.across * _DOWN + self.lane // _ACROSS
        return row, self.warp % self.across * _ACROSS + self.lane % _ACROSS

    @property
    def _steps(self) -> tuple[range, range]:
        return range(0, self.rows, self.down * _DOWN), range(0, self.columns, self.across * _ACROSS)

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return list(itertools.product(*self._steps))

    def multiply(self, left: Operand | Held, right: Operand, sums: State) -> State:
        assert isinstance(left, Operand)

        def pieces(factor: Operand, first: Index, steps: range, term: Index) -> list[State]:
            numbers = (factor.tile.number(*factor.place(first + step, term)) for step in steps)
            array = factor.tile.array()
            return [load_run(array, [number], factor.piece) for number in numbers]

        def take_in(number: Index, sums: State) -> State:
            sides = zip((left, right), self.corner, self._steps, strict=True)
            pairs = list(itertools.product(*(pieces(*x, number * left.piece) for x in sides)))
            for k in range(left.piece):
                sums = [
                    values.apply("math.fma", [a[k], b[k], total])
                    for (a, b), total in zip(pairs, sums, strict=True)
                ]
            return sums

        return control.repeat(left.depth // left.piece, sums, take_in)
