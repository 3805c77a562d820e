"""Upstream's vectorizer is not used: it cannot number a tile's rows across loops, and on tiled
convolutions it has dropped a transfer's permutation and given wrong numbers."""

from torch_mlir import ir

from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.step import scheduled_steps
from terrace_passes.builders.rewriting import before
from terrace_passes.cpu.registers import vacate
from terrace_passes.cpu.schedule import SCHEDULE
from terrace_passes.cpu.steps import kind_of
from terrace_passes.cpu.steps.attention import Attention
from terrace_passes.cpu.steps.task import Task
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.framework import module_pass


@module_pass
def build_register_tiles(module: ir.Module) -> None:
    """Turn each task's `linalg` ops into `affine` loops around a tile of vector registers.

    A reduction's totals stay in registers from their first value, through the epilogue, to their
    only store. A partial vector is masked, so no lane touches memory beyond the tile.
    """
    target = CpuTarget.of(module)
    for kernel in focus.each(host.kernels(module)):
        steps = scheduled_steps(kernel.entry_block, SCHEDULE.is_on)
        if steps and Attending.of(steps[-1].first):
            with before(steps[-1].last.op):
                scoring, weighing = steps
                Attention(scoring, weighing, target).emit()
        else:
            for step in steps:
                schedule = SCHEDULE.get(step.first.op)
                assert schedule
                with before(step.last.op):
                    if len(steps) > 1:
                        vacate(target)
                    kind_of(step, target).emit(Task(step, schedule, target))
        for op in [op for step in steps for op in step.ops]:
            op.erase()
