"""`verify` on quantized models: a step of rounding is no fault, and a fault is still found."""

import importlib
import platform
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization as peer

import terrace
from support import faults
from support import quantized_models as models
from support.arrays import random
from support.onnx_models import parse
from terrace.debugging.subject import Subject
from terrace_dialects import ops
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import Phase

STEP = np.float32(1 / 32)
SOURCE = parse(
    """(float[n,16] x) => (float[n,8] y) {
    [shift] t = Add(x, nothing)
    [first] q = QuantizeLinear(t, step, zero)  d = DequantizeLinear(q, step, zero)
    w = DequantizeLinear(levels, small)
    m = MatMul(d, w)  [squash] h = Tanh(m)  [grow] e = Exp(h)
    [second] r = QuantizeLinear(e, step, zero)  y = DequantizeLinear(r, step, zero)
}""",
    nothing=np.float32(0),
    step=STEP,
    zero=np.uint8(128),
    levels=random((16, 8), "int8") * 14,
    small=np.float32(1 / 256),
)
# Half of the values lie on ties.
FEED = {"x": np.rint(random((64, 16)) * 64) * (STEP / 2)}


def last_bits():
    """An error far within the tolerance, as another order of summing gives."""
    return faults.onnx_rule("Add", lambda node, x, y: x + y + 1e-6)


def wrong_when_compiled(kind, change):
    """A pass breaks each op of a kind."""

    def run(self, module, *others, original=Phase.run):
        if self.name == "simplify":
            rewrite(module, {kind: change})
        original(self, module, *others)

    return mock.patch.object(Phase, "run", run)


def test_a_step_at_a_near_tie_is_rounding():
    with last_bits():
        report = terrace.verify(SOURCE, FEED)
    assert report.ok and 0 < report.distances["y"] < 0.03
    assert str(report).startswith("ok       no op is wrong, but the outputs differ")
    assert "levels of 'q' (QuantizeLinear) went the other way at a near tie" in report.notes[0]
    assert "output   'y' is " in str(report) and report.to_json()["distances"] == report.distances


def test_a_step_elsewhere_is_a_fault():
    def biased(node, x, scale, zero, *, axis=1, saturate=1, block_size=0, output_dtype=0):
        return ops.quantize(x + scale * 0.1, scale, zero)

    with faults.onnx_rule("QuantizeLinear", biased):
        found = terrace.verify(SOURCE, {"x": random((64, 16))}).mismatch
    assert found.name == "q" and abs(found.value - found.expected_value) == 1


def test_a_fault_after_rounding_that_is_smaller_than_it():
    wrong = faults.onnx_rule("Tanh", lambda node, x: ops.elementwise("tanh", x * 1.002))
    with last_bits(), wrong:
        assert terrace.verify(SOURCE, FEED).first_mismatch == "h"


def test_a_fault_of_fusion_after_rounding():
    with last_bits(), faults.fusion_of("tanh", "exp"):
        found = terrace.verify(SOURCE, FEED).mismatch
    assert found.name == "e" and "in one kernel with" in found.reason and "'squash'" in found.reason


@pytest.mark.slow
def test_a_fault_that_showing_the_levels_hides():
    def compute(self, wanted, original=Subject.compute):
        values = original(self, wanted)
        is_hidden = self.by_name["r"] not in wanted
        return {
            x: value * 1.2 if is_hidden and x.name == "y" else value for x, value in values.items()
        }

    with last_bits(), mock.patch.object(Subject, "compute", compute):
        found = terrace.verify(SOURCE, FEED).mismatch
    assert found.name == "y" and "only when 'r' (QuantizeLinear)" in found.reason


@pytest.mark.slow
def test_given_levels():
    right = terrace.dump(SOURCE, FEED, names=["q", "y"])
    with last_bits():
        report = terrace.verify(SOURCE, FEED, reference=right)
        assert report.ok and "cannot be compared" in report.notes[0]
        right["q"] += 1
        assert terrace.verify(SOURCE, FEED, reference=right).first_mismatch == "q"


@pytest.fixture(scope="module")
def ours():
    return terrace.quantize(models.perceptron(), [random((64, 24))])


@pytest.mark.slow
def test_our_own_model_and_its_distance_from_the_float_one(ours):
    feed = {"x": random((64, 24))}
    report = terrace.verify(ours, feed)
    assert report.ok and report.distances["y"] < 1e-3 and "NumPy" in report.reference
    floats = terrace.compile(models.perceptron()).run(feed)
    report = terrace.verify(ours, feed, reference=floats, tolerance=0.05)
    assert report.ok and report.distances == pytest.approx(ours.report.outputs, rel=0.01)


@pytest.mark.slow
def test_a_fault_in_our_own_model(ours, tmp_path):
    feed = {"x": random((5, 24))}
    with wrong_when_compiled(ops.MatmulOp, lambda op: op.rebuild() * 1.001):
        report = terrace.verify(ours, feed, reproducer=tmp_path)
        part = dict(np.load(tmp_path / "inputs.npz"))
        assert not terrace.verify(report.reproducer, part).ok
    assert report.first_mismatch == "first"
    assert terrace.verify(report.reproducer, part).ok


@pytest.mark.slow
def test_ops_that_numpy_cannot_judge():
    source = parse(
        "(float[n,9] x) => (y) { m = MatMul(x, w)  c, i = TopK(m, nine)  y = MatMul(c, w) }",
        w=random((9, 9)),
        nine=[9],
    )
    report = terrace.verify(terrace.quantize(source, [random((8, 9))]))
    assert report.ok and "no rule for argsort" in report.notes[0]


def written_by_onnx_runtime(form, folder):
    class Reader(peer.CalibrationDataReader):
        feeds = iter({"x": x} for x in models.images(8, 8))

        def get_next(self):
            return next(self.feeds, None)

    paths = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(models.residual_network(), paths[0])
    if form == "dynamic":
        peer.quantize_dynamic(*paths, weight_type=peer.QuantType.QUInt8)
    else:
        peer.quantize_static(
            *paths,
            Reader(),
            quant_format=peer.QuantFormat[form],
            per_channel=True,
        )
    return paths[1]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_the_forms_that_onnx_runtime_writes(form, tmp_path):
    path, feed = written_by_onnx_runtime(form, tmp_path), (*models.images(512),)
    report = terrace.verify(path, feed)
    assert report.ok and report.distances["y"] < 0.01
    with wrong_when_compiled(ops.ConvOp, lambda op: op.rebuild() * 2):
        assert "stem" in terrace.verify(path, feed).mismatch.place


_EXTREMES = """
import sys, numpy as np, onnx, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
print(session.run(None, {"x": np.full((4, 64), 255, np.uint8)})[0].max())
"""


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs QEMU for x86"
)
def test_the_reference_does_not_saturate_without_vnni(tmp_path):
    from terrace.debugging.exact_products import with_unsigned_factors

    graph = "(uint8[4,64] x) => (int32[4,16] y) { y = MatMulInteger(x, w) }"
    source = parse(graph, w=np.full((64, 16), 127, np.int8))

    def on_haswell(model):
        onnx.save(model, path := tmp_path / "model.onnx")
        command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", _EXTREMES, path]
        return int(subprocess.run(command, capture_output=True, check=True).stdout)

    assert on_haswell(source) < on_haswell(with_unsigned_factors(source, {"w"})) == 64 * 255 * 127


class FakeQuantized(torch.nn.Module):
    def forward(self, x):
        levels = torch.fake_quantize_per_tensor_affine(x + 0.0, float(STEP), 128, 0, 255)
        return torch.tanh(levels).exp()


class Decomposed(torch.nn.Module):
    def forward(self, x):
        own, parameters = torch.ops.quantized_decomposed, (float(STEP), 128, 0, 255, torch.uint8)
        levels = own.quantize_per_tensor(x + 0.0, *parameters)
        return torch.tanh(own.dequantize_per_tensor(levels, *parameters)).exp()


@pytest.mark.slow
@pytest.mark.parametrize("module", [FakeQuantized, Decomposed])
def test_pytorchs_quantize_ops(module):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    inputs = (torch.from_numpy(FEED["x"]),)
    with faults.pytorch_rule("aten.add.Tensor", lambda given: given | {"other": 1e-6}):
        report = terrace.verify(module(), inputs)
        assert report.ok and report.distances["output"] and "near tie" in report.notes[0]
        with faults.fusion_of("tanh", "exp"):
            assert terrace.verify(module(), inputs).mismatch.op == "aten.exp"
