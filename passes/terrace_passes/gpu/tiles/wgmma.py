"""`wgmma`: four warps multiply 64 rows by up to 256 columns, straight from shared memory.

It runs on while the threads do other things. Each warp gets 16 of the rows, laid out as
`mma.sync` leaves them. MLIR's own op holds the totals in a struct, which a loop cannot carry in
registers, so the instruction is inline PTX.
"""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import nvvm

from terrace_dialects.ops import PIECE
from terrace_passes.builders import values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer
from terrace_passes.gpu import narrow
from terrace_passes.gpu.block import uniform
from terrace_passes.gpu.tiles.multiplier import Held, Multiplier, Operand, inline_ptx

_ROWS, _WARPS = 64, 4
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def _descriptor(factor: Operand, across: Index, term: int) -> ir.Value:
    """The address, the distance between panels and that between groups of eight rows, in pieces."""
    tile = factor.tile
    leading = tile.panel_bytes // PIECE if factor.major == "mn" else 1
    fixed = leading << 16 | 8 * tile.swizzle // PIECE << 32 | _SWIZZLE_MODES[tile.swizzle] << 62
    start = values.apply("arith.shrui", [tile.address(0), narrow.to_word(4)])
    number = tile.unswizzled(*factor.place(across, term)) // factor.piece
    low = narrow.to_word(narrow.from_word(start) + number + fixed % 2**32)
    high = values.constant(fixed - fixed % 2**32, integer(64))
    return values.apply("arith.ori", [values.apply("arith.extui", [low], integer(64)), high])


class Wgmma(Multiplier):
    run = 2

    def __init__(self, shape: Sequence[int], grid: Sequence[int], thread: Index) -> None:
        super().__init__(shape, grid, thread)
        # Descriptors must be in a warp's uniform registers, and so are best computed there.
        group = uniform(self.warp // _WARPS) if self.down * self.across > 1 else 0
        self._origin = group // self.across * _ROWS, group % self.across * self._width

    @property
    def _width(self) -> int:
        return self.columns // self.across

    @property
    def _steps(self) -> range:
        return range(0, self.rows, self.down * _ROWS)

    @property
    def corner(self) -> tuple[Index, Index]:
        row, column = self._origin
        return row + self.warp % _WARPS * 16 + self.lane // 4, column + self.lane % 4 * 2

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return [(m + i, n) for m in self._steps for n in range(0, self._width, 8) for i in (0, 8)]

    def before_barrier(self) -> None:
        kind = ir.Attribute.parse("#nvvm.proxy_kind<async.shared>")
        nvvm.fence_proxy(kind, space=ir.Attribute.parse("#nvvm.shared_space<cta>"))

    def _text(self, left: Operand | Held, right: Operand) -> str:
        count, kind, is_held = self._width // 2, right.ptx_type, isinstance(left, Held)
        *totals, b = (f"${i}" for i in range(count + (5 if is_held else 2)))
        a = f"{{{', '.join(totals[count:])}}}" if is_held else totals[count]
        turned = (x for x in (left, right) if isinstance(x, Operand) and kind != "tf32")
        turns = "".join(f", {x.major == 'mn':d}" for x in turned)
        return (
            f"wgmma.mma_async.sync.aligned.m64n{self._width}k{2 * right.piece}.f32.{kind}.{kind} "
            f"{{{', '.join(totals[:count])}}}, {a}, {b}, 1, 1, 1{turns};"
        )

    def multiply(self, left: Operand | Held, right: Operand, sums: State) -> State:
        (top, first), count, text = self._origin, self._width // 2, self._text(left, right)
        parts = [sums[i : i + count] for i in range(0, len(sums), count)]
        nvvm.wgmma_fence_aligned()
        for k in range(0, right.depth, 2 * right.piece):
            for i, row in enumerate(self._steps):
                if isinstance(left, Held):
                    a, constraints = left.fragment(i, k, right.depth), "rrrrl"
                else:
                    a, constraints = [_descriptor(left, top + row, k)], "ll"
                factors = [*a, _descriptor(right, first, k)]
                parts[i] = inline_ptx(text, constraints, factors, parts[i])
        nvvm.wgmma_commit_group_sync_aligned()
        return [total for part in parts for total in part]

    def wait(self, pending: int, sums: State) -> State:
        """The totals pass through the last wait, or LLVM would be free to read them before it."""
        if pending:
            nvvm.wgmma_wait_group_sync_aligned(pending)
            return sums
        return inline_ptx("wgmma.wait_group.sync.aligned 0;", [], [], sums)
