"""What the emitter of a multiply instruction says, and what all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import llvm

from terrace_dialects.ops import PIECE
from terrace_passes.builders import values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Point
from terrace_passes.gpu.target import WARP
from terrace_passes.gpu.tiles.layout import SharedTile
from terrace_passes.target import Major


@dataclass(frozen=True)
class Operand:
    """One stage of a factor."""

    tile: SharedTile
    stage: Index
    major: Major

    @property
    def depth(self) -> int:
        return self.tile.columns if self.major == "k" else self.tile.rows

    @property
    def piece(self) -> int:
        return PIECE // self.tile.element_bytes

    @property
    def ptx_type(self) -> str:
        """That in which tensor cores take it. A tensor holds a bf16 as an integer."""
        return {"i8": "s8", "f16": "f16", "i16": "bf16", "f32": "tf32"}[str(self.tile.element)]

    def place(self, across: Index, term: Index) -> Point:
        return [self.stage, across, term] if self.major == "k" else [self.stage, term, across]


@dataclass(frozen=True)
class Held:
    """A left factor in registers, as four words for each 16 rows by 16 terms, row after row."""

    words: State

    @staticmethod
    def of(totals: State, right: Operand) -> "Held":
        """Tensor cores leave totals where they want the same rows and columns of a left factor."""
        half = ir.F16Type.get() if right.ptx_type == "f16" else ir.BF16Type.get()
        pairs = (values.from_lanes(totals[i : i + 2]) for i in range(0, len(totals), 2))
        rounded = (values.apply("arith.truncf", [pair], half) for pair in pairs)
        return Held([llvm.bitcast(values.integer(32), pair) for pair in rounded])

    def fragment(self, row_step: int, term: int, depth: int) -> State:
        return self.words[(row_step * depth + term) // 4 :][:4]


class Multiplier:
    """A thread's totals are in groups of `run` neighbouring columns.

    The warps' rows are interleaved, so that the upper half of the tile is the first half of every
    thread's totals.
    """

    run = 1
    row_lanes = 4
    """The neighbouring lanes that have parts of the same rows."""

    def __init__(self, shape: Sequence[int], grid: Sequence[int], thread: Index) -> None:
        (self.rows, self.columns), (self.down, self.across) = shape, grid
        self.thread, self.warp, self.lane = thread, thread // WARP, thread % WARP

    @property
    def corner(self) -> tuple[Index, Index]:
        """The row and the column of this thread's first total."""
        raise NotImplementedError

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """From there to each group."""
        raise NotImplementedError

    @property
    def count(self) -> int:
        return len(self.offsets) * self.run

    def multiply(self, left: Operand | Held, right: Operand, sums: State) -> State:
        raise NotImplementedError

    def before_barrier(self) -> None:
        """What makes this thread's writes to shared memory visible to the instruction."""

    def wait(self, pending: int, sums: State) -> State:
        return sums


def inline_ptx(text: str, constraints: Sequence[str], operands: State, tied: State = ()) -> State:
    """`tied` are f32 values that it updates, and come first in the numbering of its operands."""
    count = len(tied)
    result = llvm.StructType.get_literal([x.type for x in tied]) if tied else None
    listed = ",".join([*["=f"] * count, *constraints, *map(str, range(count)), "~{memory}"])
    op = llvm.InlineAsmOp(result, [*operands, *tied], text, listed, has_side_effects=True)
    return [llvm.extractvalue(x.type, op.results[0], [i]) for i, x in enumerate(tied)]
