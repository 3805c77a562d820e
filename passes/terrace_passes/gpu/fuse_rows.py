from torch_mlir import ir

from terrace_passes.analysis.step import Step
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import Kernel, mark_chains
from terrace_passes.gpu.steps.block_schedule import is_tiled
from terrace_passes.gpu.steps.row_chains import share_rows


def _joins(step: Step, kernel: Kernel) -> bool:
    steps = [step, *kernel.steps]
    return not any(is_tiled(x.first) for x in steps) and share_rows(steps)


@module_pass
def fuse_rows(module: ir.Module) -> None:
    """Mark the results that the threads of a row can keep in their registers.

    That makes one kernel of a softmax or a norm, however it was written.
    """
    mark_chains(module, _joins)
