"""A compiled model is called like its source, and its tensors are named after it."""

import collections
import copy
import enum
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import terrace
from support.torch_models import Function, assert_matches_eager, assert_same, tensor

Pair = collections.namedtuple("Pair", "low high")


def names(specs):
    return [spec.name for spec in specs]


def reloaded(model, folder):
    model.save(folder / "model")
    return terrace.load(folder / "model")


def small_network():
    layers = nn.Conv2d(3, 7, 3, padding=1), nn.BatchNorm2d(7), nn.ReLU(inplace=True), nn.Dropout()
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(28, 5))
    network(tensor(4, 3, 8, 8) + 1)  # Moves the running statistics off their defaults.
    return network.eval()


def test_nested_inputs_and_outputs(tmp_path):
    def detect(images, extra):
        return [{"boxes": x * extra["scale"], "labels": None} for x in images], 3, "done"

    arguments = [tensor(2, 3), tensor(7, 3)], {"scale": tensor(3)}
    model = assert_matches_eager(detect, arguments, shapes={"images.1": ("n", 3)})
    assert names(model.inputs) == ["images.0", "images.1", "extra.scale"]
    assert names(model.outputs) == ["0.0.boxes", "0.1.boxes"]
    assert model.outputs[1].shape == ("n", 3)
    assert_same(reloaded(model, tmp_path)(*arguments), detect(*arguments))
    with pytest.raises(terrace.InputError, match="'images' must be a list of length 2"):
        model(arguments[0][:1], arguments[1])


def test_lone_output_and_numpy():
    x = tensor(7).numpy()
    model = terrace.compile(Function(lambda *args: args[0] - 2 * args[1]), (x, x))
    assert (names(model.inputs), names(model.outputs)) == (["args.0", "args.1"], ["output"])
    result = model(x, np.zeros_like(x))  # One example for both inputs must not make them one.
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, x)


def test_keyword_and_non_tensor_arguments(tmp_path):
    def scale(x, factor, shift=None, mask=None, *, mode="add"):
        return x * factor + shift if mode == "add" else x

    x, shift = tensor(7), tensor(7, seed=1)
    keywords = {"mode": "add", "mask": None, "shift": shift}
    compiled = terrace.compile(Function(scale), (x, 2.5), example_kwargs=keywords)
    assert names(compiled.inputs) == ["x", "shift"]
    for model in (compiled, reloaded(compiled, tmp_path)):
        assert_same(model(x, 2.5, shift), scale(x, 2.5, shift))
        assert_same(model(shift=shift, x=x, factor=2.5, mode="add"), scale(x, 2.5, shift))
        with pytest.raises(terrace.InputError, match=r"'factor' was fixed at 2\.5"):
            model(x, 3, shift)


def test_namedtuples(tmp_path):
    def order(pair):
        return Pair(pair.low.minimum(pair.high), pair.low.maximum(pair.high))

    pair = Pair(tensor(7), tensor(7, seed=1))
    model = assert_matches_eager(order, (pair,))
    assert (names(model.inputs), names(model.outputs)) == (
        ["pair.low", "pair.high"],
        ["low", "high"],
    )
    assert isinstance(model(pair), Pair)
    assert_same(reloaded(model, tmp_path)(pair), tuple(order(pair)))


def test_results_that_are_not_computed():
    """An input, a weight, or one tensor twice."""
    weight = tensor(100)
    assert_matches_eager(lambda x, unused: (x, weight, *[x + 1] * 2), (tensor(7), tensor(2)))


def test_a_size_as_a_result_is_a_tensor():
    function = Function(lambda x: x.shape[0] * 2)
    model = terrace.compile(function, (tensor(3),), shapes={"x": ("n",)})
    assert_same(model(tensor(7)), torch.tensor(14))


def test_constants():
    x, w, y = tensor(2, 7), tensor(7, 17), tensor(17)
    affine = Function(lambda x, w, y: x @ w + y)
    model = terrace.compile(affine, (x, torch.zeros_like(w), y), constants={"w": w})
    assert names(model.inputs) == ["x", "y"]
    assert_same(model(x, y), affine(x, w, y))


def test_outputs():
    """What is not asked for need not even be supported."""
    x = tensor(7)
    function = Function(lambda x: {"a": x + 1, "b": torch.linalg.eigvals(x.diag()), "c": x * 2})
    model = terrace.compile(function, (x,), outputs=["c", "a"])
    assert names(model.outputs) == ["c", "a"]
    assert_same(model(x), (x * 2, x + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example_inputs": None}, "needs example_inputs"),
        ({"example_kwargs": {"y": 1}}, "do not fit the module's forward"),
        ({"shapes": {"y": (1,)}}, "shapes names 'y', but the model's inputs are 'x'"),
        ({"shapes": {"x": ("n",)}}, "has 1 dimensions"),
        ({"constants": {"x": tensor(3, 3)}}, r"has shape \(3, 3\)"),
        ({"outputs": ["y"]}, "outputs names 'y', but the model's outputs are 'output'"),
    ],
)
def test_mistaken_arguments(options, message):
    with pytest.raises(terrace.InputError, match=message):
        terrace.compile(Function(lambda x: -x), **{"example_inputs": (tensor(2, 3),)} | options)


def test_fx_module():
    traced = torch.fx.symbolic_trace(small_network())
    calls = (tensor(1, 3, 8, 8),), (tensor(3, 3, 8, 8),)
    model = assert_matches_eager(traced, *calls, shapes={"input": ("batch", 3, 8, 8)})
    assert model.outputs[0].shape == ("batch", 5)


def test_exported_program_and_its_file(tmp_path):
    network, batch = small_network(), torch.export.Dim("batch", max=8)
    program = torch.export.export(network, (tensor(2, 3, 8, 8),), dynamic_shapes=[{0: batch}])
    torch.export.save(program, tmp_path / "network.pt2")
    graph = str(program.graph)
    named = terrace.compile(program, shapes={"input": ("batch", 3, 8, 8)})
    assert str(program.graph) == graph
    assert named.inputs[0].shape == ("batch", 3, 8, 8)
    for model in (named, terrace.compile(tmp_path / "network.pt2")):
        for x in (tensor(1, 3, 8, 8), tensor(8, 3, 8, 8)):
            assert_same(model(input=x), network(x))
        with pytest.raises(terrace.InputError, match="is 9, but must be at most 8"):
            model(tensor(9, 3, 8, 8))


def test_compiling_is_silent_and_leaves_the_module_alone(capfd, caplog):
    caplog.handler.setLevel("WARNING")
    network, x = small_network(), tensor(1, 3, 8, 8)
    state, attributes = copy.deepcopy(network.state_dict()), set(vars(network))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = terrace.compile(network, (x,), shapes={"input": ("n", 3, "h", "w")})
    assert (*capfd.readouterr(), caplog.text, caught) == ("", "", "", [])
    assert_same(dict(network.state_dict()), dict(state), tolerance=0)
    assert set(vars(network)) == attributes
    assert all(parameter.requires_grad for parameter in network.parameters())

    expected = network(x)
    nn.init.zeros_(network[-1].weight)
    assert_same(model(x), expected)


def test_keys_that_are_tuples_and_a_constant_that_is_nan():
    class Edges(torch.nn.Module):
        def forward(self, edges, fill):
            return {("b", (1, 2)): edges["a", "b"] + 1, "fill": torch.full((1,), fill)}

    arguments = {("a", "b"): torch.ones(2)}, float("nan")
    result = terrace.compile(Edges().eval(), arguments)(*arguments)
    assert result["b", (1, 2)].tolist() == [2, 2]
    assert result["fill"].isnan().all()


def test_a_key_that_a_saved_model_could_not_hold():
    key = enum.Enum("Head", "BOXES").BOXES
    with pytest.raises(terrace.UnsupportedError, match=r"dict key <Head\.BOXES"):
        terrace.compile(Function(lambda x: {key: x + 1}), (torch.ones(2),))
