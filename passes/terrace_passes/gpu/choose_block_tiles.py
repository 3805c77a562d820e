from collections import defaultdict
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.attributes import Attribute
from terrace_dialects.workspace import Workspace
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.contraction import Contraction, Factor
from terrace_passes.analysis.step import Step, forget_typical_extents, steps_in
from terrace_passes.framework import module_pass
from terrace_passes.gpu.emitters import kernel_steps
from terrace_passes.gpu.pack_weights import is_tf32
from terrace_passes.gpu.steps.attention_schedule import ATTENTION, schedule_attention
from terrace_passes.gpu.steps.block_schedule import BLOCKS, is_tiled, planners
from terrace_passes.gpu.steps.points import POINTS, schedule_points
from terrace_passes.gpu.steps.rows import ROWS, schedule_rows
from terrace_passes.gpu.steps.vectors import runs_along_the_sum
from terrace_passes.gpu.target import TF32, GpuTarget
from terrace_passes.gpu.thread import leading_steps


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


def calls_by_kernel(module: ir.Module) -> dict[str, list[func.CallOp]]:
    calls = defaultdict[str, list[func.CallOp]](list)
    for call in host.calls(module):
        calls[call.callee.value].append(call)
    return calls


def choose_schedule(
    steps: list[Step], calls: list[func.CallOp], target: GpuTarget, may_round: bool
) -> tuple[Attribute[Any], Any]:
    """For all the leading steps of a kernel."""
    step, contraction = steps[0], Contraction.of(steps[0].first)
    if Attending.of(steps[-1].first):
        return ATTENTION, schedule_attention(steps, target, may_round)
    if contraction and is_tiled(step.first):
        factors = contraction.left, contraction.right
        rounded = [may_round and _is_rounded(factor, calls) for factor in factors]
        return BLOCKS, [planner.schedule(rounded) for planner in planners(step, target, may_round)]
    if len(steps) > 1 or runs_along_the_sum(step):
        return ROWS, schedule_rows(steps, target)
    return POINTS, schedule_points(step, target)


@module_pass
def choose_block_tiles(module: ir.Module) -> None:
    """Decide what each block and each thread of a GPU kernel computes, and record that.

    A schedule that is already there, such as a tuned one, is kept.
    """
    target, may_round, calls = GpuTarget.of(module), bool(TF32.get(module)), calls_by_kernel(module)
    for kernel in focus.each(host.kernels(module)):
        steps, own_calls = steps_in(kernel.entry_block), calls[kernel.sym_name.value]
        if (leaders := leading_steps(steps)) and not leading_steps(
            kernel_steps(kernel.entry_block)
        ):
            attribute, schedule = choose_schedule(leaders, own_calls, target, may_round)
            for step in leaders:
                attribute.set(step.first.op, schedule)
        forget_typical_extents(steps)
