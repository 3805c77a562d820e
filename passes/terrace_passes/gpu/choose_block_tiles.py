from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.workspace import Workspace
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.contraction import Contraction, Factor
from terrace_passes.analysis.step import Step, forget_typical_extents, steps_in
from terrace_passes.framework import module_pass
from terrace_passes.gpu.pack_weights import is_tf32
from terrace_passes.gpu.steps import kernel_steps
from terrace_passes.gpu.steps.block_schedule import BLOCKS, is_tiled, planners
from terrace_passes.gpu.steps.points import POINTS, schedule_points
from terrace_passes.gpu.steps.rows import ROWS, schedule_rows
from terrace_passes.gpu.steps.vectors import runs_along_the_sum
from terrace_passes.gpu.target import TF32, GpuTarget


def _is_rounded(factor: Factor, calls: list[func.CallOp]) -> bool:
    """Whether every call gives it weights that are exact as tf32."""
    if (
        factor.dtype != dtypes.F32
        or not factor.access
        or bindings.producer(source := factor.access.read.source)
    ):
        return False
    given = [bindings.producer(call.operands[source.arg_number]) for call in calls]
    weights = Workspace.current().weights
    return all(isinstance(op, ops.WeightOp) and is_tf32(weights[op.key]) for op in given)


def _choose(
    steps: list[Step], calls: list[func.CallOp], target: GpuTarget, may_round: bool
) -> None:
    step, contraction = steps[0], Contraction.of(steps[0].first)
    if contraction and is_tiled(step.first):
        rounded = [
            may_round and _is_rounded(x, calls) for x in (contraction.left, contraction.right)
        ]
        BLOCKS.set(step.first.op, [x.schedule(rounded) for x in planners(step, target, may_round)])
    elif len(steps) > 1 or runs_along_the_sum(step):
        schedule = schedule_rows(steps, target)
        for own in steps:
            ROWS.set(own.first.op, schedule)
    else:
        POINTS.set(step.first.op, schedule_points(step, target))


@module_pass
def choose_block_tiles(module: ir.Module) -> None:
    """Decide what each block and each thread of a GPU kernel computes, and record that.

    A schedule that is already there is kept.
    """
    target, may_round = GpuTarget.of(module), bool(TF32.get(module))
    calls: dict[str, list[func.CallOp]] = {}
    for call in host.calls(module):
        calls.setdefault(call.callee.value, []).append(call)
    for kernel in focus.each(host.kernels(module)):
        steps = steps_in(kernel.entry_block)
        if steps and not kernel_steps(kernel.entry_block):
            _choose(steps, calls.get(kernel.sym_name.value, []), target, may_round)
        forget_typical_extents(steps)
