"""Normalization layers."""

import math
from collections.abc import Sequence

from terrace.frontends.onnx.protos import dtype_of
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import Window
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in at least the precision that is asked for, and never in less than its own or f32."""
    dtype = dtype_of(stash_type)
    expect(dtypes.is_float(dtype), f"stash_type must be a float type, not {dtype}")
    return ops.cast(x, dtype) if dtype == dtypes.F64 else ops.widen(x)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    centre = composites.mean(x, axes)
    deviation = x - centre
    return centre, composites.mean(deviation * deviation, axes)


@rule("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    """Before opset 14, asking for the statistics is what selects training."""
    expect(x.rank > 0, "cannot normalize a scalar")
    shape, given = x.shape, [mean, variance]
    if x.rank == 1 or not spatial:
        x = ops.reshape(x, (shape[0], dims.product(shape[1:])))
        scale, bias, mean, variance = (ops.reshape(v, x.shape[1:]) for v in (scale, bias, *given))
    if not (training_mode if node.opset >= 14 else node.output_count > 1):
        expect(node.output_count <= 1, "it gives statistics only in training mode")
        return [ops.reshape(composites.batch_norm(x, scale, bias, mean, variance, epsilon), shape)]
    moments = _moments(ops.widen(x), [0, *range(2, x.rank)])
    mean, variance = (ops.reshape(moment, x.shape[1:2]) for moment in moments)
    result = ops.reshape(composites.batch_norm(x, scale, bias, mean, variance, epsilon), shape)
    running, saved = [], []
    for old, current in zip(given, (mean, variance), strict=True):
        wide = ops.widen(old)
        new = ops.cast(ops.reshape(current, old.shape), wide.dtype)
        running.append(ops.cast(wide * momentum + new * (1 - momentum), old.dtype))
        saved.append(ops.cast(new, old.dtype))
    return [result, *running, *saved]


@rule("InstanceNormalization")
def instance_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    normal = composites.standardize(x, range(2, x.rank), epsilon)[0]
    shifted = composites.scale_and_shift(
        normal, composites.along_channels(scale, x), composites.along_channels(bias, x)
    )
    return ops.cast(shifted, x.dtype)


@rule("GroupNormalization", since=18)
def group_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    expect(x.rank >= 2, f"{x.type} has no channel axis")
    expect(num_groups > 0, "num_groups must be positive")
    channels = x.shape[1]
    divides = dims.equal(channels % num_groups, 0)
    ops.require(divides, "cannot put {} channels in {} groups", channels, num_groups)

    def for_each_channel(values: Tensor) -> Tensor:
        column = ops.unsqueeze(ops.conform(values, [num_groups], "a per-group tensor"), [1])
        return ops.reshape(ops.broadcast(column, (num_groups, channels // num_groups)), [channels])

    if node.opset < 21:
        scale, bias = for_each_channel(scale), for_each_channel(bias)
    result = composites.group_norm(_stashed(x, stash_type), num_groups, scale, bias, epsilon)
    return ops.cast(result, x.dtype)


@rule("LayerNormalization")
def layer_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    """It has no first opset, since exporters wrote it long before opset 17 defined it."""
    axes = range(x.axis(axis), x.rank)
    normal, *statistics = composites.standardize(_stashed(x, stash_type), axes, epsilon)
    bias = None if bias is None else ops.stretch(bias, x.shape)
    result = ops.cast(
        composites.scale_and_shift(normal, ops.stretch(scale, x.shape), bias), x.dtype
    )
    return [result, *(ops.cast(statistic, dtype_of(stash_type)) for statistic in statistics)]


@rule("RMSNormalization", since=23)
def rms_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    x = _stashed(x, stash_type)
    normal = x * (
        1 / composites.sqrt(composites.mean(x * x, range(x.axis(axis), x.rank)) + epsilon)
    )
    normal = ops.cast(normal, dtypes.F64) if scale.dtype == dtypes.F64 else normal
    return ops.cast(
        composites.scale_and_shift(normal, ops.stretch(scale, x.shape), None), scale.dtype
    )


@rule("LpNormalization")
def lp_normalization(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    expect(p in (1, 2), f"p must be 1 or 2, not {p}")
    wide = ops.widen(x)
    # Dividing by the largest element first keeps the sum from overflowing or vanishing.
    largest = ops.reduce("max", ops.elementwise("abs", wide), [axis])
    unit = wide / ops.select((largest > 0) & (largest < math.inf), largest, 1)
    total = ops.reduce("add", unit * unit if p == 2 else ops.elementwise("abs", unit), [axis])
    norm = composites.sqrt(total) if p == 2 else total
    return ops.cast(unit / ops.select(ops.equal(norm, 0), 1, norm), x.dtype)


@rule("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    node: Node, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    """Its older function bodies subtract squares, which loses the variance under a large mean."""
    wide = ops.widen(x)
    centre, variance = _moments(wide, axes or range(x.rank))
    return ops.cast((wide - centre) / (composites.sqrt(variance) + epsilon), x.dtype)


@rule("LRN")
def local_response_normalization(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    expect(x.rank >= 2, f"{x.type} has no channel axis")
    expect(size > 0, "size must be positive")
    wide = ops.widen(x)
    # The pooling window runs along the channels, and each pixel is a channel of the pool.
    squares = ops.reshape(wide * wide, (*x.shape[:2], dims.product(x.shape[2:])))
    window = Window((size,), (1,), (1,), ((size - 1) // 2,), (size // 2,))
    total = ops.move_axis(composites.pool("add", ops.move_axis(squares, 2, 1), window, 0), 1, 2)
    divisor = ops.elementwise("pow", bias + alpha / size * ops.reshape(total, x.shape), beta)
    return ops.cast(wide / divisor, x.dtype)
