"""Ops that ONNX Runtime still runs, though ONNX has since dropped them or taken them in."""

from collections.abc import Sequence

from terrace.frontends.onnx.registry import Node, integers, microsoft, rule
from terrace.frontends.onnx.rules import creation, indexing, movement, resampling
from terrace_dialects import composites, ops
from terrace_dialects.definition import expect
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor

microsoft("GatherND")(indexing.gather_nd)
microsoft("GridSample")(resampling.grid_sample)
microsoft("Trilu")(creation.trilu)
microsoft("ExpandDims")(lambda node, x, axis: ops.unsqueeze(x, integers(axis, "the axis")))
rule("DynamicSlice")(movement.strided_slice)
rule("MemcpyFromHost", "MemcpyToHost")(lambda node, x: x)


@microsoft("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    step = ops.as_tensor(1 if delta is None else delta, start.dtype)
    return creation.arange(node, start, limit, step)


@rule("Affine")
def affine(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@rule("Scale")
def scaled(node: Node, x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@rule("ScaledTanh")
def scaled_tanh(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return ops.elementwise("tanh", x * beta) * alpha


@rule("ParametricSoftplus")
def parametric_softplus(node: Node, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return composites.softplus(x * beta) * alpha


@rule("ImageScaler")
def image_scaler(
    node: Node, x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0
) -> Tensor:
    expect(x.rank == 4, f"{x.type} is not a batch of images")
    shift = composites.along_channels(ops.constant(bias, x.dtype), x) if bias else 0
    return x * scale + shift


@rule("Crop")
def crop(node: Node, x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the result's height and width, in place of the right and the bottom border."""
    fits = x.rank == len(border) == 4 and len(scale) in (0, 2) and min([*border, *scale]) >= 0
    expect(fits, "it needs images, four borders and at most a height and a width")
    left, top, right, bottom = border
    kept = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, count in zip((2, 3), (top, left), kept, strict=True):
        ops.require_sizes([count])
        message = "cannot crop up to {} of {} pixels"
        ops.require(
            dims.less_equal(start + count, x.shape[axis]), message, start + count, x.shape[axis]
        )
        x = ops.narrow(x, axis, start, count)
    return x
