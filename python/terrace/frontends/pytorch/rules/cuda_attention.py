"""The fused forms of attention on a GPU. Their results after the first serve gradients.

These are rules, since a decomposition would give other strides than the views after it were traced
for.
"""

from typing import Any

from terrace.frontends.pytorch import registry
from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor

_FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = 1, 2


@rule("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def fused(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    compute_log_sumexp: bool = False,
    return_debug_mask: bool = False,
) -> Tensor:
    arguments = {
        "query": query,
        "key": key,
        "value": value,
        "attn_mask": attn_bias,
        "dropout_p": dropout_p,
        "is_causal": is_causal,
        "scale": scale,
        "enable_gqa": query.shape[-3] != key.shape[-3],
    }
    return registry.apply("aten.scaled_dot_product_attention.default", node, arguments)


@rule("_scaled_dot_product_flash_attention")
def flash(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None,
) -> Tensor:
    """Its causal mask lines up the last query with the last key, and not the first ones."""
    queries, keys = query.shape[-2], key.shape[-2]
    if not is_causal or queries == keys:
        return fused(node, query, key, value, None, dropout_p, is_causal, scale)
    is_seen = ops.iota(keys) <= ops.unsqueeze(ops.iota(queries), [1]) + (keys - queries)
    return fused(node, query, key, value, is_seen, dropout_p, False, scale)


@rule("_efficient_attention_forward")
def with_heads_inside(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    custom_mask_type: int,
    compute_log_sumexp: bool,
    scale: float | None,
    **ragged: Any,
) -> Tensor:
    """`torch.nn.attention.bias.causal_lower_right` calls it."""
    if given := [name for name, value in ragged.items() if value is not None]:
        raise NotSupported(f"{given[0]} is not supported")
    query, key, value = (ops.move_axis(x, 1, 2) for x in (query, key, value))
    if custom_mask_type != _FROM_BOTTOM_RIGHT:
        is_causal = custom_mask_type == _FROM_TOP_LEFT
        result = fused(node, query, key, value, bias, dropout_p, is_causal, scale)
    elif bias is None:
        result = flash(node, query, key, value, dropout_p, True, False, scale)
    else:
        raise NotSupported("a bias with a causal mask from the bottom right is not supported")
    return ops.move_axis(result, 2, 1)
