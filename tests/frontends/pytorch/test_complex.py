"""Complex numbers where they enter and leave a model. The rules' own tests cover the ops."""

import numpy as np
import pytest
import torch

import terrace
from support.arrays import assert_matches
from support.torch_models import Function, assert_matches_eager, assert_same, tensor

Z = "complex64"


class Rotary(torch.nn.Module):
    """Llama's embedding of positions."""

    def __init__(self):
        super().__init__()
        turns = torch.outer(torch.arange(40.0), 1e4 ** -torch.linspace(0, 1, 4))
        self.register_buffer("freqs_cis", torch.polar(torch.ones_like(turns), turns))

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.freqs_cis[: x.shape[0]]).flatten(1)


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, dtype=torch.complex64))

    def forward(self, z):
        self.total.add_(z.mul_(1j))
        return torch.cond(z.real.sum() > 0, lambda w: w * 2j, lambda w: w + 1, (self.total * 1,))


def turned(z, x):
    return {"z": z * x * 1j, "x": x + 1}


def test_a_rotary_embedding():
    assert_matches_eager(Rotary(), (tensor(5, 8),), (tensor(17, 8),), shapes={"x": ("n", 8)})


def test_arguments_and_results_are_complex_and_ports_are_pairs(tmp_path):
    z, x = tensor(4, 3, dtype=Z), tensor(3)
    calls = (z, x), (z.conj()[::2], x), (z[:0], x)
    assert_matches_eager(turned, *calls, shapes={"z": ("n", 3)}).save(tmp_path / "model")
    model, expected = terrace.load(tmp_path / "model"), turned(z, x)["z"]
    assert [port.shape for port in model.inputs] == [("n", 3, 2), (3,)]
    for given in (z.numpy(), np.asfortranarray(z.numpy()), z.tolist()):
        assert_matches(model(given, x.numpy())["z"], expected)
    for given in (z, torch.view_as_real(z)):
        assert_matches(model.run({"z": given, "x": x})["z"], torch.view_as_real(expected))
    for wrong in (torch.view_as_real(z), z.cdouble()):
        with pytest.raises(terrace.InputError, match="a tensor of complex64 is expected"):
            model(wrong, x)
    with pytest.raises(terrace.InputError, match="'x' has dtype complex64"):
        model(z, z[0])


@pytest.mark.slow
def test_a_complex_constant():
    z, x = tensor(3, dtype=Z), tensor(3)
    model = terrace.compile(Function(turned), (z, x), constants={"z": z}, cache=False)
    assert_same(model(x), turned(z, x))


@pytest.mark.slow
def test_state_changed_inputs_and_branches():
    module, z = Accumulator(), tensor(3, dtype=Z)
    model, ours = terrace.compile(module, (z.clone(),), cache=False), z.numpy().copy()
    for _ in range(3):
        assert_matches(model(ours), module(z))
        assert_matches(ours, z)


@pytest.mark.slow
def test_verify():
    report = terrace.verify(Function(turned), (tensor(4, 3, dtype=Z), tensor(3)))
    assert report.ok


@pytest.mark.slow
def test_torch_compile():
    rotary = Rotary()

    def mixed(z, x):
        spectrum = torch.fft.rfft(rotary(x))
        return (spectrum * z).conj(), torch.linalg.inv(spectrum[:2, :2])

    compiled = torch.compile(mixed, backend="terrace", fullgraph=True, options={"cache": False})
    z, x = tensor(5, dtype=Z), tensor(3, 8)
    for _ in range(2):
        assert_same(compiled(z, x), mixed(z, x))
    with pytest.raises(terrace.InputError, match="singular"):
        compiled(z, x * 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z.chalf(), "aten._to_copy: tensors of type complex32"),
        (lambda z: z.view(torch.int32), "aten.view.dtype: .* for complex numbers"),
        (lambda z: torch.linalg.eig(z), "aten.linalg_eig: this op is not implemented"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(terrace.UnsupportedError, match=message):
        terrace.compile(Function(function), (tensor(2, 2, dtype=Z),))
