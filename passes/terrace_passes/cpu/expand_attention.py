from torch_mlir import ir

from terrace_dialects import composites, dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.recognize_attention import recognize

_LEAST_KEYS = 256
"""With fewer, scores stay in cache anyway, and two plain matmuls are as fast."""
_WIDEST_HEAD = 256
"""A task keeps a block of each tensor on its stack."""


def _suits_blocks(dtype: DType, keys: Dim, *heads: Dim) -> bool:
    fit = all(
        isinstance(size, int) and 0 < size <= _WIDEST_HEAD and size % 8 == 0 for size in heads
    )
    is_long = not isinstance(keys, int) or keys >= _LEAST_KEYS
    return fit and is_long and dtypes.arithmetic_type(dtype) == dtypes.F32


def _expand(op: ops.AttentionOp) -> Tensor | None:
    stays = _suits_blocks(op.dtype, *op.key.shape[-2:], op.value.shape[-1])
    return None if stays else composites.spell_out(op).result


@module_pass
def recognize_attention(module: ir.Module) -> None:
    """Make one `terrace.attention` of two matmuls around a softmax, with their scales and masks.

    It also takes in the casts that exporters put between them. Attention that `expand-attention`
    would spell out again is left as it is.
    """
    recognize(module, lambda op: _suits_blocks(op.dtype, op.left.shape[-1], op.shape[-1]))


@module_pass
def expand_attention(module: ir.Module) -> None:
    """Spell short attention out as two matmuls around a softmax, for fusion to find its tiles.

    Short means fewer than 256 keys. The same goes for attention in f64, and for a head whose size
    is symbolic, over 256 or no multiple of 8.
    """
    rewrite(module, {ops.AttentionOp: _expand})
