from torch_mlir import ir

from terrace_dialects import composites, ops
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.gpu.steps.attention_schedule import fits_a_block


def _expand(op: ops.AttentionOp) -> Tensor | None:
    sizes = op.key.shape[-1], op.value.shape[-1]
    is_fixed = all(isinstance(size, int) and size > 1 for size in sizes)
    if is_fixed and op.key.shape[-2] not in (0, 1) and fits_a_block(op.key.dtype, *sizes):  # type: ignore[arg-type]
        return None
    return composites.spell_out(op, rounds_weights=True).result


@module_pass
def expand_attention(module: ir.Module) -> None:
    """Spell out, as two matmuls around a softmax, the attention that no one kernel can do.

    That is where a head's size is symbolic or too large for shared memory, or there is one key.
    """
    rewrite(module, {ops.AttentionOp: _expand})
