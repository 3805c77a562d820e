"""Ops on boxes and regions of interest."""

from collections.abc import Sequence

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.composites import boxes as box_ops
from terrace_dialects.composites.sampling import pick
from terrace_dialects.definition import expect
from terrace_dialects.tensor import Tensor


@rule("RoiAlign", since=10)
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    transform = coordinate_transformation_mode or default
    is_known = transform in ("half_pixel", "output_half_pixel")
    expect(is_known, f"coordinate_transformation_mode is {transform!r}")
    expect(mode in ("avg", "max"), f"mode is {mode!r}")
    return box_ops.roi_align(
        x,
        rois,
        batch_indices,
        (output_height, output_width),
        spatial_scale,
        sampling_ratio,
        aligned=transform == "half_pixel",
        kind="mean" if mode == "avg" else "max",
    )


@rule("MaxRoiPool")
def max_roi_pool(
    node: Node, x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    expect(len(pooled_shape) == 2, "pooled_shape must be a height and a width")
    expect(rois.rank == 2, f"`rois` must have rank 2, not {rois.rank}")
    rois = ops.conform(rois, (rois.shape[0], 5), "`rois`")
    images, corners = ops.cast(pick(rois, 1, 0), dtypes.I64), ops.narrow(rois, 1, 1, 4)
    return box_ops.roi_pool(x, corners, images, (pooled_shape[0], pooled_shape[1]), spatial_scale)


def _scalar(operand: Tensor | None) -> Tensor | None:
    """Exporters give these inputs as lists of one element, or of none to omit them."""
    return None if operand is None or operand.size == 0 else ops.reshape(operand, ())


@rule("NonMaxSuppression", since=10)
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    expect(center_point_box in (0, 1), f"center_point_box is {center_point_box}")
    expect(boxes.rank == 3, f"`boxes` must have rank 3, not {boxes.rank}")
    first, second = ops.split(boxes, 2, [2, 2])
    if center_point_box:
        corners = [first - second / 2, first + second / 2]
    else:
        corners = [ops.minimum(first, second), ops.maximum(first, second)]
    limit, overlap = (
        ops.constant(0, dtype) if operand is None else operand
        for operand, dtype in (
            (_scalar(max_output_boxes_per_class), dtypes.I64),
            (_scalar(iou_threshold), dtypes.F32),
        )
    )
    (is_valid,) = ops.read_sizes(ops.cast((overlap >= 0) & (overlap <= 1), dtypes.I64))
    ops.require(is_valid, "iou_threshold must be between 0 and 1")
    return box_ops.non_max_suppression(
        ops.concat(corners, 2), scores, overlap, ops.maximum(limit, 0), _scalar(score_threshold)
    )
