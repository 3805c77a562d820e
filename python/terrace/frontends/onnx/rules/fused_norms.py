"""The norms that ONNX Runtime's optimizer joins with the sums and the lookups before them."""

from collections.abc import Callable
from functools import partial

from terrace.frontends.onnx.containers import zeros
from terrace.frontends.onnx.registry import Node, microsoft
from terrace.frontends.onnx.rules.normalization import layer_normalization
from terrace.frontends.onnx.rules.quantized_layers import real
from terrace_dialects import composites, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import I32
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

Lookup = Callable[[Tensor], Tensor]


def _sum(x: Tensor, *others: Tensor | None) -> Tensor:
    addends = (ops.stretch(ops.widen(other), x.shape) for other in others if other is not None)
    return sum(addends, ops.widen(x))


@microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _sum(_sum(x, bias), skip)
    y, *statistics = layer_normalization(node, total, gamma, beta, epsilon=epsilon)
    return [ops.cast(y, x.dtype), *statistics, ops.cast(total, x.dtype)]


def _rows(table: Tensor, gamma: Tensor, ids: Tensor) -> Tensor:
    table = ops.conform(table, (*table.shape[:1], gamma.size), "a table of embeddings")
    return ops.gather(table, ids, 0, wrap=False)


def _embedded(
    lookups: tuple[Lookup, Lookup, Lookup | None],
    word_ids: Tensor,
    position_ids: Tensor | None,
    segment_ids: Tensor | None,
) -> Tensor:
    expect(word_ids.rank == 2, f"{word_ids.type} is not a batch of sequences")
    words, positions, segments = lookups
    places = ops.iota(word_ids.shape[1]) if position_ids is None else position_ids
    total = _sum(words(word_ids), positions(places))
    if segment_ids is None:
        return total
    if segments is None:
        raise IllFormed("segment_ids needs a segment_embedding")
    return _sum(total, segments(ops.conform(segment_ids, word_ids.shape, "segment_ids")))


def _lengths(mask: Tensor | None, word_ids: Tensor) -> Tensor:
    """The number of ones in each row of the mask."""
    if mask is None:
        return zeros(word_ids.shape[:1], I32)
    ones = ops.cast(ops.equal(ops.conform(mask, word_ids.shape, "the mask"), 1), I32)
    return ops.reduce("add", ones, [1], keep_axes=False)


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    node: Node,
    word_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """`mask_index_type` only tells ONNX Runtime whether the second result has a shape."""
    lookups = (
        partial(_rows, words, gamma),
        partial(_rows, positions, gamma),
        None if segments is None else partial(_rows, segments, gamma),
    )
    total = _embedded(lookups, word_ids, position_ids, segment_ids)
    y = layer_normalization(node, total, gamma, beta, epsilon=epsilon)[0]
    return [ops.cast(y, words.dtype), _lengths(mask, word_ids), ops.cast(total, words.dtype)]


@microsoft("QEmbedLayerNormalization")
def qembed_layer_normalization(
    node: Node,
    word_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    words_scale: Tensor,
    positions_scale: Tensor,
    segments_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    words_zero: Tensor,
    positions_zero: Tensor,
    segments_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    def lookup(table: Tensor, scale: Tensor | None, zero: Tensor | None) -> Lookup:
        if scale is None:
            raise IllFormed("a segment_embedding needs its scale")
        return lambda ids: real(_rows(table, gamma, ids), scale, zero)

    lookups = (
        lookup(words, words_scale, words_zero),
        lookup(positions, positions_scale, positions_zero),
        None if segments is None else lookup(segments, segments_scale, segments_zero),
    )
    total = _embedded(lookups, word_ids, None, segment_ids)
    scale, shift = real(gamma, gamma_scale, gamma_zero), real(beta, beta_scale, beta_zero)
    y = layer_normalization(node, total, scale, shift, epsilon=epsilon)[0]
    return [y, _lengths(mask, word_ids)]


@microsoft("GroupNorm")
def group_norm(
    node: Node,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """An `activation` of 1 is SiLU."""
    expect(activation in (0, 1), f"activation must be 0 or 1, not {activation}")
    expect(x.rank > 1 and groups > 0, f"cannot put the channels of {x.type} in {groups} groups")
    image = ops.move_axis(ops.widen(x), -1 if channels_last else 1, 1)
    divides = dims.equal(image.shape[1] % groups, 0)
    ops.require(divides, "cannot put {} channels in {} groups", image.shape[1], groups)
    y = composites.group_norm(image, groups, gamma, beta, epsilon)
    y = y * composites.sigmoid(y) if activation else y
    return ops.cast(ops.move_axis(y, 1, -1 if channels_last else 1), x.dtype)


@microsoft("SkipGroupNorm")
def skip_group_norm(
    node: Node,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    """A `skip` of rank 2 has a value for each image and channel."""
    expect(x.rank == 4, f"{x.type} is not a batch of images")
    spatial = [1, 2] if channels_last else [2, 3]
    skip = ops.unsqueeze(skip, spatial) if skip.rank == 2 else skip
    total = _sum(x, skip, None if bias is None else ops.unsqueeze(bias, [0, *spatial]))
    y = group_norm(
        node,
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return [ops.cast(y, x.dtype), ops.cast(total, x.dtype)]
