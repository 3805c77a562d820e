"""A two-stage detector with a tiny backbone. `tests/zoo` has the published ones."""

import pytest
import torch
from torch import nn
from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn
from torchvision.ops import MultiScaleRoIAlign

import terrace
from support.detectors import assert_same_detections, calibrate, picture

pytestmark = pytest.mark.slow


class TwoLevels(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, stride=8), nn.Conv2d(8, 8, 2, stride=2)

    def forward(self, images):
        fine = self.fine(images).relu()
        return {"0": fine, "1": self.coarse(fine).relu()}


def test_from_an_image_of_any_size_to_its_boxes():
    torch.manual_seed(0)
    model = FasterRCNN(
        TwoLevels(),
        min_size=160,
        max_size=256,
        rpn_anchor_generator=rpn.AnchorGenerator(((32,), (128,)), ((0.5, 1.0, 2.0),) * 2),
        rpn_post_nms_top_n_test=50,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2),
        box_head=faster_rcnn.TwoMLPHead(8 * 3 * 3, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 3),
        box_score_thresh=0.4,
    )
    example = picture(120, 160)
    calibrate(model, [example], {"bbox_pred": 0.3})
    compiled = terrace.compile(model, ([example],), shapes={"images.0": (3, "h", "w")})
    for image in (picture(150, 200, 1), picture(200, 100, 2)):
        with torch.no_grad():
            (expected,) = model([image])
        assert len(expected["scores"]) >= 5
        assert_same_detections(compiled([image])[0], expected)
