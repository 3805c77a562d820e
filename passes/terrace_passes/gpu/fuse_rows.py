from torch_mlir import ir

from terrace_passes.analysis.step import Step
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import Kernel, mark_chains
from terrace_passes.gpu import blocks


def _joins(step: Step, kernel: Kernel) -> bool:
    if blocks.is_product(step) or blocks.is_product(kernel.steps[-1]):
        return False
    return blocks.tile_of_rows([step, *kernel.steps]) is not None


@module_pass
def chain_rows(module: ir.Module) -> None:
    """Mark the results that a GPU block can compute for its own rows, in its shared memory.

    That makes one kernel of a softmax or a norm, however it was written.
    """
    mark_chains(module, _joins)
