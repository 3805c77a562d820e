"""TorchScript, traced or scripted, in memory or from a file."""

import re
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import ops

import terrace
from support.torch_models import assert_same, tensor

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def check(script, source, *calls, examples=True, **options):
    model = terrace.compile(source, calls[0] if examples else None, cache=False, **options)
    for arguments in calls:
        with torch.no_grad():
            assert_same(model(*arguments), script(*arguments), 1e-4)
    return model


def saved(script, folder):
    torch.jit.save(script, folder / "model.pt")
    return folder / "model.pt"


class DeformableBlock(nn.Module):
    """A ResNeXt bottleneck."""

    def __init__(self, channels, stride, has_mask):
        super().__init__()
        self.has_mask = has_mask
        self.reduce, self.expand = nn.Conv2d(channels, 64, 1), nn.Conv2d(64, 32, 1)
        self.offsets = nn.Conv2d(64, 27, 3, stride, 1)
        self.deform = ops.DeformConv2d(64, 64, 3, stride, 1, groups=32, bias=False)
        self.norm, self.shortcut = ops.FrozenBatchNorm2d(64), nn.Conv2d(channels, 32, 1, stride)
        for buffer in self.norm.buffers():
            buffer.uniform_(0.5, 1.5)

    def forward(self, x):
        y = self.reduce(x).relu()
        moves = self.offsets(y) * 4
        y = self.deform(y, moves[:, :18], moves[:, 18:].sigmoid() if self.has_mask else None)
        return (self.expand(self.norm(y).relu()) + self.shortcut(x)).relu()


def backbone(has_mask):
    torch.manual_seed(0)
    return nn.Sequential(DeformableBlock(3, 1, has_mask), DeformableBlock(32, 2, has_mask)).eval()


@pytest.mark.slow
@pytest.mark.parametrize("has_mask", [False, True])
def test_a_deformable_network_compiles_from_its_file_alone(has_mask, tmp_path):
    script = torch.jit.trace(backbone(has_mask), tensor(1, 3, 15, 18))
    check(script, saved(script, tmp_path), (tensor(1, 3, 15, 18, seed=1),), examples=False)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = backbone(True), nn.Conv2d(32, 7, 1)

    def forward(self, image, threshold):
        found = self.head(self.backbone(image))
        found = found.permute(0, 2, 3, 1).reshape(found.shape[2] * found.shape[3], -1) * 5
        scores, labels = found[:, 4:].sigmoid().max(1)
        boxes = torch.cat([found[:, :2], found[:, :2] + found[:, 2:4].exp()], 1)
        kept = scores > threshold
        boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
        best = ops.batched_nms(boxes, scores, labels, 0.5)
        return boxes[best], scores[best], labels[best], ops.nms(boxes, scores, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["trace", "script"])
def test_a_saved_detector(form, tmp_path):
    detector, image = Detector().eval(), tensor(1, 3, 12, 14, seed=1)
    example = tensor(1, 3, 16, 16), torch.tensor(0.5)
    script = torch.jit.trace(detector, example) if form == "trace" else torch.jit.script(detector)
    best = detector(image, 0)[1][0].item()
    calls = [(image, torch.tensor(threshold)) for threshold in (0.6, best - 1e-4, 1.0)]
    assert [min(len(detector(*call)[0]), 2) for call in calls] == [2, 1, 0]
    check(detector, saved(script, tmp_path), example, *calls, shapes={"image": (1, 3, "h", "w")})


class Sizes(nn.Module):
    def forward(self, x):
        batch, channels, height, width = x.shape
        rows = x.view(batch, 2, channels // 2, height * width).transpose(1, 2)
        larger = F.interpolate(x, size=(height * 2, width + 1), mode="bilinear")
        return rows.reshape(batch, -1) / width, larger, F.interpolate(x, scale_factor=2.0)


@pytest.mark.parametrize("form", ["trace", "script"])
def test_sizes_stay_known(form):
    calls = (tensor(1, 4, 3, 5),), (tensor(3, 4, 3, 2),)
    script = torch.jit.trace(Sizes(), calls[0]) if form == "trace" else torch.jit.script(Sizes())
    model = check(script, script, *calls, shapes={"x": ("n", 4, 3, "w")})
    assert model.outputs[1].shape == ("n", 4, 6, "w + 1")


@pytest.mark.parametrize("width", [5, "w"])
def test_traced_sizes_that_are_computed_in_floats(width):
    script = torch.jit.trace(
        lambda x: F.interpolate(x, scale_factor=1.5, recompute_scale_factor=True),
        tensor(1, 2, 3, 5),
    )
    model = check(script, script, (tensor(1, 2, 3, 5),), shapes={"x": (1, 2, 3, width)})
    assert model.outputs[0].shape[2] == 4


class Result(NamedTuple):
    total: torch.Tensor
    parts: dict[str, torch.Tensor]


class Program(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Sequential(nn.LayerNorm(3), nn.Dropout())])
        self.shift = torch.randn(3)

    def forward(self, xs: list[torch.Tensor], extra: torch.Tensor | None = None, scale: int = 2):
        steps = []
        for layer in self.layers:
            steps.append(layer(xs[len(steps)]) * scale)
        x = torch.stack(steps).sum(0)
        if extra is not None:
            x += extra
        x = x.tanh() if bool(xs[0].sum() > 0) else self.layers[0](x) * 9
        halvings = 0
        while bool(x.abs().max() > 0.1):
            x, halvings = x / 2, halvings + 1
        for row in range(x.size(0)):
            x = x + xs[1][row] + self.shift
        return Result(x * halvings, {"first": steps[0]})


def test_scripted_containers_branches_and_loops(tmp_path):
    script = torch.jit.script(Program().eval())
    calls = [([tensor(n, 3) + shift, tensor(n, 3)],) for n, shift in ((2, 5), (4, -5))]
    shapes = {"xs.0": ("n", 3), "xs.1": ("n", 3)}
    check(lambda xs: tuple(script(xs)), saved(script, tmp_path), *calls, shapes=shapes)


def test_a_frozen_module_and_a_function():
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten())
    frozen = torch.jit.freeze(torch.jit.script(layers.eval()))
    shapes = {"input": ("n", 3, 8, 8)}
    check(frozen, frozen, (tensor(2, 3, 8, 8),), examples=False, shapes=shapes)
    function = torch.jit.trace(lambda x: x.flip(0).cumsum(0), tensor(5, dtype="int64"))
    check(function, function, (tensor(5, dtype="int64", seed=1),), examples=False)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.second = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", 1e-5, True, norm_first=True)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, padding):
        x = self.second(self.first(x, src_key_padding_mask=padding))
        return self.attention(x, x, x, attn_mask=torch.ones(5, 5, dtype=torch.bool).triu(1))


@pytest.mark.slow
def test_transformer_layers_that_were_traced_on_their_fast_path():
    call = tensor(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]])
    with torch.no_grad():
        script = torch.jit.trace(Encoder().eval(), call)
    assert "_transformer_encoder_layer_fwd" in str(script.inlined_graph)
    check(script, script, call)


class Refused(nn.Module):
    def forward(self, x):
        rows = []
        for row in range(int(x[0])):
            rows.append(x * row)
        return torch.stack(rows)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = [1.0]

    def forward(self, x):
        self.history.append(2.0)
        return x * len(self.history)


class ChangesAnAlias(nn.Module):
    def forward(self, x):
        y = x.clone()
        z = y if bool(x.sum() > 0) else y * 2
        z.add_(1)
        return y


class Hashes(nn.Module):
    def forward(self, x):
        return x.hash_tensor()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (lambda: torch.jit.script(Refused()), r"prim::Loop at .*test_torchscript.py:\d+: .*list"),
        (
            lambda: torch.jit.trace(nn.Sequential(Hashes()), tensor(3)),
            r"hash_tensor.*\n    at '0/\w+' \(.*test_torchscript.py:\d+\)",
        ),
        (lambda: torch.jit.script(nn.Sequential(nn.Dropout())), r"in '0'.*training mode"),
        (lambda: torch.jit.script(Remembers()), "changes a list or dict that is its attribute"),
        (lambda: torch.jit.script(ChangesAnAlias()), r"aten::add_ at .*: it changes in place"),
    ],
)
def test_a_refusal_names_the_original_line(script, expected, tmp_path):
    with pytest.raises(terrace.UnsupportedError) as caught:
        terrace.compile(saved(script(), tmp_path), (tensor(3),))
    assert re.search(expected, str(caught.value))


def test_a_script_with_no_shapes_asks_for_them():
    with pytest.raises(terrace.InputError, match="'x' is like; give example_inputs"):
        terrace.compile(torch.jit.script(Hashes()))
