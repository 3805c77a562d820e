"""Scaled dot-product attention, and rotary position embeddings."""

import math

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType


def split_heads(x: Tensor, heads: int | None, attribute: str) -> Tensor:
    """`[batch, heads, length, size]`, from that or from `[batch, length, heads * size]`."""
    expect(x.rank in (3, 4), f"it takes tensors of rank 3 or 4, not {x.type}")
    if x.rank == 4:
        return ops.conform(x, ops.replaced(x.shape, 1, heads or x.shape[1]), "a tensor of heads")
    expect(heads is not None and heads > 0, f"an input of rank 3 needs a positive {attribute}")
    assert heads is not None
    return ops.move_axis(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Tensor, rank: int) -> Tensor:
    batch, heads, length, size = x.shape
    return x if rank == 4 else ops.reshape(ops.move_axis(x, 1, 2), (batch, length, heads * size))


def _mask_bias(mask: Tensor, scores: TensorType, is_padded: bool) -> Tensor:
    is_boolean = mask.dtype == dtypes.BOOL
    bias = composites.bias_of(mask, scores.dtype) if is_boolean else ops.cast(mask, scores.dtype)
    if is_padded and mask.rank > 0:
        length, keys = mask.shape[-1], scores.shape[3]
        ops.require(dims.less_equal(length, keys), "the mask covers {} keys of {}", length, keys)
        none = (0,) * mask.rank
        bias = ops.pad(bias, none, (*none[1:], keys - length), -math.inf)
    return ops.stretch(bias, scores.shape)


def _visible(
    shape: Shape, past: Dim, lengths: Tensor | None, left: int, right: int
) -> list[Tensor]:
    """The conditions for a query to see a key: not padding, and within each bound that is set."""
    query, key = ops.positions_along(shape, 2), ops.positions_along(shape, 3)
    if lengths is None:
        ahead, conditions = key - query - past, []
    else:
        lengths = ops.conform(lengths, shape[:1], "nonpad_kv_seqlen")
        lengths = ops.unsqueeze(ops.wrap_indices(lengths, shape[3] + 1, wrap=False), [1, 2, 3])
        ahead, conditions = key - query - (lengths - shape[2]), [key < lengths]
    if left >= 0:
        conditions.append(ahead >= -left)
    if right >= 0:
        conditions.append(ahead <= right)
    return conditions


@rule("Attention", since=23)
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Tensor]:
    rank, dtype = query.rank, query.dtype
    expect(dtypes.is_float(dtype), f"it takes floats, not {dtype}")
    expect(key.rank == value.rank == rank, "the query, key and value differ in rank")
    expect((past_key is None) == (past_value is None), "past_key and past_value go together")
    expect(past_key is None or lengths is None, "nonpad_kv_seqlen cannot go with past_key")
    expect(min(left_window_size, right_window_size) >= -1, "a window's size must be -1 or more")
    expect(0 <= qk_matmul_output_mode <= 3, f"qk_matmul_output_mode is {qk_matmul_output_mode}")

    query = split_heads(query, q_num_heads, "q_num_heads")
    key, value = (split_heads(x, kv_num_heads, "kv_num_heads") for x in (key, value))
    (batch, heads, rows, size), shared = query.shape, key.shape[1]
    past: Dim = 0
    if past_key is not None and past_value is not None:
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
        past = past_key.shape[2]
    key = ops.conform(key, (batch, shared, key.shape[2], size), "the key")
    value = ops.conform(value, (*key.shape[:3], value.shape[3]), "the value")

    scores = TensorType((batch, heads, rows, key.shape[2]), dtypes.arithmetic_type(dtype))
    causal = bool(is_causal) and lengths is None
    right = -1 if causal else 0 if is_causal else right_window_size
    visible = _visible(scores.shape, past, lengths, left_window_size, right)
    biases = [composites.bias_of(x, scores.dtype) for x in visible]
    if mask is not None:
        biases.append(_mask_bias(mask, scores, is_padded=node.opset >= 24))
    common = dtype if value.dtype == dtype else scores.dtype
    result = ops.attention(
        ops.cast(query, common),
        ops.cast(key, common),
        ops.cast(value, common),
        1 / composites.sqrt(ops.as_tensor(size, scores.dtype)) if scale is None else scale,
        bias=sum(biases[1:], biases[0]) if biases else None,
        cap=softcap,
        causal=causal,
        past=past if causal else 0,
        zeros="empty" if biases else "never",
    )
    precision = dtype_of(softmax_precision) if softmax_precision else scores.dtype
    expect(dtypes.is_float(precision), f"softmax_precision is {precision}")
    if precision == scores.dtype and node.output_count < 4:
        return [ops.cast(merge_heads(result, rank), dtype), key, value]
    stages = composites.spell_out(result.value.owner, precision)
    result = result if precision == scores.dtype else stages.result
    stage = stages[qk_matmul_output_mode]
    return [ops.cast(merge_heads(result, rank), dtype), key, value, ops.cast(stage, dtype)]


@rule("RotaryEmbedding", since=23)
def rotary_embedding(
    node: Node,
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Pairs of a head's leading elements turn as complex numbers do."""
    expect(rotary_embedding_dim >= 0, f"rotary_embedding_dim is {rotary_embedding_dim}")
    heads = split_heads(ops.widen(x), num_heads if x.rank == 3 else None, "num_heads")
    batch, _, length, size = heads.shape
    turned = rotary_embedding_dim or size
    ops.require(dims.equal(turned % 2, 0), "cannot make pairs of {} elements", turned)
    front, rest = ops.split(heads, 3, [turned, size - turned])
    pairs = turned // 2

    def per_pair(cache: Tensor) -> Tensor:
        rows = cache if positions is None else ops.gather(cache, positions, 0)
        rows = ops.conform(ops.widen(rows), (*rows.shape[:2], pairs), "the table of angles")
        return ops.unsqueeze(ops.stretch(rows, (batch, length, pairs)), [1])

    cos, sin = per_pair(cos_cache), per_pair(sin_cache)
    second, step, axis = (1, 2, 4) if interleaved else (pairs, 1, 3)
    real, imaginary = (ops.narrow(front, 3, start, pairs, step) for start in (0, second))
    parts = real * cos - imaginary * sin, real * sin + imaginary * cos
    front = ops.reshape(ops.concat([ops.unsqueeze(p, [axis]) for p in parts], axis), front.shape)
    heads = front if turned == size else ops.concat([front, rest], 3)
    return ops.cast(ops.reshape(merge_heads(heads, x.rank), x.shape), x.dtype)
