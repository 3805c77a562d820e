import math
from dataclasses import replace

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import host
from terrace_passes.emit import index, shaped
from terrace_passes.emit.index import Loop
from terrace_passes.emit.nest import TYPICAL, Nest, Read
from terrace_passes.emit.step import Step, steps_in
from terrace_passes.framework import module_pass
from terrace_passes.target import Target
from terrace_passes.tile import chain_costs
from terrace_passes.tile.chain import Chain
from terrace_passes.tile.schedule import (
    Extent,
    Schedule,
    best_rows,
    schedule_contraction,
    schedule_map,
)

_CHAINS = 4
"""Registers that a reduction accumulates at once, to hide the latency of each step."""


def _extents(step: Step) -> list[Extent]:
    facts = zip(step.typical_extents, step.first.static_extents(), step.granules, strict=True)
    return [Extent(size, fixed != bindings.DYNAMIC, granule) for size, fixed, granule in facts]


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


def _schedule_alone(step: Step, target: Target) -> Schedule:
    nest, extents = step.first, _extents(step)
    result, reduced = extents[: nest.rank], extents[nest.rank :]
    element_bytes = shaped.element_bytes(nest.destination.type)
    if nest.panel:
        width = nest.panel.source.type.shape[-1]
        return schedule_contraction(result, reduced, nest.row_loops, width, element_bytes, target)
    if nest.separable:
        return schedule_map(result, 2, nest.rank - 1, 2 * target.lanes(element_bytes))
    # Narrow elements are mostly computed from, or into, 32-bit ones.
    width = target.lanes(max(element_bytes, 4)) * (_CHAINS if reduced else 1)
    work = math.prod(extent.size for extent in reduced)
    return schedule_map(result, work, _vector_loop(nest, extents), width)


def schedule_chain(steps: list[Step], tile: list[int], target: Target) -> list[Schedule]:
    """Only the last step's tile is chosen. The others follow from what it reads."""
    sizes, schedules = Chain(steps).typical_sizes(tile), []
    assert sizes
    for step, own in zip(steps, sizes, strict=True):
        schedule = replace(_schedule_alone(step, target), tile=[], order=[])
        if step.first.panel:
            count = math.prod(own[loop] for loop in step.first.row_loops)
            schedule = replace(schedule, rows=best_rows(count, schedule.width, 4, target))
        schedules.append(schedule)
    return [*schedules[:-1], replace(schedules[-1], tile=tile, order=range(len(tile)))]


def choose_schedules(steps: list[Step], target: Target) -> list[Schedule]:
    if len(steps) == 1:
        return [_schedule_alone(steps[0], target)]
    return schedule_chain(steps, chain_costs.best_tile(Chain(steps), target)[0], target)


@module_pass
def choose_tiles(module: ir.Module) -> None:
    """Decide each kernel's task and register tiles, and record them as `terrace.schedule`."""
    target = Target.of(module)
    for kernel in host.kernels(module):
        steps = steps_in(kernel.entry_block)
        if steps and Schedule.of(steps[-1].first.op) is None:
            for step, schedule in zip(steps, choose_schedules(steps, target), strict=True):
                schedule.attach(step.first.op)
        for step in steps:
            if TYPICAL in step.first.op.attributes:
                del step.first.op.attributes[TYPICAL]
