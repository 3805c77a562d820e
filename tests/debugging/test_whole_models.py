"""`verify` raises no false alarm on real models, whose every tensor it compares."""

import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download

import terrace
from support.detectors import calibrate, picture
from support.zoo import enliven, images


def assert_verifies(source, inputs, least, **options):
    report = terrace.verify(source, inputs, **options)
    assert report.ok, str(report)
    assert report.compared >= least


@pytest.mark.slow
def test_resnet18():
    torch.manual_seed(0)
    module = enliven(torchvision.models.resnet18(), images(2, 224))
    assert_verifies(module, (images(2, 224),), 69, shapes={"x": ("batch", 3, 224, 224)})


@pytest.mark.slow
def test_minilm():
    ids = torch.randint(1000, 30000, (2, 37), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(37) < torch.tensor([[37], [20]])).long()
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
    assert_verifies(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feed, 500)


@pytest.mark.zoo
@pytest.mark.filterwarnings("ignore")
def test_yolox_s(tmp_path):
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    torch.manual_seed(0)
    module = enliven(YoloxModule(YoloPafpn(0.33, 0.5), YoloxHead(80, 0.5)), images(2, 640))
    torch.onnx.export(module, (images(1, 640),), tmp_path / "yolox.onnx", dynamo=False)
    assert_verifies(tmp_path / "yolox.onnx", (images(1, 640),), 300)


@pytest.mark.zoo
def test_ssd300_vgg16():
    torch.manual_seed(0)
    module = torchvision.models.detection.ssd300_vgg16(weights=None, weights_backbone=None)
    calibrate(module, [picture(240, 320)], {"regression": 0.3})
    assert_verifies(module, ([picture(300, 400, 1)],), 1000)
