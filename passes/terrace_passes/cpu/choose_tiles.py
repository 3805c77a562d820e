from dataclasses import replace

from torch_mlir import ir

from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step, forget_typical_extents, steps_in
from terrace_passes.cpu import chain_costs
from terrace_passes.cpu.schedule import SCHEDULE, Schedule
from terrace_passes.cpu.steps import kind_of
from terrace_passes.cpu.steps.attention import schedule_attention
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.framework import module_pass


def schedule_chain(steps: list[Step], tile: list[int], target: CpuTarget) -> list[Schedule]:
    """Only the last step's tile is chosen. The others follow from what it reads."""
    sizes = Chain(steps).typical_sizes(tile)
    assert sizes
    schedules = [
        kind_of(x, target).schedule_for_box(own) for x, own in zip(steps, sizes, strict=True)
    ]
    return [*schedules[:-1], replace(schedules[-1], tile=tile, order=range(len(tile)))]


def choose_schedules(steps: list[Step], target: CpuTarget) -> list[Schedule]:
    if Attending.of(steps[-1].first):
        return schedule_attention(steps)
    if len(steps) == 1:
        return [kind_of(steps[0], target).schedule()]
    return schedule_chain(steps, chain_costs.best_tile(Chain(steps), target)[0], target)


@module_pass
def choose_tiles(module: ir.Module) -> None:
    """Decide each kernel's task and register tiles, and record them as `terrace.schedule`."""
    target = CpuTarget.of(module)
    for kernel in focus.each(host.kernels(module)):
        steps = steps_in(kernel.entry_block)
        if steps and not SCHEDULE.is_on(steps[-1].first.op):
            for step, schedule in zip(steps, choose_schedules(steps, target), strict=True):
                SCHEDULE.set(step.first.op, schedule)
        forget_typical_extents(steps)
