"""ONNX Runtime's own ops for language models, which published decoders are made of."""

import math

import ml_dtypes
import numpy as np

from terrace.frontends.onnx.origins import NotConstant
from terrace.frontends.onnx.protos import bit_fields
from terrace.frontends.onnx.registry import MICROSOFT, Node, rule, sizes
from terrace.frontends.onnx.rules.attention import merge_heads, rotary_embedding, split_heads
from terrace.frontends.onnx.rules.quantization import dequantize_linear
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import I64, U8
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_LEVELS = {2: np.dtype(ml_dtypes.uint2), 4: dtypes.U4, 8: U8}
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [1, 0.6961928, 0.52507305, 0.39491749, 0.28444138, 0.18477343, 0.091050036]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_CODEBOOKS = np.array([[*_FP4, *-_FP4], [*np.negative(_NF4_BELOW), 0, *_NF4_ABOVE]])
"""What the 16 codes of bitsandbytes stand for: small floats, or quantiles of the normal curve."""


def _at_once(x: Tensor) -> Tensor:
    """A constant in place of an op that moves one, so that every pass sees a stored weight."""
    op = x.producer
    if not isinstance(op, ops.ReshapeOp | ops.SliceOp | ops.TransposeOp):
        return x
    moved = ops.fold(op, [ops.known_value(op.source)])
    return x if moved is None else ops.constant(moved, x.dtype, ops.weight_name(op.source))


def unpacked(x: Tensor, bits: int, count: Dim) -> Tensor:
    """The first `count` levels of each row of bytes, in which the lowest bits come first."""
    expect(bits in _LEVELS and x.dtype == U8, f"cannot unpack {bits} bits from {x.dtype}")
    levels, whole = x, (*x.shape[:-1], x.shape[-1] * (8 // bits))
    if bits < 8 and (known := ops.known_value(x)) is not None:
        fields = bit_fields(known.ravel(), bits).reshape(x.type.with_shape(whole).static_shape)
        levels = ops.constant(fields.view(_LEVELS[bits]), name=ops.weight_name(x))
    elif bits < 8:
        levels = ops.UnpackOp.build(source=x, axis=x.rank - 1, shape=whole, dtype=_LEVELS[bits])
    ops.require(dims.less_equal(count, levels.shape[-1]), "a row has fewer than {} levels", count)
    return _at_once(ops.narrow(levels, x.rank - 1, 0, count))


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` is only the least precision that would do."""
    if weight_prepacked:
        raise NotSupported(
            "weights that are packed for one of ONNX Runtime's kernels cannot be read"
        )
    expect(min(K, N, block_size) > 0 and a.rank > 0, "K, N and block_size must be positive")
    blocks = math.ceil(K / block_size)
    places = ops.constant(np.arange(K) // block_size) if groups is None else groups

    def rows(x: Tensor) -> Tensor:
        return _at_once(ops.reshape(x, (N, x.size // N)))

    def spread(x: Tensor) -> Tensor:
        turned = ops.transpose(ops.conform(x, (N, blocks), "a value for each block"), [1, 0])
        return ops.gather(_at_once(turned), ops.narrow(places, 0, 0, K), 0, wrap=False)

    levels, scale = (
        _at_once(ops.transpose(unpacked(rows(b), bits, K), [1, 0])),
        spread(rows(ops.widen(scales))),
    )
    if zero_points is None:
        weights = ops.dequantize(levels, scale, ops.constant(2 ** (bits - 1), levels.dtype))
    elif zero_points.dtype == U8:
        weights = ops.dequantize(levels, scale, spread(unpacked(rows(zero_points), bits, blocks)))
    else:
        weights = (ops.cast(levels, scale.dtype) - spread(rows(ops.widen(zero_points)))) * scale
    product = ops.matmul(ops.with_rank(ops.widen(a), max(a.rank, 2)), weights)
    product = product if bias is None else product + ops.widen(bias)
    return ops.cast(ops.reshape(product, (*a.shape[:-1], N)), a.dtype)


@rule("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run on from one row to the next, and a byte's high bits come first.

    No small type has these values, so the codes stay packed, and each call looks them up.
    """
    expect(min(K, N, block_size) > 0 and a.rank > 0, "K, N and block_size must be positive")
    expect(quant_type in (0, 1), f"quant_type must be 0 or 1, not {quant_type}")
    if (stored := ops.known_value(b)) is None:
        raise NotConstant("its packed weights", [b])
    fits = b.dtype == U8 and b.size == math.ceil(N * K / 2)
    expect(fits, f"{b.type} does not hold {N} by {K} codes")
    codes = np.stack([stored >> 4, stored & 15], -1).ravel()[: N * K].reshape(N, K)
    scales = ops.conform(ops.widen(scales), [math.ceil(N * K / block_size)], "absmax")
    if K % block_size == 0:
        scales, blocks = ops.reshape(scales, (N, K // block_size)), ops.iota(K) / block_size
        scales = ops.move_axis(scales, 1, 0) if transB else scales
        scales = ops.gather(scales, blocks, 0 if transB else 1, wrap=False)
    else:
        shape, (row, column) = ((K, N), (1, 0)) if transB else ((N, K), (0, 1))
        places = ops.positions_along(shape, row) * K + ops.positions_along(shape, column)
        scales = ops.gather(scales, places / block_size, 0, wrap=False)
    codes = codes.T if transB else codes
    packed = np.ascontiguousarray(ops.packed_bytes(codes.view(dtypes.U4), 0))
    source = ops.constant(packed, name=ops.weight_name(b))
    levels = ops.UnpackOp.build(source=source, axis=0, shape=codes.shape, dtype=dtypes.U4)
    codebook = ops.constant(_CODEBOOKS[quant_type], scales.dtype)
    weights = ops.gather(codebook, ops.cast(levels, dtypes.I32), 0, wrap=False) * scales
    return ops.cast(ops.matmul(ops.widen(a), weights), a.dtype)


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    node: Node,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if data.dtype == U8:
        expect(data.axis(quantize_axis) == data.rank - 1, "bytes are packed along their last axis")
        data = unpacked(data, bits, data.shape[-1] * 8 // max(bits, 1))
        zero_points = (
            ops.constant(2 ** (bits - 1), data.dtype)
            if zero_points is None
            else unpacked(zero_points, bits, scales.shape[-1])
        )
    table = dequantize_linear(
        node, data, scales, zero_points, axis=quantize_axis, block_size=block_size
    )
    return ops.gather(table, indices, gather_axis)


@rule("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    wide = ops.widen(x)
    factor = 1 / composites.sqrt(
        composites.mean(wide * wide, range(x.axis(axis), x.rank)) + epsilon
    )
    result = composites.scale_and_shift(wide * factor, ops.stretch(scale, x.shape), None)
    return [ops.cast(result, scale.dtype), factor]


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = ops.widen(x) + ops.widen(skip)
    total = total if bias is None else total + ops.widen(bias)
    result, factor = simplified_layer_normalization(node, total, scale, epsilon=epsilon)
    mean = ops.broadcast(ops.constant(0, factor.dtype), factor.shape)
    return [result, mean, factor, ops.cast(total, x.dtype)]


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_at(
    node: Node,
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A lone position is that of the first token."""
    if is_packed_batching or scale != 1:
        raise NotSupported("is_packed_batching and scale are not supported")
    expect(x.rank in (3, 4) and cos.rank == 2, f"cannot turn {x.type} by {cos.type}")
    if positions.rank < 2:
        positions = ops.reshape(positions, (1, 1)) + ops.positions_along((1, x.shape[-2]), 1)
    turned = rotary_embedding_dim or (x.shape[-1] // num_heads if x.rank == 3 and num_heads else 0)
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    expect(isinstance(heads, int) and isinstance(turned, int), "the heads' size must be fixed")
    if turned:
        cos, sin = (ops.narrow(table, 1, 0, turned // 2) for table in (cos, sin))
    return rotary_embedding(
        node,
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=int(heads),  # type: ignore[arg-type]
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _written(cache: Tensor, new: Tensor, positions: Tensor, length: Dim) -> Tensor:
    """Each sequence's new keys or values, after its own earlier ones."""
    room = ops.pad(cache, (0,) * 4, (0, 0, length - cache.shape[2], 0), 0)
    batch, heads = (ops.positions_along(new.shape[:3], axis) for axis in (0, 1))
    places = ops.wrap_indices(ops.unsqueeze(positions, [1]), length, wrap=False)
    return ops.put_at(room, [batch, heads, places], new, "replace")


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    causal: int = 1,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 0.0,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> list[Tensor]:
    """Sequences are padded on the right. The past may be a buffer with room for the new keys."""
    unusual = {
        "smooth_softmax": smooth_softmax > 0,
        "causal=0": not causal,
        "sliding_window_cache": sliding_window_cache,
        "a quantized cache": {k_quant_type, v_quant_type} != {"NONE"},
        "an input after attention_bias": others,
    }
    if feature := next(filter(unusual.get, unusual), None):
        raise NotSupported(f"{feature} is not supported")
    expect(query.rank == 3 and min(num_heads, kv_num_heads) > 0, "it takes rank 3, and some heads")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads, "num_heads")
        query, key, value = ops.split(packed, 1, [num_heads, kv_num_heads, kv_num_heads])
    query = split_heads(query, num_heads, "num_heads")
    key, value = (split_heads(x, kv_num_heads, "kv_num_heads") for x in (key, value))
    batch, _, rows, size = query.shape
    if past_key is None or past_value is None:
        past_key, past_value = (ops.narrow(x, 2, 0, 0) for x in (key, value))
    past, (total,) = past_key.shape[2], sizes(total_length, "total_sequence_length", 1)
    ends = ops.reshape(ops.cast(last_positions, I64), (batch, 1)) + 1
    only_grows = batch == 1 and (not isinstance(past, int) or total == past + rows)
    starts = ops.maximum(ends - rows, 0)
    if only_grows:
        (start,) = ops.read_sizes(starts)
        ops.require(dims.equal(start, past), "seqlens_k follows {} keys, not {}", start, past)
        starts = ops.as_tensor(past, I64)
    places = starts + ops.positions_along((1, rows), 1)
    if do_rotary:
        expect(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        assert cos is not None and sin is not None
        turn = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        query, key = (
            rotary_embedding(node, x, cos, sin, places if positions is None else positions, **turn)  # type: ignore[arg-type]
            for x in (query, key)
        )
    key, value = (
        ops.concat([old, new], 2)
        if only_grows
        else _written(old, new, places, dims.maximum(total, past))
        for old, new in ((past_key, key), (past_value, value))
    )
    keys = ops.positions_along((1, 1, 1, key.shape[2]), 3)
    behind = ops.unsqueeze(places, [1, 3]) - keys
    visible = (behind >= 0) & (keys < ops.unsqueeze(ends, [1, 2]))
    if local_window_size >= 0:
        visible &= behind < local_window_size
    if bias is not None:
        bias = ops.pad(bias, (0,) * 4, (0, 0, 0, key.shape[2] - bias.shape[-1]), 0)
    factor = scale or 1 / composites.sqrt(ops.as_tensor(size, dtypes.arithmetic_type(query.dtype)))
    result = ops.attention(
        query, key, value, factor, visible=visible, bias=bias, cap=softcap, zeros="empty"
    )
    return [merge_heads(result, 3), key, value]
