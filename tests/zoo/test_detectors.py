"""torchvision's detectors, whole: from an image of any size to its final boxes."""

import copy
from functools import cache

import pytest
import torch
from torchvision.models import detection

import terrace
from support.arrays import assert_matches
from support.c_programs import results_from_c
from support.detectors import assert_same_detections, calibrate, picture
from support.gpu import EMULATED, host_steps

pytestmark = [
    pytest.mark.zoo,
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]

EXAMPLE = picture(240, 320)
# SSD normalizes its first level, which would score a faint image as high as any other.
SPREADS = {"regression": 0.3, "bbox_pred": 0.3, "classification_head.module_list.0": 0.1}


@cache
def detector(name, **options):
    """With two busy images, a faint one that has a single detection, and a blank that has none."""
    torch.manual_seed(0)
    model = getattr(detection, name)(weights=None, weights_backbone=None, **options)
    calibrate(model, [EXAMPLE], SPREADS)
    mean = torch.tensor(model.transform.image_mean)[:, None, None]
    faint = mean + (picture(200, 320, seed=3) - mean) * 0.4
    images = [picture(300, 400, 1), picture(400, 200, 2), faint, mean.repeat(1, 100, 160)]
    owner = getattr(model, "roi_heads", model)
    owner.score_thresh = 0
    with torch.no_grad():
        owner.score_thresh = model([faint])[0]["scores"][:2].mean().item()
        cases = [(image, model([image])[0]) for image in images]
    assert [min(len(found["scores"]), 5) for _, found in cases] == [5, 5, 1, 0]
    return model, cases


def check(detect, cases):
    for image, found in cases:
        assert_same_detections(detect(image), found)


SMALL = {"num_classes": 4, "min_size": 160, "max_size": 256}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ssd300_vgg16", {}),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", {}),
        ("retinanet_resnet50_fpn", {}),
        ("maskrcnn_resnet50_fpn", SMALL),
        pytest.param("ssd300_vgg16", {"num_classes": 3}, marks=pytest.mark.slow),
    ],
)
def test_from_pytorch(name, options, tmp_path):
    model, cases = detector(name, **options)
    state = copy.deepcopy(model.state_dict())
    compiled = terrace.compile(model, ([EXAMPLE],), shapes={"images.0": (3, "h", "w")})
    check(lambda image: compiled([image])[0], cases)
    for image, _ in cases:
        expected = compiled.run({"images.0": image}).values()
        for ours, theirs in zip(results_from_c(compiled, [image], tmp_path), expected, strict=True):
            assert_matches(ours, theirs, tolerance=0)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    with torch.no_grad():
        check(lambda image: model([image])[0], cases[2:3])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ssd300_vgg16", {}),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", {}),
        ("fasterrcnn_resnet50_fpn", SMALL),
    ],
)
def test_on_the_emulated_gpu(name, options, tmp_path):
    model, cases = detector(name, **options)
    compiled = terrace.compile(model, ([EXAMPLE],), shapes={"images.0": (3, "h", "w")}, **EMULATED)
    assert host_steps(compiled, tmp_path) == {"read"}
    check(lambda image: compiled([image])[0], cases)


@pytest.mark.parametrize("name", ["ssd300_vgg16", "maskrcnn_resnet50_fpn"])
def test_from_onnx(name, tmp_path):
    model, cases = detector(name)
    path, keys = tmp_path / "model.onnx", list(cases[0][1])
    torch.onnx.export(
        model,
        ([EXAMPLE],),
        path,
        dynamo=False,
        input_names=["image"],
        output_names=keys,
        dynamic_axes={"image": {1: "h", 2: "w"}},
    )
    compiled = terrace.compile(path)
    check(lambda image: compiled.run({"image": image.numpy()}), cases)
