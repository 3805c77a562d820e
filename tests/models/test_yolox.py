"""YOLOX-s, exported to ONNX with its decoding."""

import re
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import terrace
from support.arrays import assert_matches

pytestmark = pytest.mark.slow


def images(batch):
    return torch.rand(batch, 3, 640, 640, generator=torch.Generator().manual_seed(batch)) * 255


@pytest.fixture(scope="module")
def yolox():
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    torch.manual_seed(0)
    module = YoloxModule(YoloPafpn(0.33, 0.5), YoloxHead(80, 0.5)).requires_grad_(False).eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = None
            layer.weight.fill_(0.5)
    for layer in module.head.reg_preds:  # Or the boxes are millions of pixels wide.
        layer.weight *= 0.1
    module(images(2))  # Fits batch norm, so that the output depends on the input.
    return module.eval()


@pytest.mark.parametrize("batch", [1, "batch"])
def test_shapes_stay_known_and_results_match(yolox, batch, tmp_path):
    path, axes = tmp_path / "yolox.onnx", {"x": {0: batch}} if batch != 1 else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            yolox, (images(1),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )

    text = terrace.lower(path, until="simplify")
    encodings = " ".join(re.findall(r"tensor<[^<>]*\?[^<>]*>", text))
    assert set(re.findall(r'"([^"]*)"', encodings)) == ({"batch"} if axes else set())

    model, peer = terrace.compile(path, cache=False), onnxruntime.InferenceSession(path)
    assert model.outputs[0].shape == (batch, 8400, 85)
    for x in (images(n).numpy() for n in ((1, 3) if axes else (1,))):
        # Centres, sizes and scores have different scales, so each is judged by its own.
        parts = (np.split(y, [2, 4], -1) for y in (model(x), peer.run(None, {"x": x})[0]))
        for actual, expected in zip(*parts, strict=True):
            assert_matches(actual, expected, tolerance=1e-4)
