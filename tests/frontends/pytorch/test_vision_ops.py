"""`torchvision.ops` against their own CPU kernels."""

import pytest
import torch
from torchvision import ops
from torchvision.models.detection import transform
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import batched_nms

from support.torch_models import assert_matches_eager, tensor


def boxes(count, seed=0):
    corners = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed)) * 12 - 2
    return torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:].abs()], 1)


def test_suppression_of_none_one_few_and_many_boxes():
    def function(boxes, scores, labels):
        return ops.nms(boxes, scores.round(), 0.3), batched_nms(boxes, scores, labels, 0.45)

    calls = [(boxes(n), tensor(n), tensor(n, dtype="int64") % 5) for n in (40, 0, 1, 1000, 1001)]
    shapes = {"boxes": ("n", 4), "scores": ("n",), "labels": ("n",)}
    assert_matches_eager(function, *calls, shapes=shapes)


def test_an_overlap_is_compared_with_the_threshold_as_it_was_given():
    pair = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]])
    assert ops.nms(pair, torch.ones(2), 0.3).tolist() == [0]
    assert_matches_eager(lambda x: ops.nms(x, torch.ones(2), 0.3), (pair,))


@pytest.mark.slow
def test_pooling_regions():
    def function(x, regions):
        return (
            ops.roi_align(x, regions, (3, 2), 0.5, sampling_ratio=2),
            ops.roi_align(x, regions, 2, 1.0, aligned=True),
            ops.roi_align(x, [regions[:, 1:], regions[:, 1:] + 1], 2, sampling_ratio=1),
            ops.roi_pool(x, regions, (2, 3), 0.75),
        )

    calls = [
        (tensor(2, 5, 9, 7), torch.cat([torch.arange(n)[:, None] % 2, boxes(n)], 1))
        for n in (6, 1, 0)
    ]
    assert_matches_eager(function, *calls, shapes={"regions": ("n", 5)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "offset_groups", "geometry", "has_extras"),
    [
        (1, 1, {"padding": (1, 1)}, True),
        (2, 3, {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)}, True),
        (6, 2, {"stride": (2, 2)}, False),
    ],
)
def test_deformable_convolution(groups, offset_groups, geometry, has_extras):
    weight, bias = tensor(18, 12 // groups, 3, 2), tensor(18) if has_extras else None

    def function(x, offset, mask):
        mask = mask if has_extras else None
        return ops.deform_conv2d(x, offset, weight, bias, mask=mask, **geometry)

    def call(batch, whole):
        x = tensor(batch, 12, 7, 9)
        size = torch.conv2d(x, weight, groups=groups, **geometry).shape[2:]
        offset = tensor(batch, offset_groups * 12, *size) * 3
        return x, offset.round() if whole else offset, tensor(batch, offset_groups * 6, *size)

    shapes = dict(
        zip(("x", "offset", "mask"), (("n", *x.shape[1:]) for x in call(1, 0)), strict=True)
    )
    assert_matches_eager(function, call(2, False), call(1, True), shapes=shapes)


class Resizing(GeneralizedRCNNTransform):
    def forward(self, x):
        return super().forward(x)[0].tensors


def test_resizing_serves_every_aspect_ratio_and_either_image_as_the_larger():
    sizes = [(10, 15, 14, 9), (17, 11, 9, 30), (30, 9, 8, 8), (97, 49, 23, 98)]
    calls = [([tensor(3, h, w), tensor(3, p, q)],) for h, w, p, q in sizes]
    shapes = {"x.0": (3, "h", "w"), "x.1": (3, "p", "q")}
    original = vars(GeneralizedRCNNTransform).copy()
    assert_matches_eager(Resizing(20, 40, [0.5] * 3, [0.2] * 3, 8).eval(), *calls, shapes=shapes)
    assert vars(GeneralizedRCNNTransform) == original and "min" not in vars(transform)
