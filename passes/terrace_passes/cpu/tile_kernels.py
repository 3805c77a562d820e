from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.step import Step, steps_in
from terrace_passes.builders.rewriting import before
from terrace_passes.cpu.schedule import SCHEDULE, TAIL, Schedule
from terrace_passes.framework import module_pass
from terrace_passes.tile.tiling import tiled


def _note_tail(step: Step, schedule: Schedule) -> None:
    loop = schedule.vector_loop
    if schedule.width == 1 or loop >= step.first.rank or schedule.tile[loop] % schedule.width:
        return
    if (extent := step.first.static_extents()[loop]) > schedule.tile[loop] > 0:
        TAIL.set(step.first.op, extent % schedule.width)


@module_pass
def tile_kernels(module: ir.Module) -> None:
    """Split each kernel into independent tasks, as an `scf.forall` over its scheduled tiles."""
    for kernel in focus.each(host.kernels(module)):
        steps = steps_in(kernel.entry_block)
        if not steps or (schedule := SCHEDULE.get(steps[-1].first.op)) is None:
            continue
        *untiled, end = kernel.entry_block.operations
        _note_tail(steps[-1], schedule)
        with before(end):
            end.operands[0] = tiled(steps, schedule.tile, schedule.order, end.operands[0])
        for op in reversed(untiled):
            if bindings.is_unused(op):
                op.erase()
