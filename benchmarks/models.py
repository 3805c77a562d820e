"""The models that are timed, each as a PyTorch module and as the ONNX file that engines share."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / "build" / "benchmarks"
"""Exported files are kept here, since exporting takes longer than timing."""


@dataclass(frozen=True)
class Subject:
    name: str
    build: Callable[[], Any] | None
    feed: dict[str, np.ndarray]
    published: tuple[str, str] | None = None
    """The repository and name of an ONNX file to download, in place of exporting one."""
    is_symbolic: bool = False
    """Whether Terrace keeps the file's symbolic sizes, where it would fix them at the feed's."""
    unable: tuple[str, ...] = ()
    """The peers that cannot run it whole."""
    is_ill_conditioned: bool = False
    """Whether only its outputs' shapes can be compared. `tests/zoo` then checks it in parts."""

    @cached_property
    def module(self) -> Any:
        import torch

        torch.manual_seed(0)
        return self.build().eval().requires_grad_(False)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]] | None:
        return None if self.is_symbolic else {name: x.shape for name, x in self.feed.items()}

    @cached_property
    def path(self) -> Path:
        if self.published:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(*self.published))
        path = FOLDER / f"{self.name}.onnx"
        if not path.exists():
            import torch

            FOLDER.mkdir(parents=True, exist_ok=True)
            inputs, partial_file = tuple(map(torch.from_numpy, self.feed.values())), f"{path}.part"
            names = list(self.feed)
            axes = {name: {0: "batch"} for name in names} if self.is_symbolic else None
            with warnings.catch_warnings(action="ignore"), torch.enable_grad():
                module = self.module.requires_grad_(True)  # Or attention takes a private path.
                torch.onnx.export(
                    module, inputs, partial_file, input_names=names, dynamic_axes=axes, dynamo=False
                )
            self.module.requires_grad_(False)
            Path(partial_file).rename(path)
        return path


def _images(batch: int, side: int) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)}


def enlivened(module: Any, side: int) -> Any:
    """Random weights under which a signal neither fades nor, in a deep network, turns chaotic."""
    import torch

    for layer in module.eval().requires_grad_(False).modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.uniform_(0.2, 0.6)
            layer.train().momentum = None
    if any(layer.training for layer in module.modules()):
        module(torch.randn(2, 3, side, side))
    return module


def _classifier(name: str) -> Any:
    import torchvision

    return enlivened(torchvision.models.get_model(name), 224)


def _yolox() -> Any:
    from yolox.models import YoloPafpn, YoloxHead, YoloxModule

    return enlivened(YoloxModule(YoloPafpn(0.33, 0.5), YoloxHead(80, 0.5)), 640)


def _ssd(is_whole: bool) -> Any:
    import torch
    from torchvision.models.detection import ssd300_vgg16

    class Part(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.ssd = ssd300_vgg16(weights=None, weights_backbone=None)

        def forward(self, x: torch.Tensor) -> Any:
            if is_whole:
                return self.ssd([x[0].sigmoid()])[0]["scores"]
            return tuple(self.ssd.head(list(self.ssd.backbone(x).values())).values())

    return Part()


def _minilm() -> Any:
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

        def forward(self, ids: Any, mask: Any, types: Any) -> torch.Tensor:
            return self.model(ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    return Encoder()


def _deeplab() -> Any:
    import torch
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    class Scores(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = deeplabv3_mobilenet_v3_large(weights_backbone=None)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.model(x)["out"]

    return enlivened(Scores(), 520)


def _voices() -> list[Subject]:
    """piper's noise is turned off."""
    rng = np.random.default_rng(0)
    phonemes = rng.integers(4, 40, (1, 64))
    piper = {"input": phonemes, "input_lengths": np.array([64]), "scales": np.float32([0, 1, 0])}
    style = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
    kokoro = {"input_ids": phonemes[:, :32] + 40, "style": style, "speed": np.float32([1])}
    files = {
        "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    }
    unable = ("openvino", "eager", "inductor")
    return [
        Subject("piper", None, piper, files["piper"], True, unable),
        Subject("kokoro", None, kokoro, files["kokoro"], True, unable, is_ill_conditioned=True),
    ]


def classifier(name: str, batch: int = 1, is_symbolic: bool = False) -> Subject:
    label = name + f"-batch{batch}" * (batch > 1) + "-symbolic" * is_symbolic
    return Subject(label, partial(_classifier, name), _images(batch, 224), None, is_symbolic)


@cache
def subjects() -> dict[str, Subject]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    tokens = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    file = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    found = [
        Subject("yolox_s", _yolox, _images(1, 640)),
        Subject("yolox_s-symbolic", _yolox, _images(1, 640), is_symbolic=True),
        Subject("ssd300-trunk", partial(_ssd, False), _images(1, 300)),
        Subject("ssd300-whole", partial(_ssd, True), _images(1, 300), unable=("inductor",)),
        Subject("minilm", _minilm, tokens, file),
        Subject("minilm-symbolic", _minilm, tokens, file, is_symbolic=True),
        Subject("deeplabv3", _deeplab, _images(1, 520)),
        *_voices(),
        classifier("resnet50", batch=8),
        classifier("resnet18", is_symbolic=True),
    ]
    return {subject.name: subject for subject in found}


def find(name: str) -> Subject:
    """One of `subjects`, or any of torchvision's classifiers."""
    return subjects().get(name) or classifier(name)


GROUPS = {
    "suite": "resnet18 resnet50 mobilenet_v2 vit_b_16 yolox_s ssd300-trunk minilm".split(),
    "forms": "resnet18-symbolic resnet50-batch8 minilm-symbolic ssd300-whole".split(),
    "dense": "deeplabv3 piper kokoro".split(),
    "others": "vgg11 googlenet densenet121 squeezenet1_1 resnext50_32x4d regnet_y_400mf "
    "efficientnet_b0 mobilenet_v3_large shufflenet_v2_x1_0 convnext_tiny swin_t".split(),
}
