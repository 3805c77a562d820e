from torch_mlir import ir

from terrace_passes.analysis.attention import Attending, is_in_attention
from terrace_passes.analysis.step import Step
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import Kernel, mark_chains
from terrace_passes.gpu.steps.block_schedule import is_tiled
from terrace_passes.gpu.steps.row_chains import share_rows
from terrace_passes.gpu.thread import FOLLOWS, can_follow, leading_steps


def _joins(step: Step, kernel: Kernel) -> bool:
    steps = [step, *leading_steps(kernel.steps)]
    if attending := Attending.of(steps[-1].first):
        return attending.scores.source == step.last.op.result
    is_staged = any(is_tiled(x.first) or is_in_attention(x.first) for x in steps)
    return not is_staged and share_rows(steps)


def _joins_as_a_result(step: Step, kernel: Kernel) -> bool:
    """If a lone map then follows the step, this marks it so."""
    if len(kernel.steps) == 1 and can_follow(kernel.steps[0], step):
        FOLLOWS.put_on(kernel.steps[0].first.op)
        return True
    return not step.reduction and _joins(step, kernel)


@module_pass
def fuse_rows(module: ir.Module) -> None:
    """Mark the results that the threads of a row can keep in their registers.

    That makes one kernel of a softmax or a norm, however it was written, and of attention. A sum
    that a norm reads, and that is needed later too, becomes a second result of the norm's kernel.
    So does a map of nothing but one result, such as a copy in half precision, of any kernel.
    """
    mark_chains(module, _joins, _joins_as_a_result)
