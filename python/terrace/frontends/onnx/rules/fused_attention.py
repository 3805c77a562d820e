"""The attention ops of ONNX Runtime's optimizer, with their forms of mask and cache."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.onnx.registry import Node, microsoft, sizes
from terrace.frontends.onnx.rules.attention import merge_heads, rotary_embedding, split_heads
from terrace.frontends.onnx.rules.quantized_layers import matmul_integer_to_float
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor

Heads = tuple[Tensor, Tensor, Tensor]
"""Queries, keys and values, each `[batch, heads, length, size]`."""
_ROTARY_BASE = 10000.0


def _visible_keys(mask: Tensor, scores: Shape, past: Dim) -> Tensor:
    """A vector has each sequence's end, and may go on with its start, or with offsets."""
    batch, _, rows, keys = scores
    expect(1 <= mask.rank <= 4, f"{mask.type} is not a mask")
    if mask.rank == 4:  # Megatron's, which is square and has room for the longest sequence.
        room = dims.minimum(*mask.shape[2:])
        ops.require(dims.less_equal(keys, room), "the mask covers {} keys of {}", room, keys)
        return ops.narrow(ops.narrow(mask, 2, past, rows), 3, 0, keys) > 0
    if mask.rank > 1:
        return ops.unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    (length,) = mask.shape
    has_starts = dims.equal(length, 2 * batch)
    only_ends = dims.either(dims.equal(length, batch), dims.equal(length, 3 * batch + 2))
    message = "the mask has {} positions for {} sequences"
    ops.require(dims.either(has_starts, only_ends), message, length, batch)
    bounds = ops.unsqueeze(ops.cast(mask, dtypes.I64), [1, 2, 3])
    visible = ops.iota(keys) < ops.narrow(bounds, 0, 0, batch)
    if has_starts == 0:
        return visible
    starts = ops.narrow(bounds, 0, has_starts * batch, batch) * has_starts
    return visible & (starts <= ops.iota(keys))


def attend(
    heads: Heads,
    scale: float,
    mask: Tensor | None,
    hidden: float,
    bias: Tensor | None,
    past: Dim = 0,
    causal: bool = False,
) -> Tensor:
    """A masked score is lowered by `hidden`, so a query that sees no key still has weights."""
    query, key, value = heads
    expect(dtypes.is_float(query.dtype), f"it takes floats, not {query.dtype}")
    wide, scores = dtypes.arithmetic_type(query.dtype), (*query.shape[:3], key.shape[2])
    biases = [] if bias is None else [ops.widen(bias)]
    if mask is not None:
        biases.append(ops.select(_visible_keys(mask, scores, past), ops.constant(0, wide), hidden))
    rows, keys = scores[2:]
    if causal and past + rows != keys:
        # Among other keys than their own, only a lone query has a clear place: after them all.
        is_clear = dims.either(dims.equal(rows, 1), dims.equal(past + rows, keys))
        message = "unidirectional attention has {} queries for {} new keys"
        ops.require(is_clear, message, rows, keys - past)
        past = dims.maximum(keys - rows, 0)
    return ops.attention(
        query,
        key,
        value,
        scale or 1 / composites.sqrt(ops.as_tensor(query.shape[3], wide)),
        bias=sum(biases[1:], biases[0]) if biases else None,
        causal=causal,
        past=past if causal else 0,
    )


def _after(cache: Tensor, new: Tensor, length: Dim | None) -> tuple[Tensor, Tensor]:
    """All the keys or values so far, and the next cache. One with a `length` has room to spare."""
    if length is None:
        return (joined := ops.concat([cache, new], 2)), joined
    expect(cache.rank == 4, f"{cache.type} is not a cache")
    total, room = length + new.shape[2], cache.shape[2]
    ops.require(dims.less_equal(total, room), "{} keys do not fit in a cache of {}", total, room)
    new = ops.conform(new, ops.replaced(cache.shape, 2, new.shape[2]), "what the cache is given")
    written = ops.put_along(cache, 2, length, new)
    return ops.narrow(written, 2, 0, total), written


def _past_length(length: Tensor) -> Dim:
    expect(length.size == 1, f"past_sequence_length must be one number, not {length.type}")
    (given,) = sizes(length, "past_sequence_length")
    ops.require_sizes([given])
    return ops.named(dims.maximum(given, 0))


def _rotated(node: Node, x: Tensor, past: Dim, count: Dim) -> Tensor:
    """As in GPT-NeoX, the halves of a head's first `count` elements turn together."""
    if not isinstance(count, int):
        raise NotSupported("do_rotary needs heads of a fixed size")
    wide = dtypes.arithmetic_type(x.dtype)
    places = ops.cast(ops.positions_along((1, x.shape[2], 1), 1) + past, wide)
    angles = places * ops.constant(_ROTARY_BASE ** -(np.arange(0, count, 2) / count), wide)
    cos, sin = (ops.elementwise(kind, angles) for kind in ("cos", "sin"))
    return rotary_embedding(node, x, cos, sin, rotary_embedding_dim=count)


def _with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + ops.conform(ops.cast(bias, x.dtype), x.shape[-1:], "the bias")


def project(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    expect(weights.rank == 2, f"cannot project by {weights.type}")
    return ops.cast(_with_bias(ops.matmul(ops.widen(x), ops.widen(weights)), bias), x.dtype)


def split_projection(x: Tensor, heads: int, widths: Sequence[int] | None) -> Heads:
    expect(x.rank == 3, f"{x.type} is not a batch of sequences")
    expect(not widths or len(widths) == 3, "qkv_hidden_sizes must have three values")
    parts = ops.split(x, 2, widths or [x.shape[2] // 3] * 3)
    query, key, value = (split_heads(part, heads, "num_heads") for part in parts)
    return query, key, value


def _attend_to_itself(
    node: Node,
    heads: Heads,
    mask: Tensor | None,
    cache: Tensor | None,
    bias: Tensor | None,
    length: Dim | None,
    *,
    turned: Dim,
    scale: float,
    hidden: float,
    causal: int,
) -> list[Tensor]:
    """The `cache` stacks keys and values, as does the second result."""
    query, key, value = heads
    expect(cache is None or cache.rank == 5, "past must be a stack of keys and values, of rank 5")
    past = 0 if cache is None else cache.shape[3] if length is None else length
    if turned != 0:
        query, key = (_rotated(node, x, past, turned) for x in (query, key))
    present = [key, value]
    if cache is not None:
        old_key, old_value = (ops.squeeze(part, [0]) for part in ops.split(cache, 0, [1, 1]))
        key, present[0] = _after(old_key, key, length)
        value, present[1] = _after(old_value, value, length)
    result = attend((query, key, value), scale, mask, hidden, bias, past, bool(causal))
    results = [merge_heads(result, 3)]
    if node.output_count > 1:
        results.append(ops.concat([ops.unsqueeze(x, [0]) for x in present], 0))
    return results


@microsoft("Attention")
def attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    heads, length = split_projection(project(x, weights, bias), num_heads, qkv_hidden_sizes), None
    if past_present_share_buffer and past is not None:
        expect(past_length is not None, "a shared buffer needs past_sequence_length")
        assert past_length is not None
        length = _past_length(past_length)
    return _attend_to_itself(
        node,
        heads,
        mask,
        past,
        attention_bias,
        length,
        turned=(rotary_embedding_dim or heads[0].shape[3]) if do_rotary else 0,
        scale=scale,
        hidden=mask_filter_value,
        causal=unidirectional,
    )


@microsoft("QAttention")
def qattention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weights_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Only the projection to queries, keys and values is quantized."""
    if past_present_share_buffer:
        raise NotSupported("past_present_share_buffer needs a length, for which it has no input")
    expect(x.rank == 3 and weights.rank == 2, f"cannot project {x.type} by {weights.type}")
    projected = matmul_integer_to_float(
        node, x, weights, x_scale, weights_scale, x_zero, weights_zero, bias
    )
    heads = split_projection(projected, num_heads, None)
    return _attend_to_itself(
        node,
        heads,
        mask,
        past,
        None,
        None,
        turned=heads[0].shape[3] if do_rotary else 0,
        scale=scale,
        hidden=mask_filter_value,
        causal=unidirectional,
    )


def _unpacked(x: Tensor, count: int) -> list[Tensor]:
    """From `[batch, length, heads, count, size]`, each as `[batch, length, heads * size]`."""
    expect(x.rank == 5, f"without a key or a value, it needs rank 5, not {x.type}")
    shape = (*x.shape[:2], x.shape[2] * x.shape[4])
    return [ops.reshape(part, shape) for part in ops.split(x, 3, [1] * count)]


def gather_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> Heads:
    """Keys and values that are already in heads come from a cache, and have had their bias."""
    if key is None:
        expect(value is None, "a value needs a key")
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    expect(query.rank == 3 and key.rank == value.rank, "its inputs have ranks that do not fit")
    parts = [query, key, value]
    if bias is not None:
        width = query.shape[2]
        own = ops.split(bias, 0, [width, width, bias.size - 2 * width])
        parts = [_with_bias(x, b) if x.rank == 3 else x for x, b in zip(parts, own, strict=True)]
    query, key, value = (split_heads(x, heads, "num_heads") for x in parts)
    return query, key, value


@microsoft("MultiHeadAttention")
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    if beams is not None:
        raise NotSupported("cache_indirection is not supported")
    expect((past_key is None) == (past_value is None), "past_key and past_value go together")
    query, key, value = gather_heads(query, key, value, bias, num_heads)
    present = [key, value]
    past: Dim = 0
    if past_key is not None and past_value is not None:
        length = None if past_length is None else _past_length(past_length)
        key, present[0] = _after(past_key, key, length)
        value, present[1] = _after(past_value, value, length)
        past = past_key.shape[2] if length is None else length
    heads, causal = (query, key, value), bool(unidirectional)
    result = attend(heads, scale, mask, mask_filter_value, attention_bias, past, causal)
    results = [merge_heads(result, 3), *present]
    if node.output_count > 3:
        results.append(ops.cast(composites.spell_out(result.value.owner).scores, result.dtype))
    return results
