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


def _scale(node: Node, query: Tensor, given: float | None) -> Tensor | float:
    return 1 / composites.sqrt(node.operand(query.shape[-1])) if given is None else given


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
    given = query, key, value
    query, key, value = (ops.with_rank(x, max(x.rank, 3)) for x in given)
    if not enable_gqa:
        (heads,) = ops.broadcast_shape(*(x.shape[-3:-2] for x in (query, key, value)))
        query = ops.broadcast(query, (*query.shape[:-3], heads, *query.shape[-2:]))
    if key.shape[-3] != value.shape[-3]:
        key, value = (_with_heads(x, query.shape[-3]) for x in (key, value))
    wide = dtypes.arithmetic_type(node.dtype)
    if attn_mask is not None and attn_mask.dtype == dtypes.BOOL:
        attn_mask = composites.bias_of(attn_mask, wide)
    result = ops.attention(
        query,
        key,
        value,
        _scale(node, query, scale),
        bias=None if attn_mask is None else node.operand(attn_mask),
        causal=is_causal,
        zeros="never" if attn_mask is None else "empty",
    )
    return ops.squeeze(result, [0]) if max(x.rank for x in given) == 2 else result


@rule("_scaled_dot_product_flash_attention_for_cpu")
def with_log_sum_exp(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    """A query that sees no key has 0 for its second result."""
    result = attention(node, query, key, value, attn_mask, dropout_p, is_causal, scale, True)
    keys = ops.move_axis(_with_heads(node.operand(key), query.shape[-3]), -1, -2)
    scores = ops.matmul(node.operand(query), keys) * _scale(node, query, scale)
    if attn_mask is not None:
        scores += node.operand(attn_mask)
    if is_causal:
        rows, columns = map(ops.iota, scores.shape[-2:])
        scores = ops.select(columns <= ops.unsqueeze(rows, [1]), scores, -math.inf)
    total = ops.squeeze(composites.log_sum_exp(scores, [-1]), [-1])
    return [result, ops.select(ops.equal(total, -math.inf), 0, total)]
