"""The biases that T5 and its kin add to attention's scores, by how far a key is from its query."""

import numpy as np

from terrace.frontends.onnx.registry import Node, microsoft, sizes
from terrace.frontends.onnx.rules.attention import split_heads
from terrace.frontends.onnx.rules.packed_tokens import padded
from terrace_dialects import composites, limits, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor

_FARTHEST = 2**24


def _buckets(count: int, farthest: int) -> np.ndarray:
    """For each distance: the first half of the buckets hold one each, and the rest grow evenly."""
    exact, distances = count // 2, np.arange(farthest + 1, dtype=np.float32)
    expect(0 < exact < farthest, f"cannot share {count} buckets among {farthest} distances")
    share = np.log(np.maximum(distances / exact, 1)) / np.log(np.float32(farthest / exact))
    far = np.minimum(exact + (share * (count - exact)).astype(np.int64), count - 1)
    return np.where(distances < exact, distances.astype(np.int64), far)


@microsoft("RelativePositionBias")
def relative_position_bias(
    node: Node,
    table: Tensor,
    query_length: Tensor,
    key_length: Tensor,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Tensor:
    """The table is declared `[buckets, heads]`, but its elements lie head by head."""
    expect(table.rank == 2 and query_length.size == key_length.size == 1, "it needs two lengths")
    count, heads = table.shape
    if not isinstance(count, int):
        raise NotSupported("the number of buckets must be known at compile time")
    limits.check(max_distance, _FARTHEST, "a max_distance of {}")
    buckets = _buckets(count // 2 if is_bidirectional else count, max_distance)
    later = buckets[1:] + count // 2 if is_bidirectional else np.zeros_like(buckets[1:])
    by_offset = ops.constant(np.concatenate([buckets[::-1], later]))
    biases = ops.gather(ops.reshape(table, (heads, count)), by_offset, 1)
    shape = (1, *sizes(query_length, "query_length"), *sizes(key_length, "key_length"))
    ops.require_sizes(shape)
    ahead = ops.positions_along(shape, 2) - ops.positions_along(shape, 1)
    places = composites.clamp(ahead, -max_distance, max_distance) + max_distance
    return ops.reshape(ops.gather(biases, places, 1, wrap=False), (1, heads, *shape[1:]))


@microsoft("GatedRelativePositionBias")
def gated_relative_position_bias(
    node: Node,
    query: Tensor,
    query_bias: Tensor,
    positions: Tensor,
    weights: Tensor,
    bias: Tensor,
    eco_a: Tensor,
    offsets: Tensor | None = None,
    *,
    num_heads: int,
) -> Tensor:
    """Each query scales its row of `positions` by a function of two gates."""
    query = query if offsets is None else padded(query, offsets)
    heads = split_heads(ops.widen(query) + ops.widen(query_bias), num_heads, "num_heads")
    terms = ops.matmul(heads, ops.widen(weights)) + ops.widen(bias)
    halves = ops.split(terms, 3, [terms.shape[3] // 2] * 2)
    update, reset = (composites.sigmoid(ops.reduce("add", half, [3])) for half in halves)
    factor = update * (reset * ops.widen(eco_a) - 1) + 2
    return ops.cast(factor * ops.widen(positions), query.dtype)
