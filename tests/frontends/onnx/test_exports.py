"""Idioms as PyTorch's exporter writes them: the right numbers, and shapes that stay known."""

import io
import warnings

import onnx
import pytest
import torch
from torch.nn import functional as F

import terrace
from support.arrays import assert_matches
from support.torch_models import Function, tensor

FIXED = (2, 3, 10, 30)
OTHERS = [(1, 3, 7, 13), (3, 3, 20, 9)]


def check(module, opset=17, symbolic=True):
    """Gives the result's shape when the batch, height and width are `b`, `h` and `w`."""
    file, axes = io.BytesIO(), {"x": {0: "b", 2: "h", 3: "w"}} if symbolic else None
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": opset}
        torch.onnx.export(module, (tensor(*FIXED),), file, dynamo=False, **options)
    model = terrace.compile(onnx.load_from_string(file.getvalue()), cache=False)
    for shape in [FIXED, *OTHERS] if symbolic else [FIXED]:
        assert_matches(model(tensor(*shape)), module(tensor(*shape)))
    return model.outputs[0].shape


@pytest.mark.parametrize(
    ("scale", "height"), [(1 / 3, "h // 3"), (0.7, "(7 * h) // 10"), (1.2, "(6 * h) // 5")]
)
def test_a_scale_that_f32_cannot_hold_means_its_fraction(scale, height):
    module = Function(lambda x: F.interpolate(x, scale_factor=scale))
    assert check(module)[2] == height
    check(module, symbolic=False)


@pytest.mark.parametrize("opset", [9, 10])
def test_old_exporters_give_a_size_as_a_scale(opset):
    module = Function(lambda x: F.interpolate(x[:, :, :7, :13], size=(13, 25)))
    assert check(module, opset, symbolic=False) == (2, 3, 13, 25)


def windows(x):
    batch, channels, height, width = x.shape
    padded = F.pad(x, (0, (4 - width % 4) % 4, 0, (4 - height % 4) % 4))
    rows, columns = padded.shape[2] // 4, padded.shape[3] // 4
    tiles = padded.view(batch, channels, rows, 4, columns, 4).permute(0, 2, 4, 3, 5, 1)
    mixed = tiles.reshape(-1, 16, channels).softmax(1).view(batch, rows, columns, 4, 4, channels)
    whole = mixed.permute(0, 5, 1, 3, 2, 4).reshape(batch, channels, rows * 4, columns * 4)
    return whole[:, :, :height, :width]


def trimmed(x):
    batch, _, height, width = x.shape
    flat = x[:, :, :-1][:, :, 1:].reshape(batch, -1, width * (height - 2))
    return flat.view(batch, -1, height - 2, width).sum(2)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (windows, ("b", 3, "h", "w")),
        (lambda x: x[:, :, -1:].squeeze(2), ("b", 3, "w")),
        (lambda x: x[:, :, 1:] - x[:, :, :-1], ("b", 3, "h - min(h, 1)", "w")),
        (lambda x: torch.arange(0.5, x.shape[3]) * 8, ("w",)),
    ],
    ids=["windows", "last_row", "differences", "grid"],
)
def test_sizes_stay_expressions(function, shape):
    assert check(Function(function)) == shape


def test_arithmetic_on_sizes_is_not_taken_for_an_inferred_size():
    batch, channels, width = check(Function(trimmed))
    assert (batch, width) == ("b", "w")
    assert "==" not in str(channels)


class Stacks(torch.nn.Module):
    def forward(self, x):
        total, steps = x[:, :, 0], []
        for row in range(x.size(2)):
            total = total + x[:, :, row]
            steps.append(total)
        return torch.stack(steps, 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_list_that_a_fixed_loop_fills_has_a_fixed_shape():
    assert check(torch.jit.script(Stacks()), symbolic=False) == (2, 10, 3, 30)


def test_repeat_interleave_by_counts_along_a_symbolic_axis():
    def repeated(x):
        counts = (x[:, 0, 0, :] > 0).long().sum(0)
        return x.repeat_interleave(counts, 3)

    assert check(Function(repeated))[1] == 3
