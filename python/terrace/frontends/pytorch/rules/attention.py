"""Scaled dot-product attention."""

import math

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _with_heads(x: Tensor, heads: Dim) -> Tensor:
    """Repeat each head of keys or values for the queries' heads that share it."""
    *batch, own, length, width = x.shape
    copies = ops.broadcast(ops.unsqueeze(x, [-3]), (*batch, own, heads // own, length, width))
    return ops.reshape(copies, (*batch, heads, length, width))


@rule("scaled_dot_product_attention")
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if dropout_p:
        raise NotSupported("dropout is for training; call .eval() on the model")
    query, key, value = map(node.operand, (query, key, value))
    if enable_gqa:
        key, value = (_with_heads(x, query.shape[-3]) for x in (key, value))
    factor = 1 / composites.sqrt(node.operand(query.shape[-1])) if scale is None else scale
    scores = ops.matmul(query, ops.move_axis(key, -1, -2)) * factor
    if is_causal:
        rows, columns = map(ops.iota, scores.shape[-2:])
        scores = ops.select(columns <= ops.unsqueeze(rows, [1]), scores, -math.inf)
    if attn_mask is not None and attn_mask.dtype == dtypes.BOOL:
        attn_mask = ops.select(attn_mask, node.operand(0), -math.inf)
    if attn_mask is not None:
        scores += node.operand(attn_mask)
    weights = composites.softmax(scores, [-1])
    if attn_mask is not None:
        # A query that may attend to nothing gives zeros, where softmax gives NaN.
        weights = ops.select(ops.equal(ops.reduce("max", scores, [-1]), -math.inf), 0, weights)
    return ops.matmul(weights, value)
