"""What `gpu.py` times. Each case also has a tiny form, which the emulator runs in seconds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

from models import enlivened

Built = tuple[nn.Module, tuple[torch.Tensor, ...]]
DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "int8": torch.float32}
"""Of a case's floats."""
TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 2e-2, "int8": 0}
"""Of the error's norm, as a share of the result's. They allow for the depth of a network."""


@dataclass(frozen=True)
class Case:
    make: Callable[[bool], Built]
    """Gives a module of one result and its inputs, with floats in f32, and tiny if told so."""
    precision: str
    needs: str | None = None
    """A package that may be missing."""
    unable: tuple[str, ...] = ()
    """The peers that cannot run it."""
    ceiling: Literal["cublas", "copy"] | None = None

    def build(self, is_tiny: bool) -> Built:
        torch.manual_seed(0)
        (module, inputs), dtype = self.make(is_tiny), DTYPES[self.precision]
        return module.eval().requires_grad_(False).to(dtype), cast(inputs, dtype)


def cast(tensors: tuple[torch.Tensor, ...], dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in tensors)


class _Calling(nn.Module):
    """`function(*modules, *inputs)`."""

    def __init__(self, function: Callable[..., torch.Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*self.parts, *inputs)


def _classifier(module: nn.Module, batch: int, is_tiny: bool) -> Built:
    batch, side = (min(batch, 2), 64) if is_tiny else (batch, 224)
    return enlivened(module, side), (torch.randn(batch, 3, side, side),)


def _resnet50(batch: int, is_tiny: bool) -> Built:
    from torchvision.models import resnet

    module = resnet.resnet50()
    if is_tiny:
        start = module.conv1, module.bn1, module.relu, module.maxpool, module.layer1[0]
        module = nn.Sequential(*start, module.avgpool)
    return _classifier(module, batch, is_tiny)


def _mobilenet_v2(is_tiny: bool) -> Built:
    from torchvision.models import mobilenet_v2

    module = mobilenet_v2()
    return _classifier(module.features[:3] if is_tiny else module, 1, is_tiny)


def _vit(is_tiny: bool) -> Built:
    from torchvision.models import VisionTransformer, vit_b_16

    module = VisionTransformer(64, 16, 1, 2, 32, 64) if is_tiny else vit_b_16()
    return _classifier(module, 8, is_tiny)


def _bert(batch: int, is_tiny: bool) -> Built:
    from transformers import BertConfig, BertModel

    def encode(bert: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return bert(ids, attention_mask=mask).last_hidden_state

    tiny = {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 99}
    config = BertConfig(**tiny) if is_tiny else BertConfig()
    ids = torch.randint(config.vocab_size, (min(batch, 2), 8) if is_tiny else (batch, 128))
    bert = BertModel(config, add_pooling_layer=False)
    return _Calling(encode, bert), (ids, torch.ones_like(ids))


def _ssd(is_tiny: bool) -> Built:
    from torchvision.models.detection import anchor_utils, ssd

    def scores(detector: Any, image: torch.Tensor) -> torch.Tensor:
        """These are sorted, so they hardly change when rounding makes two boxes swap places."""
        return detector([image])[0]["scores"]

    if is_tiny:
        anchors = anchor_utils.DefaultBoxGenerator([[2]])
        backbone = nn.Sequential(nn.Conv2d(3, 8, 4, 4))
        detector = ssd.SSD(backbone, anchors, (32, 32), 3, detections_per_img=9)
    else:
        detector = ssd.ssd300_vgg16(weights=None, weights_backbone=None)
    side = 32 if is_tiny else 300
    return _Calling(scores, detector), (torch.rand(3, side, side),)


def _matmul(is_tiny: bool) -> Built:
    size = 64 if is_tiny else 4096
    return _Calling(torch.matmul), (torch.randn(size, size), torch.randn(size, size))


def _integer_matmul(is_tiny: bool) -> Built:
    """Both factors lie along the sum, which is how tensor cores take bytes."""
    size = 64 if is_tiny else 4096
    inputs = tuple(torch.randint(-128, 128, (size, size), dtype=torch.int8) for _ in range(2))
    return _Calling(lambda a, b: torch._int_mm(a, b.T)), inputs


def _attention(is_tiny: bool) -> Built:
    shape = (1, 2, 32, 64) if is_tiny else (8, 16, 2048, 64)
    inputs = tuple(torch.randn(shape) for _ in range(3))
    return _Calling(nn.functional.scaled_dot_product_attention), inputs


def _deformable(is_tiny: bool) -> Built:
    from torchvision.ops import DeformConv2d

    batch, channels, side = (2, 16, 8) if is_tiny else (8, 256, 56)
    x, offset, mask = (torch.randn(batch, count, side, side) for count in (channels, 18, 9))
    return DeformConv2d(channels, channels, 3, padding=1), (x, offset, mask.sigmoid())


def _rows(layer: Callable[[int], nn.Module], is_tiny: bool) -> Built:
    rows, columns = (8, 128) if is_tiny else (16384, 4096)
    module = layer(columns)
    for parameter in module.parameters():  # A norm's ones and zeros could be folded away.
        nn.init.normal_(parameter)
    return module, (torch.randn(rows, columns),)


CASES = {
    "resnet50-f32-1": Case(partial(_resnet50, 1), "f32", "torchvision"),
    "resnet50-tf32-32": Case(partial(_resnet50, 32), "tf32", "torchvision"),
    "resnet50-f16-1": Case(partial(_resnet50, 1), "f16", "torchvision"),
    "resnet50-f16-32": Case(partial(_resnet50, 32), "f16", "torchvision"),
    "mobilenet_v2-f16-1": Case(_mobilenet_v2, "f16", "torchvision"),
    "vit_b_16-f16-8": Case(_vit, "f16", "torchvision"),
    "bert-f16-1": Case(partial(_bert, 1), "f16", "transformers"),
    "bert-f16-32": Case(partial(_bert, 32), "f16", "transformers"),
    # Its sizes depend on its data, and a CUDA graph cannot wait to learn them.
    "ssd300-tf32-1": Case(_ssd, "tf32", "torchvision", unable=("graph",)),
    "matmul": Case(_matmul, "f16", ceiling="cublas"),
    "matmul-int8": Case(_integer_matmul, "int8", ceiling="cublas"),
    "attention": Case(_attention, "f16"),
    "deformable": Case(_deformable, "f32", "torchvision"),
    "layer_norm": Case(partial(_rows, nn.LayerNorm), "f32", ceiling="copy"),
    "gelu": Case(partial(_rows, lambda _: nn.GELU()), "f32", ceiling="copy"),
    "softmax": Case(partial(_rows, lambda _: nn.Softmax(-1)), "f32", ceiling="copy"),
}
