"""Whether a factor can be copied to shared memory as it lies, and which way round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.ops import PIECE
from terrace_passes.analysis.contraction import Access, Factor
from terrace_passes.analysis.extents import is_strided
from terrace_passes.builders import index
from terrace_passes.builders.index import Index
from terrace_passes.gpu.steps.vectors import static_strides
from terrace_passes.gpu.target import GpuInstruction
from terrace_passes.target import Major


@dataclass(frozen=True)
class Copy:
    """How a factor gets from global to shared memory."""

    method: Literal["async", "registers"]
    along: Major
    """Where neighbouring threads fetch from. An asynchronous copy cannot turn what it moves."""
    rounds: bool = False

    @property
    def major(self) -> Major:
        return self.along if self.method == "async" else "k"


def _moves_by_pieces(access: Access, loop: int, extent: int, count: int) -> bool:
    """Whether each `count` elements along `loop` are aligned, in order, and padded all or none."""

    def is_aligned(rest: Index) -> bool:
        return loop not in index.loops_in(rest) and index.alignment(rest) % count == 0

    axes = list(zip(access.read.position, static_strides(access.read.source), strict=True))
    address: Index = sum(i * stride for i, stride in axes if isinstance(stride, int))
    beyond = [i * index.alignment(stride) for i, stride in axes if not isinstance(stride, int)]
    beyond += [
        rest
        for i, limit in access.guards
        if loop in index.loops_in(i)
        for rest in (i - index.loop(loop), limit)
    ]
    is_whole = extent != DYNAMIC and extent % count == 0
    return is_whole and all(map(is_aligned, [address - index.loop(loop), *beyond]))


def choose_copy(
    factor: Factor, across: int, terms: Sequence[int], instruction: GpuInstruction, group: int = 0
) -> Copy:
    """`across` is the innermost loop of its rows or columns, which may come in groups."""
    access, extents = factor.access, factor.nest.static_extents()
    if access is None:
        return Copy("registers", "k")
    atoms = (x for i in (*access.read.position, *dict(access.guards)) for x in index.atoms(i))
    divided = [x.dividend for x in atoms if isinstance(x, index.Quotient | index.Remainder)]
    if not index.loops_in(*divided) & set(terms):
        count = PIECE // factor.dtype.itemsize
        if _moves_by_pieces(access, terms[-1], extents[terms[-1]], count):
            return Copy("async", "k")
        can_turn = "mn" in instruction.majors and len(terms) == 1
        if can_turn and _moves_by_pieces(access, across, group or extents[across], count):
            return Copy("async", "mn")
    return Copy("registers", "mn" if is_strided(access.read, terms[-1]) else "k")
