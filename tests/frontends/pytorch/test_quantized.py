"""Whole models as PyTorch's own tools quantize them, through each way of compiling."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import terrace
from support.torch_models import Function, assert_matches_eager, assert_same, tensor

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
slow = pytest.mark.slow
ops = torch.ops.quantized_decomposed
X = tensor(4, 3, 4, 4)


def network():
    """It has more channels than a builder folds."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 72, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)
    return nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub())


def calibrated():
    model = quantize_fx.prepare_fx(network().eval(), ao.get_default_qconfig_mapping(), (X,))
    model(X)
    return model


def decomposed():
    """The same ops as `convert_pt2e` writes."""
    return quantize_fx._convert_to_reference_decomposed_fx(calibrated())


def observing(version):
    """Version 0 has `FakeQuantize` layers, and version 1 has the fused ones."""
    model = network()
    model.qconfig = ao.get_default_qat_qconfig(version=version)
    model = ao.prepare_qat(model)
    model(X)
    return model.eval()


def trained(version):
    return observing(version).apply(ao.disable_observer)


def imported(source, *examples):
    return str(terrace.lower(source, *examples, until="import"))


def test_a_converted_model_arrives_as_quantize_and_dequantize():
    text = imported(decomposed(), (X,))
    assert text.count('"terrace.quantize"') == text.count('"terrace.dequantize"') == 6
    assert not any("f64" in line for line in text.splitlines() if "dequantize" in line)
    assert '"round"' not in text


def test_parameters_that_are_chosen_at_run_time_arrive_in_the_ops():
    def round_trips(x):
        kind = -128, 127, torch.int8
        whole = ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
        levels = ops.quantize_per_tensor.tensor(x, *whole, *kind)
        results = [ops.dequantize_per_tensor.tensor(levels, *whole, *kind)]
        for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
            tokens = choose(x, torch.int8)
            levels = ops.quantize_per_token(x, *tokens, *kind)
            results.append(ops.dequantize_per_token(levels, *tokens, *kind, x.dtype))
        return results, ops.fake_quant_per_channel(x, x[:, 0, 0, 0], torch.arange(4), 0, -8, 7)

    lines = imported(Function(round_trips), (X,)).splitlines()
    assert sum('"terrace.quantize"' in line for line in lines) == 4
    assert sum('"terrace.dequantize"' in line and "f64" not in line for line in lines) == 4


@slow
@pytest.mark.parametrize("version", [0, 1])
def test_a_model_trained_for_quantization(version):
    model = trained(version)
    assert_matches_eager(model, (X,), (X[:1] * 2,), shapes={"input": ("n", 3, 4, 4)})
    text = imported(model, (X,))
    assert text.count('"terrace.quantize"') == text.count('"terrace.dequantize"') == 5


def test_each_kind_of_fake_quantize_layer_with_a_symbolic_size():
    learnable = _LearnableFakeQuantize(
        ao.MinMaxObserver, scale=0.02, zero_point=9.0, qscheme=torch.per_tensor_symmetric
    )
    disabled = ao.default_fake_quant()
    fused = ao.FusedMovingAvgObsFakeQuantize()
    model = nn.Sequential(ao.default_fake_quant(), fused, disabled, fused)
    model(X)
    disabled.disable_fake_quant()
    model.apply(ao.disable_observer).append(learnable.enable_param_learning())
    state = copy.deepcopy(model.state_dict())
    compiled = terrace.compile(model.eval(), (X,), shapes={"input": ("n", 3, 4, 4)}, cache=False)
    assert_same(model.state_dict(), state, tolerance=0)
    assert_same(compiled(X[:3] * 2), model(X[:3] * 2).detach(), tolerance=0)


def test_a_program_is_left_as_it_was():
    program = torch.export.export(
        ao.FusedMovingAvgObsFakeQuantize().apply(ao.disable_observer), (X,)
    )
    before = str(program.graph)
    assert "terrace.quantize" in imported(program)
    assert str(program.graph) == before


def test_an_observer_that_is_still_on_is_refused():
    layer = ao.FusedMovingAvgObsFakeQuantize().eval()
    for source in [(layer, (X,)), (torch.export.export(layer, (X,)),)]:
        with pytest.raises(terrace.UnsupportedError, match="disable_observer"):
            imported(*source)


@pytest.mark.parametrize(
    "convert",
    [
        lambda: ao.quantize_dynamic(network().eval()),
        lambda: ao.convert(trained(1)),
        pytest.param(lambda: torch.jit.trace(ao.convert(trained(1)), (X,)), marks=slow),
        pytest.param(lambda: quantize_fx.convert_to_reference_fx(calibrated()), marks=slow),
    ],
)
def test_eager_quantization_is_refused_with_advice(convert):
    with pytest.raises(terrace.UnsupportedError, match=r"eager quantization.*convert_pt2e"):
        imported(convert(), (X,))


@slow
@pytest.mark.parametrize("make", [decomposed, lambda: trained(1)])
def test_a_file_compiles_in_a_process_that_has_not_registered_the_ops(make, tmp_path):
    model = make()
    torch.export.save(torch.export.export(model, (X,)), tmp_path / "model.pt2")
    script = "import terrace; terrace.compile('model.pt2', cache=False).save('saved')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_same(terrace.load(tmp_path / "saved")(X), model(X).detach())


class Faking(nn.Module):
    """Dynamo leaves the layers of `torch.ao` to PyTorch, so this calls their op itself."""

    def __init__(self):
        super().__init__()
        self.fused = ao.FusedMovingAvgObsFakeQuantize()

    def forward(self, x):
        y = ops.quantize_per_tensor(x, 0.03, 5, 0, 255, torch.uint8)
        y = ops.dequantize_per_tensor(y, 0.03, 5, 0, 255, torch.uint8)
        y = torch.fake_quantize_per_tensor_affine(y, 0.1, 0, -8, 7) - x
        layer, seen = self.fused, self.fused.activation_post_process
        switches = layer.observer_enabled, layer.fake_quant_enabled
        state = seen.min_val, seen.max_val, layer.scale, layer.zero_point
        return torch.fused_moving_avg_obs_fake_quant(y, *switches, *state, 0.25, 0, 255, -1)


@slow
@pytest.mark.parametrize("make", [decomposed, Faking])
def test_torch_compile_which_also_lets_observers_run(make):
    model = make()
    eager = copy.deepcopy(model)
    compiled = torch.compile(model, backend="terrace", fullgraph=True, options={"cache": False})
    with torch.no_grad():
        for x in (X, X[:2] * 2, X[:3]):
            assert_same(compiled(x), eager(x))
    assert_same(model.state_dict(), eager.state_dict())
