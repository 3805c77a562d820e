"""`terrace.quantize`: where the ops go, how close the result is, and what it can be used for."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import terrace
from support import quantized_models as models
from support.arrays import random
from support.gpu import EMULATED
from support.onnx_models import parse
from support.quantized_models import error, images, tokens
from terrace.driver.compiler import compiling
from terrace_dialects import bindings, locations, ops


def exact(source, x):
    return ReferenceEvaluator(source).run(None, {source.graph.input[0].name: x})[0]


def structure(quantized):
    """The source ops whose results are quantized, that read levels, and that move them."""
    with compiling():
        module = quantized._parse()
        found = {"rounded": [], "readers": set(), "movers": set()}
        for op in bindings.walk(module.operation):
            name = next(iter(locations.source_names(op.location)), None)
            if isinstance(op, ops.QuantizeOp):
                found["rounded"].append(name)
            elif isinstance(op, ops.TensorOp) and op.operands and op.tensor.dtype == np.uint8:
                found["movers"].add(name)
            if any(isinstance(bindings.producer(x), ops.DequantizeOp) for x in op.operands):
                found["readers"].add(name)
        return found


@pytest.fixture(scope="module")
def network():
    return terrace.quantize(models.residual_network(), images(8, 8, 3))


def test_a_network_stays_close_for_any_batch(network):
    model, (x,) = terrace.compile(network), images(5, seed=9)
    assert model.inputs[0].shape == ("n", 3, 12, 12)
    assert 0 < error(model(x), exact(models.residual_network(), x)) < 0.02


def test_feature_maps_are_stored_once_and_in_8_bits(network):
    found = structure(network)
    stored = "act block.act block.shortcut block.out skip flat".split()
    assert found["rounded"] == ["stem:input", *(f"{name}:levels" for name in stored)]
    assert {"block.add", "skip", "mean"} <= found["readers"]
    assert {"pool", "join"} <= found["movers"]


def test_weights_are_int8_by_channel(network):
    levels = [array for array in network._weights.values() if array.ndim > 1]
    assert len(levels) == 6 and {array.dtype.name for array in levels} == {"int8"}
    for array in levels:
        assert (abs(array).reshape(-1, array.shape[-1]).max(0) == 127).all()


def test_the_report_is_what_is_measured(network):
    report, x = network.report, np.concatenate(images(8, 8, 3))
    names = "stem block.first block.second block.shortcut mix head".split()
    assert [layer.name for layer in report.layers] == names
    assert all(0.001 < layer.error < 0.02 for layer in report.layers)
    measured = error(terrace.compile(network)(x), exact(models.residual_network(), x))
    assert report.outputs == {"y": pytest.approx(measured, rel=0.01)}
    worst = max(report.layers, key=lambda layer: layer.error)
    assert re.fullmatch(rf" +\d\.\d\d%  \w+ +static +{worst.name}", str(report).splitlines()[1])
    assert json.loads(json.dumps(report.to_json()))["batches"] == 3


def test_a_saved_model_can_be_moved(network, tmp_path):
    (tmp_path / "here").mkdir()
    network.save(tmp_path / "here/net.mlir")
    shutil.move(tmp_path / "here", tmp_path / "there")
    text, (x,) = (tmp_path / "there/net.mlir").read_text(), images(2)
    assert "terrace.target" not in text and "terrace.phase" not in text
    saved = terrace.compile(tmp_path / "there/net.mlir")
    np.testing.assert_array_equal(saved(x), terrace.compile(network)(x))
    with pytest.raises(terrace.InputError, match=r"\.mlir"):
        network.save(tmp_path / "net.onnx")
    with pytest.raises(terrace.ResourceError, match="cannot write"):
        network.save(tmp_path / "here/net.mlir")


def test_it_can_be_lowered_and_dumped(network):
    assert "terrace.quantize" in terrace.lower(network, until="import", target="cpu:aarch64")
    tensors = terrace.dump(network, (*images(2),), names=["block.act", "block.act:levels"])
    assert [x.dtype.name for x in tensors.values()] == ["float32", "uint8"]
    with pytest.raises(terrace.InputError, match="quantized model"):
        terrace.compile(network, shapes={"x": (1, 3, 12, 12)})
    with pytest.raises(terrace.InputError, match="quantized already"):
        terrace.quantize(network, images(2))


@pytest.mark.slow
def test_it_runs_on_a_gpu(network):
    assert terrace.verify(network, (*images(2),), **EMULATED).ok


@pytest.fixture(scope="module")
def transformer():
    return terrace.quantize(models.transformer(), tokens((4, 40), (2, 64), (3, 9)))


def test_a_transformers_stream_stays_float(transformer):
    methods = {layer.name: (layer.method, layer.note) for layer in transformer.report.layers}
    assert list(methods) == ["embed", "query", "value", "out"]
    assert methods["embed"][0] == "weights"
    assert methods["query"][1] == methods["value"][1] == "smoothed"
    assert methods["out"][0] == "per row"
    assert structure(transformer)["readers"] == set(methods)
    assert max(transformer._weights.values(), key=np.size).dtype == np.int8
    assert transformer.report.outputs["y"] < 0.02


@pytest.mark.slow
def test_a_transformer_on_other_inputs(transformer):
    (ids,) = tokens((5, 17), seed=1)
    assert error(terrace.compile(transformer)(ids), exact(models.transformer(), ids)) < 0.02
    assert terrace.verify(transformer, (ids,)).ok


@pytest.mark.slow
def test_layers_that_are_kept_read_floats():
    quantized = terrace.quantize(
        models.residual_network(), images(4), keep_float=["block", "h*d", "mix"]
    )
    methods = [layer.method for layer in quantized.report.layers]
    assert methods == ["static"] + ["float"] * 5
    assert structure(quantized)["readers"] == {"stem"}


def language_model(table, last):
    graph = f"(int64[n] ids) => (y) {{ e = Gather(table, ids)  t = Transpose(table)  y = {last} }}"
    return terrace.quantize(parse(graph, table=table), [np.arange(512)])


OUTLIERS = random((512, 32)) * np.float32([20] + [1] * 31)


@pytest.mark.slow
def test_a_large_column_does_not_coarsen_an_embedding():
    found = terrace.compile(language_model(OUTLIERS, "Identity(e)"))(np.arange(512))
    assert error(found[:, 1:], OUTLIERS[:, 1:]) < 0.01


@pytest.mark.slow
def test_a_tied_weight_is_stored_once(tmp_path):
    terrace.compile(language_model(OUTLIERS, "MatMul(e, t)")).save(tmp_path)
    assert (tmp_path / "weights.bin").stat().st_size < 2 * OUTLIERS.size


def test_a_name_that_matches_nothing():
    with pytest.raises(terrace.InputError, match=r"'firs'.*\n  first\n  second"):
        terrace.quantize(models.perceptron(), [random((2, 24))], keep_float="firs")


def test_a_model_with_nothing_to_quantize():
    source = parse("(float16[2,9] x) => (y) { y = MatMul(x, w) }", w=random((9, 9), "float16"))
    with pytest.raises(terrace.UnsupportedError, match="it is in float16"):
        terrace.quantize(source, [random((2, 9), "float16")])


@pytest.mark.slow
def test_a_bias_takes_away_the_mean_error():
    source, x = models.perceptron(), random((512, 24)) + 8
    quantized = terrace.quantize(source, [x], keep_float="second")
    errors = terrace.compile(quantized)(x) - exact(source, x)
    assert abs(errors.mean(0)).max() < 0.2 * errors.std()


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(4, 16, 3), nn.BatchNorm1d(16), nn.ReLU())
        self.head = nn.Linear(16, 8)

    def forward(self, x, shift):
        return {"scores": self.head(self.body(x).mean(-1)) + shift}


@pytest.mark.slow
def test_a_module_from_a_data_loader():
    torch.manual_seed(0)
    module, x, shift = Pair().eval(), torch.randn(17, 4, 10), torch.randn(17, 8)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, shift), batch_size=8)
    quantized = terrace.quantize(module, loader, keep_float="head")
    assert [layer.method for layer in quantized.report.layers] == ["static", "float"]
    model = terrace.compile(quantized)
    assert [spec.shape for spec in model.inputs] == [("batch", 4, 10), ("batch", 8)]
    with torch.no_grad():
        assert error(model(x, shift=shift)["scores"], module(x, shift)["scores"]) < 0.005
