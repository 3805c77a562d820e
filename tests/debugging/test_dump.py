from collections import OrderedDict

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from support.torch_models import Function, tensor

X = random((2, 3))
GRAPH = """(float[n,3] x) => (float[n] y) {
    "a[0]" = Neg(x)  a1 = Abs("a[0]")  size = Shape(a1)  b = ReduceSum<keepdims = 0>(a1, axes)
    last = Cast<to = 1>(size)  scale = ReduceMax<keepdims = 0>(last)  y = Mul(b, scale) }"""


def test_every_onnx_tensor_in_graph_order():
    values = terrace.dump(parse(GRAPH, axes=[1]), {"x": X})
    assert list(values) == ["x", "a[0]", "a1", "size", "b", "last", "scale", "y"]
    assert_matches(values["a[0]"], -X)
    assert_matches(values["size"], np.array([2, 3]))
    assert_matches(values["y"], abs(X).sum(1) * 3)


def test_names_and_patterns(tmp_path):
    onnx.save(parse(GRAPH, axes=[1]), path := tmp_path / "model.onnx")
    assert list(terrace.dump(path, (X,), names=["y", "a*"])) == ["a[0]", "a1", "y"]
    assert list(terrace.dump(path, names="a[0]")) == ["a[0]"]
    with pytest.raises(terrace.InputError, match="named 'scal'; the nearest names are 'scale'"):
        terrace.dump(path, (X,), names=["scal"])
    with pytest.raises(terrace.InputError, match="'x' is missing"):
        terrace.dump(path, {})


def test_a_tensor_before_an_error_can_be_seen():
    source = parse("(float[n] x, float[m] z) => (float[n] y) { a = Neg(x) y = Add(a, z) }")
    feed = {"x": random((2,)), "z": random((3,))}
    assert_matches(terrace.dump(source, feed, names=["a"])["a"], -feed["x"])
    with pytest.raises(terrace.InputError):
        terrace.dump(source, feed)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.relu(self.norm(self.conv(x))) - x)


def test_module_paths_give_what_hooks_see_in_the_sources_layout():
    views = nn.Flatten(), nn.Unflatten(1, (2, -1)), nn.Tanh(), nn.ReLU(inplace=True), nn.Flatten()
    module = nn.Sequential(Block(), Block(), *views).eval().requires_grad_(False)
    x, seen = tensor(2, 4, 5, 7), {}
    values = terrace.dump(module, (x,))
    for name, layer in list(module.named_modules())[1:]:

        def keep(layer, inputs, output, name=name):
            seen[name + "@1" * (name in seen)] = output.numpy().copy()

        layer.register_forward_hook(keep)
    seen["output"] = module(x).numpy()
    assert "1.relu@1" in seen
    for name, expected in seen.items():
        assert_matches(values[name], expected)
    assert_matches(values["sub"], seen["0.relu"] - x.numpy())


def test_nested_inputs_by_their_paths_and_sizes_from_data():
    module = Function(lambda images, limit: images[0][images[1] > limit].sum())
    feed = {"images.0": X, "images.1": -X, "limit": np.float32(0)[...]}
    assert_matches(terrace.dump(module, feed, names=["index"])["index"], X[X < 0])


def test_an_exported_program_with_a_constant_input():
    program = torch.export.export(Function(lambda x, y: (x + y).exp()), (tensor(2, 3), tensor(3)))
    values = terrace.dump(program, (X,), constants={"y": X[0]})
    assert_matches(values["add"], X + X[0])


def test_an_input_and_an_output_of_one_name():
    module, y = Function(lambda x, y: {"x": x + y, "y": y}), X * 2
    values = terrace.dump(module, (X, y))
    for name, expected in {"x:in": X, "x": X + y, "y": y}.items():
        assert_matches(values[name], expected)
    assert terrace.verify(module, (X, y)).ok


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_module_paths_of_torchscript():
    module = nn.Sequential(nn.Sequential(nn.Tanh(), nn.ReLU()), nn.Sigmoid())
    values = terrace.dump(torch.jit.script(module), (X,))
    assert_matches(values["0.0"], np.tanh(X))
    assert_matches(values["0"], np.tanh(X).clip(0))


def test_only_the_users_modules_give_names():
    module = nn.Sequential(OrderedDict({"a@b": nn.Tanh()}))
    assert list(terrace.dump(module, (X,))) == ["input", "a@b", "output", "tanh"]
    values = terrace.dump(Function(lambda x: x.shape[0]), (X,), shapes={"x": ("n", 3)})
    assert not any(name.startswith("_") for name in values)


def test_an_error_says_when_the_inputs_were_not_the_users():
    source = parse("(float[6] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }")
    with pytest.raises(terrace.InputError, match="the inputs were random"):
        terrace.dump(source)


def test_a_folder_for_ir_is_refused(tmp_path):
    with pytest.raises(terrace.InputError, match="dump_dir"):
        terrace.dump(parse(GRAPH, axes=[1]), options=terrace.Options(dump_dir=tmp_path / "ir"))
