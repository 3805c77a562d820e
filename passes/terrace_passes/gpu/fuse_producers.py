import math

from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.ops import PIECE
from terrace_passes.analysis.attention import are_scores, is_cheap_for_each_head, is_in_attention
from terrace_passes.analysis.contraction import Factor
from terrace_passes.builders import index
from terrace_passes.builders.nest import LABEL, Nest, bare_loop, is_nest
from terrace_passes.framework import module_pass
from terrace_passes.fuse.inlining import inline_producers
from terrace_passes.gpu.steps.block_schedule import is_tiled

_DECODERS = ("cast", "dequantize", "gather", "unpack")
_MOST_DECODERS = 5
"""Unpacking the zero points of blocks, spreading them, a dequantize, and two casts."""


def _is_a_weight(tensor: ir.Value, depth: int = _MOST_DECODERS) -> bool:
    """As it is stored, or decoded from that."""
    op = bindings.producer(tensor)
    if op is None or not is_nest(op):
        return bindings.producer_name(tensor) in ("terrace.weight", "arith.constant")
    nest = Nest(op)
    sources = [*nest.inputs, *(load.operands[0] for load in nest.loads)]
    is_decoder = depth > 0 and LABEL.get(op) in _DECODERS
    return is_decoder and all(_is_a_weight(x, depth - 1) for x in sources)


def _admits(root: Nest, producer: Nest) -> bool | None:
    """A tiled contraction takes in only what its copies can do for nothing.

    That is padding with zeros, whatever keeps rows whole, and for a matmul any transpose.
    Attention's scores take in whatever masks are cheap to compute again for each head.
    A narrow weight is decoded wherever it is read, so that its wide form is never stored.
    """
    if _is_a_weight(producer.op.result) and not is_in_attention(root):
        return True
    if are_scores(root) and not root.is_reduction:
        return is_cheap_for_each_head(producer)
    if not is_tiled(root) and not is_in_attention(root):
        is_a_size = (
            not producer.inputs and not producer.loads and set(producer.static_extents()) <= {1}
        )
        return is_a_size or None
    (element,) = bindings.terminator(producer.body).operands
    access = Factor(producer, element, dtypes.from_mlir(element.type)).access
    if access is None or not access.read.position:
        return False
    position, last = access.read.position, producer.rank - 1
    is_transpose = not access.guards and all(i == 0 or bare_loop(i) is not None for i in position)
    if is_transpose and root.loop_count == root.rank + 1:
        return True
    start, length = position[-1] - index.loop(last), access.read.source.type.shape[-1]
    if not isinstance(start, int) or last in index.loops_in(*dict(access.guards)):
        return False
    is_whole = length == producer.destination.type.shape[-1]
    return is_whole or math.gcd(start, length) * element.type.width % (8 * PIECE) == 0


@module_pass
def fuse_producers(module: ir.Module) -> None:
    """Compute elementwise and data-movement nests inside the one nest that uses them."""
    inline_producers(module, _admits)
