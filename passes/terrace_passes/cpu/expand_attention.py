from torch_mlir import ir

from terrace_dialects import composites, ops
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


@module_pass
def expand_attention(module: ir.Module) -> None:
    """Spell attention out as two matmuls around a softmax, for fusion to find its own tiles."""
    rewrite(module, {ops.AttentionOp: lambda op: composites.spell_out(op).result})
