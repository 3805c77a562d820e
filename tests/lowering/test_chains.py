"""Steps that share a kernel, and pass tiles through each thread's scratch."""

import pytest

import terrace
from support.arrays import random
from support.chains import chaining_everything
from support.onnx_models import assert_matches_reference, parse

BOTTLENECK = """(float[n, 5, h, w] x) => (float[a, b, c, d] y) {
    wide = Conv(x, expand)
    active = Relu(wide)
    mixed = Conv<group = 19, pads = [1, 3, 4, 1], strides = [2, 1]>(active, depthwise)
    pooled = MaxPool<kernel_shape = [3, 2], pads = [1, 1, 1, 1], strides = [1, 2]>(mixed)
    y = Conv<pads = [1, 1, 1, 1]>(pooled, project)
}"""

ATTENTION = """(float[1, 12, n, 32] q, float[1, 12, 32, n] k, float[1, 12, n, 32] v)
    => (float[1, 12, n, 32] y) {
    scores = MatMul(q, k)
    weights = Softmax(scores)
    y = MatMul(weights, v)
}"""


def kernel_count(model, **options):
    return terrace.lower(model, until="fuse", **options).count(" call @")


@pytest.mark.parametrize("seed", range(3))
def test_windows_overlap_tiles_and_reach_into_padding(seed):
    model = parse(
        BOTTLENECK,
        expand=random((19, 5, 1, 1)),
        depthwise=random((19, 1, 3, 3)),
        project=random((7, 19, 3, 3)),
    )
    feeds = [{"x": random((n, 5, h, w))} for n, h, w in ((1, 1, 1), (2, 37, 23), (0, 4, 4))]
    with chaining_everything(seed):
        assert kernel_count(model) == 1
        assert_matches_reference(model, *feeds, threads=3)


def test_attention_is_one_kernel_after_a_transpose_at_any_length():
    model = parse(ATTENTION)
    shapes = {"q": (1, 12, terrace.Dim("n", typical=128), 32)}
    feeds = [
        {name: random((1, 12, n, 32), seed=i) for i, name in enumerate("qv")}
        | {"k": random((1, 12, 32, n))}
        for n in (1, 131, 700, 17)
    ]
    assert kernel_count(model, shapes=shapes) == 2
    assert_matches_reference(model, *feeds, shapes=shapes)


def test_layer_norm_is_one_kernel():
    graph = "(float[197, 768] x) => (float[197, 768] y) { y = LayerNormalization(x, scale) }"
    model = parse(graph, scale=random((768,)))
    assert kernel_count(model) == 1
    assert_matches_reference(model, {"x": random((197, 768)) + 3})
