"""Image models, as their packages build them, against eager PyTorch."""

import re

import pytest
import torch
from torchvision import models

import terrace
from support.torch_models import assert_same
from support.zoo import TOLERANCE, assert_agree, assert_differ, enliven, images

pytestmark = pytest.mark.zoo

CLASSIFIERS = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3
    maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d
    shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11 vit_b_16 wide_resnet50_2
""".split()


def family_of(name):
    return re.match(r"(wide_)?[a-z]+(_v\d)?", name)[0]


def check(module, size):
    enliven(module, images(4, size))
    shapes = {"x": ("batch", 3, size, size)}
    model = terrace.compile(module, (images(1, size),), shapes=shapes, cache=False)
    results = [assert_agree(model, module, images(1, size, seed=seed)) for seed in (1, 2)]
    assert_differ(*results)
    assert_agree(model, module, images(3, size, seed=3))


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


@pytest.mark.slow
def test_every_family_has_a_member():
    assert set(map(family_of, CLASSIFIERS)) == set(map(family_of, models.list_models(models)))


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name):
    check(models.get_model(name), 299 if name == "inception_v3" else 224)


TINY = {
    "shufflenet": lambda: models.ShuffleNetV2([2, 1, 1], [8, 16, 32, 64, 64]),
    "swin": lambda: models.SwinTransformer([4, 4], 16, [2], [2], [3, 3]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_tiny_classifier(name):
    check(TINY[name](), 64)


def test_deeplabv3_at_any_size():
    module = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)
    enliven(module, images(8, 224))
    shapes = {"x": ("batch", 3, "height", "width")}
    model = terrace.compile(module, (images(1, 224),), shapes=shapes, cache=False)
    results = [assert_agree(model, module, images(1, 224, seed=seed)) for seed in (1, 2)]
    assert_differ(*results)
    assert_agree(model, module, images(2, 161, 250, seed=3))


def test_yolox_s():
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    module = enliven(YoloxModule(YoloPafpn(0.33, 0.5), YoloxHead(80, 0.5)), images(2, 640))
    shapes = {"x": ("batch", 3, 640, 640)}
    model = terrace.compile(module, (images(1, 640),), shapes=shapes, cache=False)
    results = []
    for x in (images(1, 640, seed=1), images(2, 640, seed=2)):
        # Centres, sizes and scores have different scales, so each is judged by its own.
        actual, expected = (y.split([2, 2, 81], -1) for y in (model(x), module(x)))
        assert_same(actual, expected, TOLERANCE)
        results.append([part[0] for part in expected])
    assert_differ(*results)
