import json
import sys

import numpy as np
import onnx
import pytest
import torch
import torchvision
from torch import nn
from torchvision.ops import batched_nms

import terrace
from support import faults
from support.arrays import random
from support.gpu import EMULATED
from support.onnx_models import parse
from support.torch_models import Function, tensor
from terrace_dialects import composites, ops

GRAPH = """(float[n,8] x) => (float[n,4] y) {
    p = MatMul(x, w)  s = Softmax(p)  t = Sin(s)
    [squash] h = Tanh(t)
    [grow] e = Exp(h)
    m = MatMul(e, v)  y = Relu(m)
}"""
SOURCE, FEED = parse(GRAPH, w=random((8, 9)), v=abs(random((9, 4)))), {"x": random((3, 8))}


def wrong_tanh():
    return faults.onnx_rule("Tanh", lambda node, x: ops.elementwise("tanh", x * 1.01))


def assert_reproduces(report, fault):
    """It fails for as long as the fault is there, by itself and against its stored result."""
    folder = report.reproducer.rpartition("/")[0]
    feed, expected = (dict(np.load(f"{folder}/{name}.npz")) for name in ("inputs", "expected"))
    with fault:
        assert not terrace.verify(report.reproducer, feed).ok
    assert terrace.verify(report.reproducer, feed, reference=expected).ok


@pytest.mark.parametrize("options", [{}, EMULATED], ids=["cpu", "gpu"])
def test_a_right_model(options):
    report = terrace.verify(SOURCE, FEED, **options)
    assert (report.ok, report.first_mismatch, report.compared) == (True, None, 8)
    assert str(report) == "ok       no mismatch\nagainst  ONNX Runtime, on 8 tensors"


def test_generated_inputs_and_onnxs_evaluator(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert terrace.verify(SOURCE).reference == "ONNX's evaluator"
    with wrong_tanh():
        assert terrace.verify(SOURCE).first_mismatch == "h"


def test_a_wrong_importer_rule(tmp_path):
    with wrong_tanh():
        report = terrace.verify(SOURCE, FEED, reproducer=tmp_path / "part")
        h = terrace.dump(SOURCE, FEED, names=["h"])["h"]
    found = report.mismatch
    assert (found.name, found.op, found.place, found.shape) == ("h", "Tanh", "'squash'", (3, 9))
    right = terrace.dump(SOURCE, FEED, names=["h"])["h"]
    assert found.index == np.unravel_index(abs(h - right).argmax(), h.shape)
    assert found.error == pytest.approx(abs(h - right).max() / right.max(), rel=1e-3)
    assert [node.name for node in onnx.load(report.reproducer).graph.node] == ["squash"]
    assert_reproduces(report, wrong_tanh())
    with wrong_tanh():
        assert terrace.verify(SOURCE, FEED, tolerance=0.02).ok


@pytest.mark.slow
def test_a_fault_that_needs_two_ops_to_fuse(tmp_path):
    right = terrace.dump(SOURCE, FEED)
    with faults.fusion_of("tanh", "exp"):
        np.testing.assert_equal(terrace.dump(SOURCE, FEED), right)
        report = terrace.verify(SOURCE, FEED, reproducer=tmp_path)
        assert terrace.verify(SOURCE, FEED, reference={"p": right["p"]}).first_mismatch == "e"
    assert (report.first_mismatch, report.mismatch.op) == ("e", "Exp")
    assert "in one kernel with" in report.mismatch.reason
    assert "'squash'" in report.mismatch.reason
    assert [node.name for node in onnx.load(report.reproducer).graph.node] == ["squash", "grow"]
    assert_reproduces(report, faults.fusion_of("tanh", "exp"))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 5, 3)

    def forward(self, image):
        rows = self.head(image)[0].flatten(1).T
        boxes, scores = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4].exp()], 1), rows[:, 4]
        confident = scores > 0
        boxes = boxes[confident]
        kept = torchvision.ops.batched_nms(boxes, scores[confident], boxes[:, 0].long(), 0.5)
        return {"boxes": boxes[kept]}


def mask_off_by_one():
    def shift(arguments):
        (mask,) = arguments["indices"]
        if mask.dtype == bool and arguments["self"].rank == 2:
            parts = ops.strided_slice(mask, 0, 1, None), ops.strided_slice(mask, 0, 0, 1)
            arguments["indices"] = [ops.concat(parts, 0)]
        return arguments

    return faults.pytorch_rule("aten.index.Tensor", shift)


@pytest.mark.slow
def test_a_mask_that_selects_the_wrong_rows(tmp_path):
    torch.manual_seed(0)
    detector, image = Detector().eval(), tensor(1, 3, 9, 9)
    assert terrace.verify(detector, (image,)).ok
    with mask_off_by_one():
        report = terrace.verify(detector, (image,), reproducer=tmp_path)
    assert (report.first_mismatch, report.mismatch.op) == ("index", "aten.index.Tensor")
    file, _, line = report.mismatch.place.rstrip(")").partition("(")[2].rpartition(":")
    with open(file) as source:
        assert source.readlines()[int(line) - 1].strip() == "boxes = boxes[confident]"
    assert_reproduces(report, mask_off_by_one())


def test_an_op_that_only_terrace_stops_at():
    source = parse(
        "(float[4] x, int64[2] i) => (float[2] y) { a = Neg(x) g = Gather(a, i) y = Abs(g) }"
    )
    feed = {"x": random((4,)), "i": np.array([0, -1])}
    with faults.onnx_rule("Gather", lambda node, x, i: ops.gather(x, i, 0, wrap=False)):
        report = terrace.verify(source, feed)
    assert report.first_mismatch == "g"
    assert "index -1 is out of range" in str(report)
    with pytest.raises(terrace.InputError, match="index 7 is out of range"):
        terrace.verify(source, feed | {"i": np.array([0, 7])})


def test_where_nan_first_appears():
    with faults.onnx_rule("Sin", lambda node, x: composites.sqrt(x - 0.1)):
        report = terrace.verify(SOURCE, FEED)
    assert (report.first_mismatch, report.first_nan) == ("t", "t")
    assert json.loads(json.dumps(report.to_json(), allow_nan=False))["mismatch"]["value"] == "NaN"
    report = terrace.verify(Function(lambda x: x.log() + 1), (tensor(9),))
    assert (report.ok, report.first_nan) == (True, "log")
    assert "as in the reference" in str(report)


def test_values_that_the_user_supplies():
    module, x = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)).eval(), tensor(5, 3)
    right = {"output": module(x), "1": module[:2](x), "linear": module[0](x).double()}
    assert terrace.verify(module, (x,), reference=right)
    report = terrace.verify(module, (x,), reference=right | {"1": right["1"].T, "output": x})
    assert (report.first_mismatch, report.mismatch.expected_shape) == ("1", (4, 5))
    with pytest.raises(terrace.InputError, match="named 'outputs'"):
        terrace.verify(module, (x,), reference={"outputs": x})


def test_ties_and_random_numbers_are_no_mismatch():
    def function(x):
        return x.round().topk(300).indices, (x + torch.rand_like(x)).relu()

    report = terrace.verify(Function(function), (tensor(2000),))
    assert report.ok
    assert "the outputs differ, because" in str(report) and "no mismatch" not in str(report)
    assert report.outputs_differ and max(report.distances.values()) > 0.1
    with faults.pytorch_rule("aten.relu.default", lambda given: {"self": -given["self"]}):
        assert terrace.verify(Function(function), (tensor(2000),)).mismatch.op == "aten.relu"


def test_a_trace_that_differs_from_its_module():
    report = terrace.verify(Function(lambda x: x + torch.compiler.is_exporting()), (tensor(3),))
    assert report.first_mismatch == "output"
    assert "tracing" in report.mismatch.reason


@pytest.mark.parametrize("name", ["notes.txt", "model.onnx"])
def test_a_folder_that_is_not_a_reproducer_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(terrace.InputError, match="left alone"):
        terrace.verify(SOURCE, FEED, reproducer=tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM, {"proj_size": 2, "bidirectional": True}),
        (nn.GRU, {}),
        (nn.RNN, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_layers(layer, options):
    module, x = layer(3, 4, **options).eval(), tensor(5, 2, 3)
    assert terrace.verify(module, (x,)).ok
    with faults.pytorch_rule("terrace.sweep.default", lambda x: x | {"weight": -x["weight"]}):
        assert "sweep" in terrace.verify(module, (x,)).mismatch.op


def test_a_module_with_a_constant_input():
    module, x, y = Function(lambda y, x: (x + y).exp()), tensor(3), tensor(3, seed=1)
    assert terrace.verify(module, (y * 0, x), constants={"y": y}).ok
    values = terrace.dump(module, {"x": x, "y": y * 0}, constants={"y": y})
    np.testing.assert_array_equal(values["add"], x + y)


def test_rounding_to_half_precision_is_no_mismatch_in_wider_tensors_after_it():
    source = parse("""(float16[9,300] x) => (float[9,300] y) {
        p = Mul(x, x)  s = Add(p, x)  wide = Cast<to = 1>(s)  y = Tanh(wide) }""")
    assert terrace.verify(source).ok
    with faults.onnx_rule("Tanh", lambda node, x: ops.elementwise("tanh", x * 1.002)):
        assert terrace.verify(source).first_mismatch == "y"


@pytest.mark.slow
def test_rounding_to_tf32_is_no_mismatch_where_it_was_asked_for():
    feed, options = {"x": random((20, 8))}, terrace.Options(tf32=True)
    assert terrace.verify(SOURCE, feed, options=options, **EMULATED).ok
    strict = terrace.verify(SOURCE, feed, tolerance=1e-5, options=options, **EMULATED)
    assert strict.first_mismatch == "p"


def test_any_answer_that_a_selection_allows():
    def function(x):
        rounded, rows = x.round(), x.view(4, -1)
        return rounded.kthvalue(3), x.log().topk(50), rows.topk(90, sorted=False)

    assert terrace.verify(Function(function), (tensor(500),)).ok
    with faults.pytorch_rule("aten.kthvalue.default", lambda given: given | {"k": 250}):
        assert terrace.verify(Function(function), (tensor(500),)).mismatch.op == "aten.kthvalue"
    graph = "(float[90] x) => (float[9] y, int64[9] i) { y, i = TopK<sorted = 0>(x, k) }"
    assert terrace.verify(parse(graph, k=[9])).ok


@pytest.mark.slow
def test_boxes_with_equal_scores_may_come_in_any_order():
    corners = torch.arange(6000.0)[:, None].repeat(1, 2) * 10
    inputs = torch.cat([corners, corners + 5], 1), tensor(6000).round(), torch.arange(6000) % 7
    module = Function(lambda boxes, scores, kinds: batched_nms(boxes, scores, kinds, 0.5))
    assert not torch.equal(terrace.compile(module, inputs)(*inputs), module(*inputs))
    assert terrace.verify(module, inputs).ok
    with faults.pytorch_rule("terrace.batched_nms.default", lambda x: x | {"scores": -x["scores"]}):
        assert terrace.verify(module, inputs).mismatch.op == "terrace.batched_nms"


def test_generated_floats_have_both_signs():
    with faults.onnx_rule("Relu", lambda node, x: x + 0):
        assert terrace.verify(parse("(float[20] x) => (y) { y = Relu(x) }")).first_mismatch == "y"


def test_a_numpy_scalar_is_a_tensor():
    module, inputs = Function(lambda x, scale: x * scale), (tensor(3), np.float32(2))
    assert terrace.verify(module, inputs).ok
    assert torch.equal(terrace.compile(module, inputs)(inputs[0], np.float32(3)), inputs[0] * 3)


def test_an_ill_conditioned_op_is_not_blamed_on_fusion():
    """Folding the scale into the weights changes the last bits of an angle of a million."""
    graph = """(float[6,40] x) => (float[6,40] y) {
        p = MatMul(x, w)  angle = Mul(p, scale)  y = Sin(angle)
    }"""
    source = parse(graph, w=random((40, 40)), scale=random((40,)) * 1e6)
    report = terrace.verify(source, {"x": random((6, 40))})
    assert "each op is right on its own operands" in str(report)
