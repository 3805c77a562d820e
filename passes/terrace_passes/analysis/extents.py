"""How long a step's loops are, and which of them moves through memory in order."""

from dataclasses import dataclass

from terrace_dialects import bindings
from terrace_passes.analysis.step import Step
from terrace_passes.builders import index
from terrace_passes.builders.index import Loop
from terrace_passes.builders.nest import Nest, Read


@dataclass(frozen=True)
class Extent:
    """The length of a loop: its own if that is fixed, and otherwise a typical one."""

    size: int
    is_fixed: bool = True
    step: int = 1
    """Tiles must start at multiples of this, because an indexing map divides the loop by it."""


def extents_of(step: Step) -> list[Extent]:
    facts = zip(step.typical_extents, step.first.static_extents(), step.granules, strict=True)
    return [Extent(size, fixed != bindings.DYNAMIC, granule) for size, fixed, granule in facts]


def is_strided(read: Read, loop: int) -> bool:
    """Whether neighbouring points along `loop` read elements that are apart in memory."""
    *outer, last = read.moving_position or [0]
    moves_by_one = index.factor_of(Loop(loop), last) == 1
    return loop in index.loops_in(*outer) or (loop in index.loops_in(last) and not moves_by_one)


def vector_loop_of(nest: Nest, extents: list[Extent]) -> int:
    """The result's innermost loop, unless the innermost reduced one reads more in order."""
    moving = [loop for loop, n in enumerate(extents) if n.size > 1 or not n.is_fixed]
    outer, inner = [i for i in moving if i < nest.rank], [i for i in moving if i >= nest.rank]
    candidates = outer[-1:] + inner[-1:]
    return min(candidates, key=lambda i: sum(is_strided(r, i) for r in nest.data_reads), default=0)
