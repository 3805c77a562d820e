"""Stand-ins for the parts of torchvision's detectors that cannot be traced."""

from collections.abc import Sequence
from functools import reduce
from typing import Any
from unittest import mock

import torch
from torch._library.fake_impl import FakeImplCtx

_LIBRARY = torch.library.Library("terrace", "FRAGMENT")
_LIBRARY.define(
    "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold) -> Tensor"
)


@torch.library.register_fake("terrace::batched_nms", lib=_LIBRARY)
def _kept_boxes(boxes: torch.Tensor, *others: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.impl("terrace::batched_nms", ("cpu", "cuda"), lib=_LIBRARY)
def _as_in_torchvision(*arguments: Any) -> torch.Tensor:
    import torchvision

    return torchvision.ops.batched_nms(*arguments)


def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> torch.Tensor:
    return torch.ops.terrace.batched_nms(boxes, scores, idxs, iou_threshold)


def _smallest(*values: Any) -> Any:
    """The built-in compares floats, which would tie a detector to its example's aspect ratio."""
    return reduce(torch.sym_min, values[0] if len(values) == 1 else values)


def _decode(coder: Any, rel_codes: torch.Tensor, boxes: Sequence[torch.Tensor]) -> torch.Tensor:
    joined = torch.cat(list(boxes))
    return coder.decode_single(rel_codes.flatten(1), joined).unflatten(1, (-1, 4))


def _batch_images(
    transform: Any, images: Sequence[torch.Tensor], size_divisible: int = 32
) -> torch.Tensor:
    largest = [reduce(torch.sym_max, (image.shape[axis] for image in images)) for axis in (1, 2)]
    height, width = ((n + size_divisible - 1) // size_divisible * size_divisible for n in largest)
    padding = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
    return torch.stack(list(map(torch.nn.functional.pad, images, padding)))


def _in_example(size: Any) -> int:
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _pool_levels(pooler: Any, x: Any, boxes: Any, image_shapes: Any) -> torch.Tensor:
    """The original takes its scales from the first image that it sees, and keeps them."""
    from torchvision.ops import poolers

    features, scales, mapper = (
        poolers._filter_input(x, pooler.featmap_names),
        pooler.scales,
        pooler.map_levels,
    )
    if scales is None or mapper is None:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            scales, mapper = poolers._setup_scales(
                [torch.empty(list(map(_in_example, f.shape[-2:]))) for f in features],
                [tuple(map(_in_example, shape)) for shape in image_shapes],
                pooler.canonical_scale,
                pooler.canonical_level,
            )
    return poolers._multiscale_roi_align(
        features, boxes, pooler.output_size, pooler.sampling_ratio, scales, mapper
    )


def _stretched(masks: torch.Tensor, first: Any, last: Any, size: Any) -> torch.Tensor:
    """Each mask's rows, interpolated onto rows `first` to `last` of `size`. Others are zero."""
    first, last, own = first[:, None], last[:, None], masks.shape[1]
    row = torch.arange(size, device=masks.device)
    step = torch.tensor(own, dtype=masks.dtype) / (last - first + 1).clamp(min=1)
    position = ((row - first + 0.5) * step - 0.5).clamp(0, own - 1)
    above = position.long()
    mask = torch.arange(masks.shape[0], device=masks.device)[:, None]
    weight = (position - above)[..., None]
    blend = masks[mask, above] * (1 - weight) + masks[mask, (above + 1).clamp(max=own - 1)] * weight
    return torch.where(((row >= first) & (row <= last))[..., None], blend, 0)


def _paste_masks(masks: Any, boxes: Any, img_shape: Any, padding: int = 1) -> torch.Tensor:
    from torchvision.models.detection import roi_heads

    masks, scale = roi_heads.expand_masks(masks, padding)
    left, top, right, bottom = roi_heads.expand_boxes(boxes, scale).long().unbind(1)
    wide = _stretched(masks[:, 0].mT, left, right, img_shape[1])
    return _stretched(wide.mT, top, bottom, img_shape[0])[:, None]


def patches() -> list[Any]:
    from torchvision.models.detection import _utils, transform
    from torchvision.ops import poolers

    return [
        # The fake `nms` asks this for its length, and would be told that it is at least 2.
        mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
        mock.patch.dict(vars(transform), min=_smallest),
        mock.patch.object(poolers.MultiScaleRoIAlign, "forward", _pool_levels),
        mock.patch.object(_utils.BoxCoder, "decode", _decode),
        mock.patch.object(transform.GeneralizedRCNNTransform, "batch_images", _batch_images),
        mock.patch.object(transform, "paste_masks_in_image", _paste_masks),
    ]
