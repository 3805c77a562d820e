"""`torchvision.ops`, on the builders that ONNX's forms of them use too."""

import numpy as np

from terrace.frontends.pytorch.registry import Node, fixed, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.composites import boxes as box_ops
from terrace_dialects.composites.sampling import deformable_convolution, pick
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

_MOST_SHIFTED_BOXES = 1000
"""Up to this many, torchvision keeps classes apart by shifting their boxes, which rounds them."""


def _threshold(value: float, like: Tensor) -> Tensor:
    """torchvision compares in f64. Rounding the threshold down keeps each outcome the same."""
    kind = dtypes.arithmetic_type(like.dtype).type
    rounded = kind(value)
    return ops.constant(np.nextafter(rounded, kind(-np.inf)) if float(rounded) > value else rounded)


@rule("torchvision::nms")
def nms(node: Node, dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return box_ops.best_boxes(dets, scores, _threshold(iou_threshold, dets))


@rule("terrace::batched_nms")
def batched_nms(
    node: Node, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float
) -> Tensor:
    is_few = ops.constant(dims.less_equal(boxes.shape[0], _MOST_SHIFTED_BOXES), dtypes.BOOL)
    spacing = ops.reduce("max", boxes, [0, 1]) + 1
    shifted = boxes + ops.unsqueeze(ops.cast(idxs, boxes.dtype), [1]) * spacing
    return box_ops.best_boxes(
        ops.select(is_few, shifted, boxes),
        scores,
        _threshold(iou_threshold, boxes),
        classes=ops.select(is_few, 0, idxs),
    )


def _regions(rois: Tensor) -> tuple[Tensor, Tensor]:
    """Each row is an image's index, then a box."""
    rois = ops.conform(rois, (rois.shape[0], 5), "the tensor of regions")
    return ops.narrow(rois, 1, 1, 4), ops.cast(pick(rois, 1, 0), dtypes.I64)


@rule("torchvision::roi_align")
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Dim,
    pooled_width: Dim,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    bins = (pooled_height, pooled_width)
    return box_ops.roi_align(x, *_regions(rois), bins, spatial_scale, sampling_ratio, aligned)


@rule("torchvision::roi_pool")
def roi_pool(
    node: Node, x: Tensor, rois: Tensor, spatial_scale: float, pooled_height: Dim, pooled_width: Dim
) -> Tensor:
    return box_ops.roi_pool(x, *_regions(rois), (pooled_height, pooled_width), spatial_scale)


@rule("torchvision::deform_conv2d")
def deform_conv2d(
    node: Node,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: Dim,
    stride_w: Dim,
    pad_h: Dim,
    pad_w: Dim,
    dilation_h: Dim,
    dilation_w: Dim,
    groups: Dim,
    offset_groups: Dim,
    use_mask: bool,
) -> Tensor:
    strides = fixed((stride_h, stride_w), "a stride")
    dilations = fixed((dilation_h, dilation_w), "a dilation")
    window = composites.Window(weight.shape[2:], strides, dilations, (pad_h, pad_w), (pad_h, pad_w))
    counts = fixed((groups, offset_groups), "the number of groups")
    return deformable_convolution(
        x, weight, offset, bias, mask if use_mask else None, window, *counts
    )
