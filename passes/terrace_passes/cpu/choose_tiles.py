import math
from dataclasses import replace

from torch_mlir import ir

from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step, forget_typical_extents, steps_in
from terrace_passes.builders import shaped
from terrace_passes.cpu import chain_costs
from terrace_passes.cpu.schedule import (
    Schedule,
    best_rows,
    extents_of,
    schedule_contraction,
    schedule_map,
    vector_loop_of,
)
from terrace_passes.framework import module_pass
from terrace_passes.target import Target

_CHAINS = 4
"""Registers that a reduction accumulates at once, to hide the latency of each step."""


def _schedule_alone(step: Step, target: Target) -> Schedule:
    nest, extents = step.first, extents_of(step)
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
    return schedule_map(result, work, vector_loop_of(nest, extents), width)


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
    for kernel in focus.each(host.kernels(module)):
        steps = steps_in(kernel.entry_block)
        if steps and Schedule.of(steps[-1].first.op) is None:
            for step, schedule in zip(steps, choose_schedules(steps, target), strict=True):
                schedule.attach(step.first.op)
        forget_typical_extents(steps)
