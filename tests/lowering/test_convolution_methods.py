"""The methods for convolutions of unusual forms, against eager PyTorch."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import terrace
from support.arrays import random
from support.chains import chaining_everything
from support.onnx_models import parse
from support.programs import compile_builders
from support.torch_models import Function, assert_matches_eager, assert_same, tensor
from terrace_dialects import composites
from terrace_dialects.ops import winograd


def calls(*shapes):
    return [(tensor(*shape),) for shape in shapes]


def simplified(function, x, shapes):
    return terrace.lower(Function(function), (x,), shapes=shapes, until="simplify")


@pytest.mark.parametrize("taps", winograd.LINE_TAPS)
def test_the_matrices_of_one_axis_convolve(taps):
    source, weights, result = winograd.line_matrices(taps)
    d, g = random((winograd.LINE_PRODUCTS,), "float64"), random((taps,), "float64")
    np.testing.assert_allclose(result @ ((weights @ g) * (source @ d)), np.correlate(d, g))


@pytest.mark.parametrize("chained", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_winograd_in_one_dimension(chained):
    forms = [(tensor(40, 64, size), dilation) for size, dilation in ((3, 1), (5, 2), (11, 3))]

    def layers(x):
        return [F.conv1d(x, w, w[:, 0, 0], padding="same", dilation=d).relu() for w, d in forms]

    rows = calls((1, 64, 500), (2, 64, 1), (1, 64, 2), (1, 64, 44), (2, 64, 91))
    shapes = {"x": ("n", 64, "t")}
    assert simplified(layers, *rows[0], shapes).count("winograd_output_1d") == len(forms)
    with chaining_everything() if chained else nullcontext():
        assert_matches_eager(layers, *rows, shapes=shapes)


def test_a_large_dilation_skips_its_padding():
    weight = tensor(8, 32, 3, 3)

    def layer(x):
        return F.conv2d(x, weight, weight[:, 0, 0, 0], padding=(6, 4), dilation=(6, 5))

    rows, shapes = (
        calls((1, 32, 7, 8), (2, 32, 1, 3), (1, 32, 6, 5), (1, 32, 20, 13)),
        {"x": ("n", 32, "h", "w")},
    )
    assert "terrace.conv" not in simplified(layer, *rows[0], shapes)
    assert_matches_eager(layer, *rows, shapes=shapes)


def test_large_depthwise_windows():
    square, line = tensor(40, 1, 5, 7), tensor(40, 1, 1, 19)
    assert_matches_eager(
        lambda x: [
            F.conv2d(x, square, padding=(2, 3), groups=40).relu(),
            F.conv2d(x, line, padding=(0, 18), stride=2, dilation=2, groups=40),
        ],
        *calls((1, 40, 9, 21), (2, 40, 1, 1), (1, 40, 3, 8)),
        shapes={"x": ("n", 40, "h", "w")},
    )


@pytest.mark.parametrize("chained", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_depthwise_windows_at_the_edges_of_fixed_images(chained):
    """Lines of one block, of a partial last one, and of less than the padding."""
    weights, mixing = tensor(20, 1, 3, 3), tensor(20, 20, 1, 1)
    forms = [(1, 1), (1, 2), ((0, 4), 1), ((2, 0), 1)]

    def layers(x, y):
        pairs = [(x, forms[0]), (x, forms[1]), (y, forms[2]), (x, forms[3])]
        sums = [F.conv2d(z, weights, None, step, pad, 1, 20) for z, (pad, step) in pairs]
        return [F.conv2d(z, mixing) for z in sums] if chained else sums

    with chaining_everything() if chained else nullcontext():
        assert_matches_eager(layers, (tensor(2, 20, 5, 11), tensor(1, 20, 3, 2)))


def test_an_infinite_depthwise_weight_meets_the_padding():
    weights = np.ones((8, 1, 3, 3), np.float32)
    weights[0, 0, 0, 1] = np.inf
    graph = "(float[1,8,4,9] x) => (y) { y = Conv<group = 8, pads = [1, 1, 1, 1]>(x, w) }"
    y = terrace.compile(parse(graph, w=weights))(np.ones((1, 8, 4, 9), np.float32))[0]
    assert np.isnan(y[0, 0]).all() and np.isposinf(y[0, 1:]).all() and np.isfinite(y[1:]).all()


TRANSPOSED = [
    {"size": 16, "stride": 8, "padding": 4},
    {"size": 5, "stride": 3, "padding": 2, "output_padding": 2, "groups": 2},
    {"size": 2, "stride": 5, "output_padding": 3},
    {"size": 5, "stride": 4, "padding": 3, "dilation": 6},
    {"size": 4, "stride": 3, "padding": 1, "dilation": 2, "groups": 4},
    {"size": 3, "dilation": 2, "output_padding": 1},
]


def test_transposed_convolutions_by_phases():
    def layers(x):
        return [
            F.conv_transpose1d(x, tensor(4, 3, form.pop("size")), **form)
            for form in map(dict, TRANSPOSED)
        ]

    assert_matches_eager(layers, *calls((2, 4, 9), (2, 4, 1)), shapes={"x": (2, 4, "t")})


def test_a_transposed_convolution_multiplies_only_its_own_taps():
    weight, x = tensor(2, 3, 3, 3), tensor(1, 2, 4, 5)
    x[0, 0, 1, 2] = torch.inf
    model = terrace.compile(Function(lambda x: F.conv_transpose2d(x, weight, stride=2)), (x,))
    assert_same(model(x), F.conv_transpose2d(x, weight, stride=2))


def test_a_transposed_window_of_symbolic_size():
    def layer(x, weights):
        window = composites.Window(weights.shape[2:], (3,), (2,), (1,), (1,))
        return composites.transposed_convolution(x, weights, None, window, 1)

    model = compile_builders(layer, ("float32", [1, 2, 5]), ("float32", [2, 3, "k"]))
    for weights in (tensor(2, 3, size) for size in (1, 2, 7)):
        expected = F.conv_transpose1d(tensor(1, 2, 5), weights, stride=3, padding=1, dilation=2)
        assert_same(model(tensor(1, 2, 5), weights), expected)
