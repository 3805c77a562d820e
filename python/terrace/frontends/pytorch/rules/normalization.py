"""Normalization layers."""

from collections.abc import Sequence

import numpy as np

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    return composites.batch_norm(x, weight, bias, running_mean, running_var, eps)


@rule("_native_batch_norm_legit_functional")
def batch_norm_with_a_mode(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
    """Two results serve gradients. The last two are the statistics after the call."""
    if training:
        raise NotSupported("batch norm is in training mode; call .eval() on the model")
    normal = composites.batch_norm(x, weight, bias, running_mean, running_var, eps)
    return [normal, None, None, running_mean, running_var]


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_of_the_batch(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    """Instance norm arrives as this, with the batch folded into the channels."""
    if not training:
        raise NotSupported("batch norm needs either running statistics or those of the batch")
    normal, *statistics = composites.standardize(x, [0, *range(2, x.rank)], eps)
    scale, shift = (None if v is None else composites.along_channels(v, x) for v in (weight, bias))
    statistics = [ops.reshape(s, x.shape[1:2]) for s in statistics]
    return [composites.scale_and_shift(normal, scale, shift), *statistics]


@rule("native_layer_norm")
def layer_norm(
    node: Node,
    x: Tensor,
    normalized_shape: Sequence[Dim],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    normal, *statistics = composites.standardize(
        x, range(x.rank - len(normalized_shape), x.rank), eps
    )
    return [composites.scale_and_shift(normal, weight, bias), *statistics]


@rule("_fused_rms_norm")
def rms_norm(
    node: Node, x: Tensor, normalized_shape: Sequence[Dim], weight: Tensor | None, eps: float | None
) -> list[Tensor]:
    x, axes = node.operand(x), range(x.rank - len(normalized_shape), x.rank)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    scale = 1 / composites.sqrt(composites.mean(x * x, axes) + eps)
    return [composites.scale_and_shift(x * scale, weight, None), scale]


@rule("native_group_norm")
def group_norm(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: Dim,
    C: Dim,
    HxW: Dim,
    group: int,
    eps: float,
) -> list[Tensor]:
    grouped = ops.reshape(x, (N, group, C // group * HxW))
    statistics = (ops.squeeze(s, [2]) for s in composites.standardize(grouped, [2], eps)[1:])
    return [composites.group_norm(x, group, weight, bias, eps), *statistics]
