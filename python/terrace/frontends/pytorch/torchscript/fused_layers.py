"""The fused ops that a transformer layer calls when it needs no gradients, as ordinary ones."""

from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional as F

_PADDING_MASK = 1


def _attend(sources: tuple[Any, Any, Any], heads: int, given: Any) -> tuple[Any, Any]:
    """The result, and the weights of each head. Whatever is not zero in the mask is hidden."""
    query, key, value = (
        F.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            sources, given.qkv_weight.chunk(3), given.qkv_bias.chunk(3), strict=True
        )
    )
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if given.mask is not None:
        is_padding = given.mask_type == _PADDING_MASK and given.mask.ndim == 2
        hidden = given.mask[:, None, None] if is_padding else given.mask
        scores = scores.masked_fill(hidden != 0, -torch.inf)
    weights = scores.softmax(-1)
    mixed = (weights @ value).transpose(1, 2).flatten(2)
    return F.linear(mixed, given.proj_weight, given.proj_bias), weights


def attention(**arguments: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    given = SimpleNamespace(**arguments)
    result, weights = _attend((given.query, given.key, given.value), given.num_head, given)
    if not given.need_weights:
        return result, None
    return result, weights.mean(1) if given.average_attn_weights else weights


def encoder_layer(src: torch.Tensor, **arguments: Any) -> torch.Tensor:
    given = SimpleNamespace(**arguments)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        x = (F.gelu if given.use_gelu else F.relu)(
            F.linear(x, given.ffn_weight_1, given.ffn_bias_1)
        )
        return F.linear(x, given.ffn_weight_2, given.ffn_bias_2)

    blocks = [
        (
            lambda x: _attend((x, x, x), given.num_heads, given)[0],
            given.norm_weight_1,
            given.norm_bias_1,
        ),
        (feed_forward, given.norm_weight_2, given.norm_bias_2),
    ]
    for block, weight, bias in blocks:
        norm = (given.embed_dim,), weight, bias, given.eps
        src = (
            src + block(F.layer_norm(src, *norm))
            if given.norm_first
            else F.layer_norm(src + block(src), *norm)
        )
    return src
