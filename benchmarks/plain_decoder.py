"""A Llama as people write one by hand, with its cache in buffers. It borrows a model's layers."""

from typing import Any

import torch
import torch.nn.functional as F


def _normalized(x: torch.Tensor, norm: Any) -> torch.Tensor:
    return F.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class _Layer(torch.nn.Module):
    def __init__(self, source: Any, config: Any, length: int) -> None:
        super().__init__()
        self.source, self.head = source, config.head_dim
        for name in ("keys", "values"):
            self.register_buffer(
                name, torch.zeros(1, config.num_key_value_heads, length, self.head)
            )

    def forward(
        self, x: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, *turn: torch.Tensor
    ) -> torch.Tensor:
        own, h = self.source.self_attn, _normalized(x, self.source.input_layernorm)
        q, k, v = (
            linear(h).unflatten(-1, (-1, self.head)).transpose(1, 2)
            for linear in (own.q_proj, own.k_proj, own.v_proj)
        )
        self.keys.index_copy_(2, positions, _rotated(k, *turn))
        self.values.index_copy_(2, positions, v)
        attended = F.scaled_dot_product_attention(
            _rotated(q, *turn), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + own.o_proj(attended.transpose(1, 2).flatten(2))
        return x + self.source.mlp(_normalized(x, self.source.post_attention_layernorm))


class PlainDecoder(torch.nn.Module):
    def __init__(self, source: Any, length: int) -> None:
        super().__init__()
        body, self.length = source.model, length
        self.embedding, self.norm, self.head = body.embed_tokens, body.norm, source.lm_head
        self.layers = torch.nn.ModuleList(_Layer(x, source.config, length) for x in body.layers)
        angles = torch.outer(torch.arange(length), body.rotary_emb.inv_freq)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, wanted: torch.Tensor
    ) -> torch.Tensor:
        x, mask = self.embedding(tokens), torch.arange(self.length) <= positions[:, None]
        turn = self.cos[positions], self.sin[positions]
        for layer in self.layers:
            x = layer(x, positions, mask, *turn)
        return self.head(_normalized(x[:, wanted], self.norm))
