"""A layer that is imported once must give what its copies would, whatever differs between them."""

import re

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse
from support.torch_models import assert_matches_eager, assert_same, tensor
from terrace.frontends.onnx import layers
from terrace.frontends.pytorch import export

slow = pytest.mark.slow
COUNT = 6
LAYER = """
    a{i} = MatMul(x{i}, u{i})
    b{i} = Add(a{i}, bias{i})
    c{i} = Relu(b{i})
    d{i} = MatMul(c{i}, v{i})
    half{i} = Constant<value = float {{0.5}}>()
    e{i} = Mul(d{i}, half{i})
    x{next} = Add(x{i}, e{i})"""
BLOCK = """
    a{i} = Conv<pads = [1, 1, 1, 1]>(x{i}, u{i})
    b{i} = Mul(a{i}, scale{i})
    c{i} = Relu(b{i})
    d{i} = Conv(c{i}, v{i})
    x{next} = Add(x{i}, d{i})"""
SHAPES = {
    LAYER: ("n, 12", {"u": (12, 20), "bias": (20,), "v": (20, 12)}),
    BLOCK: ("1, 32, 12, 12", {"u": (32, 32, 3, 3), "scale": (32, 1, 1), "v": (32, 32, 1, 1)}),
}
X = {"x0": random((5, 12))}
IMAGE = {"x0": random((1, 32, 12, 12))}


def stack(layer=LAYER, change=("", ""), outputs="", count=COUNT, dtype="float32", **own):
    """`change` is made to the text of the whole graph, and `own` replaces some of its weights."""
    shape, shapes = SHAPES[layer]
    body = "".join(layer.format(i=i, next=i + 1) for i in range(count)).replace(*change)
    weights = {
        f"{name}{i}": random(size, dtype, seed=i) / 16
        for name, size in shapes.items()
        for i in range(count)
    }
    graph = f"(float[{shape}] x0) => (x{count}{outputs}) {{ {body} }}"
    return parse(
        graph.replace("float", "float16" if dtype == "float16" else "float"), **weights | own
    )


def repeats(source, *inputs, **arguments):
    text = terrace.lower(source, *inputs, until="import", **arguments)
    return list(map(int, re.findall(r"\bcount = (\d+)", text)))


def kernels(source):
    return re.findall(r"call @(\w+)_\d+\(", terrace.lower(source, until="fuse"))


@pytest.mark.parametrize(("layer", "feed"), [(LAYER, X), (BLOCK, IMAGE)], ids=["matmul", "conv"])
def test_the_middle_layers_are_one_and_run_as_they_would_apart(layer, feed, monkeypatch):
    source = stack(layer)
    assert repeats(source) == [COUNT - 2]
    together = assert_matches_reference(source, feed)
    calls = kernels(source)
    monkeypatch.setattr(layers, "find_stacks", lambda *_: {})
    apart = terrace.compile(source, cache=False)
    assert (repeats(source), kernels(source)) == ([], calls)
    np.testing.assert_array_equal(together(**feed), apart(**feed))
    ours, theirs = (
        {x.ops for x in model.profile(feed, runs=1).kernels} for model in (together, apart)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {
                "change": (
                    "half4 = Constant<value = float {0.5}",
                    "half4 = Constant<value = float {3}",
                )
            },
            [3],
        ),
        ({"change": ("c4 = Relu", "c4 = Tanh")}, [3]),
        ({"change": ("Add(x4, e4)", "Add(x3, e4)")}, [3]),
        ({"change": ("MatMul(c4, v4)", "MatMul(b4, v4)")}, [3]),
        ({"change": ("Add(x4, e4)", "Add(e4, x4)")}, [3]),
        ({"outputs": ", c8"}, [6]),
        ({"outputs": ", x4"}, [2, 3]),
        ({"outputs": ", half4, u4"}, [8]),
        ({"change": ("(x4, u4)", "(x4, u3)")}, [8]),
        ({"bias4": random((1, 20))}, [3]),
    ],
    ids=str,
)
def test_one_layer_differs(arguments, expected):
    source = stack(count=10, **arguments)
    found = repeats(source)
    assert [count for count in found if count > 2] == [count for count in expected if count > 2]
    assert_matches_reference(source, X)


def test_a_weight_that_forbids_a_rewrite_forbids_it_in_every_layer():
    weights = random((32, 32, 3, 3)) / 16
    assert "winograd_input" in terrace.lower(stack(BLOCK), until="simplify").split("repeat")[1]
    weights[0, 0, 0, 0] = -np.inf
    source = stack(BLOCK, u3=weights, scale3=np.ones((32, 1, 1), np.float32))
    body = terrace.lower(source, until="simplify").split("terrace.repeat")[1].split("yield")[0]
    assert "terrace.conv" in body and "winograd" not in body


def test_each_layer_draws_its_own_random_numbers(monkeypatch):
    source = stack(change=("Relu", "RandomUniformLike"))
    assert repeats(source) == []
    drawn = terrace.compile(source, seed=1)(**X)
    monkeypatch.setattr(layers, "find_stacks", lambda *_: {})
    np.testing.assert_array_equal(terrace.compile(source, seed=1)(**X), drawn)


def test_a_fault_in_a_middle_layer_is_reported_there():
    source = stack()
    (weight,) = (x for x in source.graph.initializer if x.name == "u3")
    weight.raw_data = weight.raw_data[:-4]
    with pytest.raises(terrace.InvalidModelError, match=r"at 'a3'.*'u3' is damaged"):
        terrace.compile(source)


def test_weights_that_an_exporter_has_merged():
    source = stack(change=("a3 =", "bias3 = Identity(bias0) a3 ="))
    (merged,) = (x for x in source.graph.initializer if x.name == "bias3")
    source.graph.initializer.remove(merged)
    assert repeats(source) == [COUNT - 2]
    assert_matches_reference(source, X)


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ({"options": terrace.Options(precision="f16")}, 2e-3),
        ({"options": terrace.Options(weights="int8")}, 2e-2),
        ({"target": "cuda:sm_80", "emulate": True}, None),
    ],
    ids=["precision", "weights", "gpu"],
)
@slow
def test_passes_that_need_the_layers_apart(arguments, tolerance):
    assert_matches_reference(stack(), X, tolerance=tolerance, **arguments)


@slow
def test_weights_in_half_precision():
    source, feed = stack(BLOCK, dtype="float16"), {"x0": IMAGE["x0"].astype(np.float16)}
    assert repeats(source) == [COUNT - 2]
    assert_matches_reference(source, feed, tolerance=5e-3)


def test_the_tools_see_every_layer(tmp_path):
    source, path = stack(), tmp_path / "model.mlir"
    (expected,) = onnx.reference.ReferenceEvaluator(source).run(["c3"], X)
    assert_matches(terrace.dump(source, X, names="c3")["c3"], expected)
    assert terrace.verify(source, X).mismatch is None
    assert len(terrace.quantize(source, [X]).report.layers) == 2 * COUNT
    path.write_text(terrace.lower(source, until="import", weights=tmp_path / "weights"))
    assert terrace.verify(path, X).mismatch is None


class Counting(nn.Module):
    def __init__(self, scale=0.5, counts=False):
        super().__init__()
        self.first, self.second, self.scale = nn.Linear(12, 20), nn.Linear(20, 12), scale
        self.register_buffer("calls", torch.zeros(12))
        self.counts = counts

    def forward(self, x):
        if self.counts:
            self.calls += x.sum(0)
        return x + self.second(self.first(x).relu()) * self.scale + self.calls


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({}, [8]),
        pytest.param({"scale": 2.0}, [2, 3], marks=slow),
        pytest.param({"counts": True}, [2, 3], marks=slow),
    ],
    ids=str,
)
def test_pytorch_modules(odd, expected):
    model = nn.Sequential(*(Counting(**odd if i == 4 else {}) for i in range(10))).eval()
    calls, shapes = [(tensor(5, 12),), (tensor(3, 12),)], {"input": ("n", 12)}
    assert repeats(model, calls[0], shapes=shapes) == expected
    compiled = assert_matches_eager(model, *calls, shapes=shapes)
    named = {
        op.partition("/")[0]
        for x in compiled.profile({"input": X["x0"]}, runs=1).kernels
        for op in x.ops
    }
    assert {f"{i}.second" for i in range(10)} <= named


class Block(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.first, self.second, self.form = nn.Linear(12, 20), nn.Linear(20, 12), form
        self.register_buffer("total", torch.zeros(12))

    def forward(self, x, past):
        hidden = nn.functional.gelu(self.first(x)).mul_(2)
        step, present = self.second(hidden), torch.cat([past, hidden[:1]])
        if self.form == "buffers":
            self.total += step.sum(0)
        if self.form == "buffers by another name":
            self.total.type_as(x).add_(step.sum(0))
        if self.form == "in place by another name":
            x.type_as(step).mul_(0.5)
        return x.add_(step) if self.form == "in place" else x + step + self.total, present


class Decoder(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.blocks = nn.ModuleList(Block(form) for _ in range(7))
        if form == "tied":
            self.blocks[2].first.weight = self.blocks[4].first.weight = self.blocks[6].first.weight

    def forward(self, x, pasts):
        x, kept = x * 2, []
        for block, past in zip(self.blocks, pasts, strict=True):
            x, present = block(x, past)
            kept += [x, present]
        return kept


@pytest.mark.parametrize(
    ("form", "is_abridged"),
    [
        ("plain", True),
        pytest.param("tied", True, marks=slow),
        pytest.param("in place", False, marks=slow),
        pytest.param("buffers", False, marks=slow),
        ("buffers by another name", False),
        pytest.param("in place by another name", False, marks=slow),
    ],
)
def test_a_layer_is_decomposed_once_with_inputs_and_results_of_its_own(
    form, is_abridged, monkeypatch
):
    sizes, decompose = [], export._decompose
    monkeypatch.setattr(
        export,
        "_decompose",
        lambda x, request: sizes.append(len(x.graph.nodes)) or decompose(x, request),
    )
    model, call = Decoder(form).eval(), (tensor(5, 12), [tensor(3, 20, seed=i) for i in range(7)])
    whole = len(torch.export.export(model, call).graph.nodes)
    assert_matches_eager(model, call, call)
    assert [size < whole for size in sizes] == [is_abridged]


@slow
def test_a_functional_program_keeps_each_layers_update():
    model, call = Decoder("buffers").eval(), (tensor(5, 12), [tensor(3, 20)] * 7)
    with torch.no_grad():
        compiled = terrace.compile(torch.export.export(model, call).run_decompositions({}))
        for _ in range(2):
            assert_same(compiled(*call), model(*call))


@slow
def test_zero_points_that_differ_by_layer():
    class Rounding(Counting):
        def forward(self, x):
            scales, zeros = self.first.bias.abs()[:12] + 0.1, self.calls
            return super().forward(x) + torch.fake_quantize_per_channel_affine(
                x, scales, zeros, 1, 0, 255
            )

    torch.manual_seed(0)
    model = nn.Sequential(*(Rounding() for _ in range(5))).eval()
    for number, layer in enumerate(model):
        layer.calls += number
    assert_matches_eager(model, (tensor(5, 12),))


@slow
def test_a_stack_whose_result_is_not_used():
    class Early(Decoder):
        def forward(self, x, pasts):
            return super().forward(x, pasts)[0]

    assert_matches_eager(Early("plain").eval(), (tensor(5, 12), [tensor(3, 20)] * 7))
