import math

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import host
from terrace_passes.emit import index, shaped
from terrace_passes.emit.index import Loop, Quotient, Remainder
from terrace_passes.emit.nest import Nest, Read
from terrace_passes.framework import module_pass
from terrace_passes.legalize.sizes import TYPICAL
from terrace_passes.target import Target
from terrace_passes.tile.schedule import Extent, Schedule, schedule_contraction, schedule_map
from terrace_passes.tile.stages import Stages

_CHAINS = 4
"""Registers that a reduction accumulates at once, to hide the latency of each step."""


def _extents(stages: Stages) -> list[Extent]:
    static = stages.first.static_extents()
    typical = bindings.get_attribute(stages.first.op, TYPICAL, static)
    steps = [1] * len(static)
    for position in (i for nest in stages.nests for read in nest.reads for i in read.position):
        for atom in index.atoms(position):
            if isinstance(atom, Quotient | Remainder):
                (loop,) = index.loops_in(atom.dividend)
                steps[loop] = math.lcm(steps[loop], atom.divisor)
    return [
        Extent(max(size, 1), fixed != bindings.DYNAMIC, step)
        for size, fixed, step in zip(typical, static, steps, strict=True)
    ]


def _is_strided(read: Read, loop: int) -> bool:
    """Whether neighbouring points along `loop` read elements that are apart in memory."""
    *outer, last = [
        i for i, size in zip(read.position, read.source.type.shape, strict=True) if size != 1
    ] or [0]
    moves_by_one = index.factor_of(Loop(loop), last) == 1
    return loop in index.loops_in(*outer) or (loop in index.loops_in(last) and not moves_by_one)


def _vector_loop(nest: Nest, extents: list[Extent]) -> int:
    """The result's innermost loop, unless the innermost reduced one reads more in order."""
    moving = [loop for loop, n in enumerate(extents) if n.size > 1 or not n.is_fixed]
    outer, inner = [i for i in moving if i < nest.rank], [i for i in moving if i >= nest.rank]
    candidates = outer[-1:] + inner[-1:]
    return min(candidates, key=lambda i: sum(_is_strided(r, i) for r in nest.data_reads), default=0)


def choose_schedule(stages: Stages, target: Target) -> Schedule:
    nest, extents = stages.first, _extents(stages)
    result, reduced = extents[: nest.rank], extents[nest.rank :]
    element_bytes = shaped.element_bytes(nest.destination.type)
    if nest.panel:
        width = nest.panel.source.type.shape[-1]
        return schedule_contraction(result, reduced, nest.row_loops, width, element_bytes, target)
    # Narrow elements are mostly computed from, or into, 32-bit ones.
    width = target.lanes(max(element_bytes, 4)) * (_CHAINS if reduced else 1)
    work = math.prod(extent.size for extent in reduced)
    return schedule_map(result, work, _vector_loop(nest, extents), width)


@module_pass
def choose_tiles(module: ir.Module) -> None:
    """Decide each kernel's task and register tiles, and record them as `terrace.schedule`."""
    target = Target.of(module)
    for kernel in host.kernels(module):
        stages = Stages.of(kernel.entry_block)
        if stages is None:
            continue
        if Schedule.of(stages.first.op) is None:
            choose_schedule(stages, target).attach(stages.first.op)
        for nest in stages.nests:
            if TYPICAL in nest.op.attributes:
                del nest.op.attributes[TYPICAL]
