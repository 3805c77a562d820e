"""What cannot be compiled is refused, by name and place, and all at once."""

import inspect
import re

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

import terrace
from support.torch_models import Function, tensor


@torch.library.custom_op("terrace_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def refusal(model, *inputs, **options):
    module = model if isinstance(model, nn.Module) else Function(model)
    with pytest.raises(terrace.UnsupportedError) as caught:
        terrace.compile(module, inputs, **options)
    return str(caught.value)


class Head(nn.Module):
    def forward(self, x):
        x = x.histogram(7).hist.relu()
        x = twice(x)
        x = torch.poisson(x)
        return x.hash_tensor()


def test_one_error_lists_every_op_with_its_place():
    message = refusal(nn.Sequential(nn.ReLU(), nn.Sequential(Head())), tensor(7))
    first = inspect.getsourcelines(Head.forward)[1] + 1
    ops = "aten.histogram.bin_ct", "terrace_tests.twice", "aten.poisson", "aten.hash_tensor"
    for line, op in enumerate(ops, first):
        assert re.search(
            rf"  {op}: .*\n    at '1\.0/\w+' \(.*test_refusals.py:{line}\)", message
        ), op
    assert message.count("\n    at ") == len(ops)


def noise_in_a_loop(x):
    return torch.while_loop(
        lambda i, x: x.sum() < 9, lambda i, x: (i * 1, x + torch.rand(4)), (torch.tensor(0), x)
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: torch.linalg.eigvals(x).abs(), "linalg_eig"),
        (lambda x: x.to_sparse(1), "aten.to_sparse.* is a sparse_coo tensor"),
        (lambda x: F.gaussian_nll_loss(x, x, x), "could not trace is gaussian_nll_loss"),
        (lambda x: torch.native_batch_norm(x, *[x[0]] * 4, False, 0, 0.1), "result number 1"),
        (lambda x: F.dropout(x), "dropout"),
        (noise_in_a_loop, "aten.rand.*: a random op in a loop"),
        (lambda x: x if x.sum() > 0 else -x, r"cannot trace the model at .*test_refusals.py:\d+"),
    ],
)
def test_refused_by_name(function, expected, capfd):
    assert re.search(expected, refusal(function, tensor(4, 4)))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * int(x.shape[0]), "at 7, as int(size) and range(size) do"),
        (lambda x: x.shape[0] > 2, "'output' is a Python bool or float"),
        (lambda x: F.interpolate(x[None, None], scale_factor=1.1), "cannot be scaled by 1.1"),
    ],
)
def test_refused_for_a_symbolic_size(function, expected):
    assert expected in refusal(function, tensor(7), shapes={"x": ("n",)})


def test_a_refused_input_is_listed_with_the_ops():
    half = torch.ones(2).chalf()
    message = refusal(lambda z, x: (z.real, torch.linalg.eig(x)), half, tensor(2, 2))
    assert re.search("complex32.*\n    at 'z'", message)
    assert "aten.linalg_eig" in message


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.Dropout()])
def test_training_mode(layer):
    assert re.search(
        r"'0' .* training mode; call \.eval", refusal(nn.Sequential(layer), tensor(2, 3))
    )


def test_a_state_dict_is_not_a_model(tmp_path, capfd):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(terrace.InvalidModelError, match="state_dict"):
        terrace.compile(tmp_path / "weights.pt")
    assert capfd.readouterr() == ("", "")


def test_the_detectors_of_an_unknown_torchvision_are_refused(monkeypatch):
    monkeypatch.setattr(torchvision, "__version__", "0.99.0+cpu")
    detector = torchvision.models.detection.faster_rcnn.TwoMLPHead(4, 4)
    with pytest.raises(terrace.UnsupportedError, match=r"torchvision 0\.99\.0.* from 0\.26 to"):
        terrace.compile(detector, (tensor(2, 4),))
    assert "terrace.unary" in terrace.lower(Function(lambda x: -x), (tensor(2),), until="import")
