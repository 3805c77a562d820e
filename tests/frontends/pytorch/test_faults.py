"""Kinds of fault that other compilers have shipped, each with its right value written out."""

import pytest
import torch
from torch.nn import functional as F

import terrace
from support.torch_cases import NAN
from support.torch_models import Function, assert_matches_eager, assert_same, tensor


def mutation_and_aliasing(x):
    source, destination = x.clone(), torch.empty(2)
    destination[:] = source
    view = source[1:]
    source += 1
    return destination, source, view


def fusion(x):
    pooled = F.max_pool1d(x, 2)
    return pooled.relu(), pooled + 1


def pooling_borders(x):
    pooled = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=True)
    return (pooled[0, -1, -1], pooled[0, 2] * 3, pooled[0, :, 2] * 3)


def convolution_geometry(x):
    image = F.conv_transpose2d(x, torch.ones(1, 1, 3, 3), stride=2, padding=1, output_padding=1)
    return image[0, 0], image[0, :, -1]


def resampling(x):
    return (
        F.interpolate(x, 2),
        F.interpolate(x, 2, mode="nearest-exact"),
        F.interpolate(x, 2, mode="linear"),
        F.interpolate(x, 2, mode="linear", align_corners=True),
    )


def empty_tensors(x):
    return x[5:, 2:2], x[x > 1], x[x[0] > 1], x[x > 1].sum(), x[x > 1].sort().values


EDGE = [1.0, 2.0] * 27 + [1.0, 1.0]

FAULTS = {
    "slices": (lambda x: [x[..., 0::2] + x[..., 1::2]], [[1, 2, 3, 4]], [[[3, 7]]]),
    "pooling borders": (pooling_borders, torch.ones(1, 8, 8), [0.25, *[[2, 3, 3, 3, 1.5]] * 2]),
    "convolution geometry": (convolution_geometry, torch.ones(1, 28, 28), [EDGE, EDGE]),
    "resampling": (
        resampling,
        [[[0.0, 1, 2, 3]]],
        [[[[0.0, 2]]], [[[1.0, 3]]], [[[0.5, 2.5]]], [[[0.0, 3]]]],
    ),
    "indices": (lambda x: [torch.arange(5)[x]], [-1, -5], [[4, 0]]),
    "integer arithmetic": (lambda x: [x // 2, x % 2], [-7, 7], [[-4, 3], [1, 1]]),
    "rounding": (lambda x: [x.round()], [0.5, 2.5, -2.5], [[0.0, 2, -2]]),
    "NaN": (lambda x: [x.relu(), x.maximum(x[1]), x.max()], [NAN, 1], [[NAN, 1], [NAN, 1], NAN]),
    "stability": (lambda x: [x.softmax(0)], [1000.0, 1000], [[0.5, 0.5]]),
    "empty tensors": (
        empty_tensors,
        torch.ones(5, 5),
        [torch.ones(0, 0), [], torch.ones(0, 5), 0.0, []],
    ),
    "mutation and aliasing": (mutation_and_aliasing, [1.0, 2], [[1.0, 2], [2.0, 3], [3.0]]),
    "fusion": (fusion, [[-3.0, -2, 1, 4]], [[[0.0, 4]], [[-1.0, 5]]]),
}
"""Each kind's function, its input, and its results."""

INPUTS = {kind: torch.as_tensor(row[1]) for kind, row in FAULTS.items()}


@pytest.fixture(scope="module")
def results():
    """One model computes every kind twice: from an input, and from a constant."""

    def run(inputs):
        return {kind: list(FAULTS[kind][0](x)) for kind, x in inputs.items()}

    model = Function(lambda inputs: {"input": run(inputs), "constant": run(constants)})
    constants = {kind: x.clone() for kind, x in INPUTS.items()}
    return terrace.compile(model, (INPUTS,), cache=False)(INPUTS) | {"eager": run(INPUTS)}


@pytest.mark.parametrize("source", ["eager", "input", "constant"])
@pytest.mark.parametrize("kind", FAULTS)
def test_right_value(results, kind, source):
    assert_same(results[source][kind], [torch.as_tensor(value) for value in FAULTS[kind][2]])


def test_vector_remainders():
    def function(x):
        return x.exp() + x.flip(0), x.sum(), x.max(), x[x > 0], x[:, None] @ x[None]

    assert_matches_eager(function, *((tensor(n),) for n in (7, 1, 17, 33)), shapes={"x": ("n",)})


def test_a_run_time_operand_is_never_given_a_default():
    with pytest.raises(terrace.UnsupportedError):
        terrace.compile(Function(lambda x, i: x.cumsum(i.item())), (tensor(2, 3), torch.tensor(1)))


@pytest.fixture(scope="module")
def checked():
    def function(x, read, write, divisor, k, repeats):
        scattered = x.scatter(0, write[None], 1)
        return (
            x[read[None]],
            scattered,
            x // divisor,
            x.topk(k.item())[0],
            x.repeat_interleave(repeats.expand(5)),
        )

    names = "read", "write", "divisor", "k", "repeats"
    inputs = {"x": torch.arange(5)} | {name: torch.tensor(2) for name in names}
    model = terrace.compile(Function(function), tuple(inputs.values()), cache=False)
    return function, model, inputs


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("read", 5, "index 5 is out of range"),
        ("read", -6, "index -6 is out of range"),
        ("write", -1, "index -1 is out of range"),
        ("divisor", 0, "zero"),
        ("k", 6, "top 6 of 5|<= 5"),
        ("repeats", -1, "negative"),
    ],
)
def test_bad_data_is_an_error_that_the_model_survives(checked, name, value, message):
    function, model, inputs = checked
    with pytest.raises(terrace.InputError, match=message):
        model(*(inputs | {name: torch.tensor(value)}).values())
    good = inputs | {"k": torch.tensor(4)}
    assert_same(model(*good.values()), function(**good))


def test_extreme_constants_are_not_folded():
    identity = torch.eye(2)

    def function(x):
        return (
            (x[:1] @ identity + 12582912.0) + -12582912.0,
            (x[:1] @ identity + 6291456.0) + 6291456.0 + -12582912.0,
            (x[:1] @ identity + 4096.0) * 2 + -8192.0,
            (x[1:2] @ (identity * 1e30)) * 1e20,
            (x[2:] @ (identity * 1e-30)) * 1e-20,
        )

    x = torch.tensor([[1.3, 2.7], [1e-30, 2e-30], [1e30, 2e30]])
    torch.testing.assert_close(
        terrace.compile(Function(function), (x,))(x), function(x), rtol=1e-6, atol=0
    )
