"""ONNX Runtime's packing mode, in which a batch's tokens follow each other with no padding.

`offsets` lists the places of those tokens in the padded batch, and then the places of the padding.
"""

from collections.abc import Sequence

from terrace.frontends.onnx.containers import read_size, zeros
from terrace.frontends.onnx.registry import Node, microsoft
from terrace.frontends.onnx.rules import fused_attention
from terrace.frontends.onnx.rules.attention import merge_heads
from terrace_dialects import ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import I32, I64
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _places(offsets: Tensor, count: Dim) -> Tensor:
    expect(offsets.rank == 2, f"token_offset must be a matrix, not {offsets.type}")
    message = "token_offset has {} places for {} tokens"
    ops.require(dims.less_equal(count, offsets.size), message, offsets.size, count)
    return ops.narrow(ops.reshape(offsets, [offsets.size]), 0, 0, count)


def padded(tokens: Tensor, offsets: Tensor) -> Tensor:
    expect(tokens.rank > 1, f"{tokens.type} is not a list of tokens")
    count, *rest = tokens.shape
    room = zeros((offsets.size, *rest), tokens.dtype)
    filled = ops.scatter(room, _places(offsets, count), tokens, wrap=False)
    return ops.reshape(filled, (*offsets.shape, *rest))


def _packed(x: Tensor, offsets: Tensor, count: Dim) -> Tensor:
    rows = ops.reshape(x, (offsets.size, x.shape[2]))
    return ops.gather(rows, _places(offsets, count), 0, wrap=False)


@microsoft("RestorePadding")
def restore_padding(node: Node, tokens: Tensor, offsets: Tensor) -> Tensor:
    return padded(tokens, offsets)


@microsoft("RemovePadding")
def remove_padding(node: Node, x: Tensor, lengths: Tensor) -> list[Tensor]:
    expect(x.rank == 3, f"{x.type} is not a batch of sequences")
    batch, longest, _ = x.shape
    lengths = ops.conform(lengths, [batch], "sequence_token_count")
    lengths = ops.wrap_indices(lengths, longest + 1, wrap=False)
    is_padding = ops.cast(ops.iota(longest) >= ops.unsqueeze(lengths, [1]), I32)
    order = ops.argsort(ops.reshape(is_padding, [batch * longest]), 0)
    offsets = ops.reshape(order, (batch, longest))
    tokens = _packed(x, offsets, read_size(ops.reduce("add", lengths, [0])))
    starts = ops.pad(ops.scan("add", lengths, 0), [1], [0])
    most = ops.maximum(ops.reduce("max", lengths, [0]), 0)
    return [tokens, *(ops.cast(numbers, I32) for numbers in (offsets, starts, most))]


def _attend(
    heads: fused_attention.Heads, starts: Tensor, bias: Tensor | None, scale: float
) -> Tensor:
    batch = heads[0].shape[0]
    starts = ops.conform(ops.cast(starts, I64), [batch + 1], "cumulative_sequence_length")
    lengths = ops.narrow(starts, 0, 1, batch) - ops.narrow(starts, 0, 0, batch)
    return merge_heads(fused_attention.attend(heads, scale, lengths, -float("inf"), bias), 3)


@microsoft("PackedAttention")
def packed_attention(
    node: Node,
    tokens: Tensor,
    weights: Tensor,
    bias: Tensor,
    offsets: Tensor,
    starts: Tensor,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
) -> Tensor:
    projected = padded(fused_attention.project(tokens, weights, bias), offsets)
    heads = fused_attention.split_projection(projected, num_heads, qkv_hidden_sizes)
    return _packed(_attend(heads, starts, attention_bias, scale), offsets, tokens.shape[0])


@microsoft("PackedMultiHeadAttention")
def packed_multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    offsets: Tensor,
    starts: Tensor,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> Tensor:
    """There is no mask for `mask_filter_value` to apply to."""
    key, value = (None if x is None else padded(x, offsets) for x in (key, value))
    heads = fused_attention.gather_heads(padded(query, offsets), key, value, bias, num_heads)
    return _packed(_attend(heads, starts, attention_bias, scale), offsets, query.shape[0])
