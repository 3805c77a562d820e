"""Small whole models that between them use every GPU schedule, for emulation and for hardware."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torchvision
from torch import nn

import terrace
from support.torch_models import tensor
from support.zoo import enliven, images


@dataclass
class Case:
    module: nn.Module
    calls: list[tuple[torch.Tensor, ...]]
    """The first is traced, and the last is timed."""
    shapes: dict = field(default_factory=dict)
    tolerance: float = 1e-4
    tf32: bool = False

    def compile(self, **options):
        switches = terrace.Options(tf32=self.tf32)
        return terrace.compile(
            self.module, self.calls[0], shapes=self.shapes, options=switches, **options
        )


CASES: dict[str, Callable[[], Case]] = {}


def case(build):
    def seeded():
        torch.manual_seed(0)
        return build()

    CASES[build.__name__] = seeded
    return seeded


def _classifier(module, side, batches):
    calls = [(images(batch, side, seed=batch),) for batch in batches]
    return Case(enliven(module, images(8, side)), calls, {"x": ("batch", 3, side, side)})


@case
def resnet18():
    return _classifier(torchvision.models.resnet18(), 64, (1, 3))


@case
def mobilenet_v2():
    return _classifier(torchvision.models.mobilenet_v2(num_classes=100), 96, (1, 2))


class YoloxWithNms(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        (rows,) = self.network(x)
        scores, classes = (rows[:, 5:] * rows[:, 4:5]).max(1)
        boxes = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
        confident = scores > scores.mean()
        boxes, scores, classes = boxes[confident], scores[confident], classes[confident]
        kept = torchvision.ops.batched_nms(boxes, scores, classes, 0.3)
        return rows, boxes[kept], scores[kept], classes[kept]


@case
def yolox():
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    module = enliven(YoloxModule(YoloPafpn(0.33, 0.125), YoloxHead(4, 0.125)), images(4, 96))
    for layer in module.head.reg_preds:  # Or the boxes are millions of pixels wide.
        layer.weight *= 0.1
    return Case(YoloxWithNms(module).eval(), [(images(1, 96, 128, seed),) for seed in range(2)])


class Encoder(nn.Module):
    def __init__(self):
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = {"hidden_size": 96, "intermediate_size": 200, "vocab_size": 300}
        self.bert = BertModel(BertConfig(num_hidden_layers=2, num_attention_heads=3, **sizes))

    def forward(self, ids, mask):
        return self.bert(ids, attention_mask=mask).to_tuple()


@case
def bert():
    def tokens(length):
        mask = torch.arange(length) < torch.tensor([[length], [length // 2 + 1]])
        return torch.randint(300, (2, length)), mask.long()

    shapes = dict.fromkeys(["ids", "mask"], (2, "length"))
    return Case(enliven(Encoder()), [tokens(length) for length in (8, 1, 37, 130)], shapes)


class Deformable(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = torchvision.ops.DeformConv2d(24, 40, 3, padding=1)
        self.grouped = torchvision.ops.DeformConv2d(24, 24, 3, stride=2, padding=1, groups=4)

    def forward(self, x, offset, mask):
        return self.plain(x, offset, mask), self.grouped(x, offset[..., ::2, ::2])


@case
def deformable():
    arguments = tensor(2, 24, 13, 17), tensor(2, 36, 13, 17) * 2, tensor(2, 18, 13, 17).sigmoid()
    return Case(Deformable().eval(), [arguments])


class Selection(nn.Module):
    def forward(self, boxes, scores):
        confident = scores > 0.3
        boxes, scores = boxes[confident], scores[confident]
        kept = torchvision.ops.nms(boxes, scores, 0.4)
        return boxes[kept], scores[kept].cumsum(0), kept


@case
def suppression():
    def candidates(count):
        corners = torch.rand(count, 4) * 50
        return torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1), torch.rand(count)

    shapes = {"boxes": ("n", 4), "scores": ("n",)}
    return Case(Selection().eval(), [candidates(n) for n in (40, 0, 1, 900)], shapes)


class Products(nn.Module):
    """Its results are f32, so that checking them needs no package for narrower types."""

    def __init__(self, dtype):
        super().__init__()
        self.conv = nn.Conv2d(19, 45, 3, stride=2, padding=1, dtype=dtype)
        self.linear = nn.Linear(77, 131, dtype=dtype)

    def forward(self, image, rows):
        image, rows = (x.to(self.conv.weight.dtype) for x in (image, rows))
        return self.conv(image).float(), self.linear(rows).float(), (rows @ rows.flip(0).T).float()


def _products(dtype, tolerance):
    calls = [(tensor(n, 19, 21, 15), tensor(m, 77)) for n, m in ((2, 33), (1, 1), (3, 270))]
    shapes = {"image": ("n", 19, 21, 15), "rows": ("m", 77)}
    return Case(Products(dtype).eval(), calls, shapes, tolerance, tf32=dtype == torch.float32)


@case
def f16_products():
    return _products(torch.float16, 2e-3)


@case
def bf16_products():
    return _products(torch.bfloat16, 2e-2)


@case
def tf32_products():
    return _products(torch.float32, 2e-3)


class Library(nn.Module):
    """libdevice, which the emulator replaces, and reductions across a warp and across a block."""

    def forward(self, x):
        wide, size = x.double(), x.abs()
        functions = x.sin(), x.cos(), x.atan(), size.pow(x), size.sqrt(), x.fmod(0.7), wide.exp()
        return *functions, wide.tanh(), wide.sum(), x.amax(1), x.mean(0), x.softmax(1), x.argmin(1)


@case
def functions():
    return Case(Library().eval(), [(tensor(150, 300).clamp(-2, 2),)], tolerance=1e-5)
