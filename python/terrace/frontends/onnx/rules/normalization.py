"""Normalization layers."""

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor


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
) -> Tensor:
    if training_mode or node.output_count > 1:
        raise NotSupported("training mode is not supported; export the model for inference")
    if not spatial:
        raise NotSupported("spatial=0 is not supported")
    return ops.batch_norm(x, scale, bias, mean, variance, epsilon)


@rule("InstanceNormalization")
def instance_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    normal = ops.standardize(x, range(2, x.rank), epsilon)[0]
    shifted = ops.scale_and_shift(normal, ops.along_channels(scale, x), ops.along_channels(bias, x))
    return ops.cast(shifted, x.dtype)


@rule("GroupNormalization", since=21)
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
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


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
    if stash_type != 1:
        raise NotSupported("statistics can only be kept as float32")
    normal, *statistics = ops.standardize(x, range(x.axis(axis), x.rank), epsilon)
    result = ops.cast(ops.scale_and_shift(normal, scale, bias), x.dtype)
    return [result, *(ops.cast(statistic, dtypes.F32) for statistic in statistics)]
