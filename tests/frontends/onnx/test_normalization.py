import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_calls import assert_calls_match, call, compile_calls, reference


def feeds(*shapes, dtype="float32"):
    return [{"x": random(shape, dtype)} for shape in shapes]


def parameters(count, *shape, dtype="float32"):
    return [np.abs(random(shape, dtype, seed)) for seed in range(count)]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_symbolic_sizes():
    calls = [
        call("BatchNormalization", "x", *parameters(4, 6)),
        call("BatchNormalization", "x", *parameters(4, 6), training_mode=1, outputs=3),
        call("InstanceNormalization", "x", *parameters(2, 6)),
        call("GroupNormalization", "x", *parameters(2, 6), num_groups=2),
        call("LayerNormalization", "x", *parameters(2, 6, 1), axis=1, outputs=3),
        call("RMSNormalization", "x", *parameters(1, 6, 1), axis=-2),
        call("LpNormalization", "x", p=1, axis=0),
        call("LRN", "x", size=4, alpha=0.5),
    ]
    assert_calls_match(calls, *feeds([2, 6, 7], [1, 6, 17], [3, 6, 33]), opset=23)


def test_half_precision_squares_do_not_overflow():
    def through_float64(model, feed):
        wide = {"x": feed["x"].astype(np.float64)}
        return [y.astype(np.float16) for y in reference(model, wide)]

    ones = np.ones(7, np.float16)
    calls = [
        call("LayerNormalization", "x", ones),
        call("RMSNormalization", "x", ones),
        call("LpNormalization", "x"),
        call("LRN", "x", size=3),
    ]
    feed = {"x": 1000 * random([2, 7], "float16")}
    assert_calls_match(calls, feed, opset=23, oracle=through_float64)


def test_lp_normalization_of_extreme_rows():
    x = np.array([[0, 0], [3e30, 4e30], [3e-30, 4e-30], [np.nan, 1]], np.float32)
    assert_calls_match([call("LpNormalization", "x")], {"x": x})


def test_mean_variance_normalization_under_a_large_mean():
    x = np.array([[10001, 9999], [9999, 10001]], np.float32)
    node = call("MeanVarianceNormalization", "x", axes=[-1])
    assert_calls_match([node], {"x": x}, opset=9, oracle=lambda *_: [x - 10000])


def test_group_normalization_scales_whole_groups_at_opset_18():
    x, (scale, bias) = random([2, 6, 7]), parameters(2, 2, 1)
    expected = (standardized(x.reshape(2, 2, 21), 2) * scale + bias).reshape(x.shape)
    node = call("GroupNormalization", "x", scale[:, 0], bias[:, 0], num_groups=2)
    assert_calls_match([node], {"x": x}, opset=18, oracle=lambda *_: [expected])


@pytest.mark.parametrize(("shape", "spatial"), [([2, 3, 7], 0), ([17], 1)])
def test_batch_normalization_without_a_channel_axis(shape, spatial):
    x, given = random(shape), parameters(4, *shape[1:] or [1])
    scale, bias, mean, variance = given
    expected = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
    node = call("BatchNormalization", "x", *given, spatial=spatial)
    assert_calls_match([node], {"x": x}, opset=7, oracle=lambda *_: [expected])


def test_batch_normalization_trains_when_it_has_five_outputs_at_opset_9():
    x, given = random([7, 3]), parameters(4, 3)
    scale, bias, mean, variance = given
    running = [0.75 * mean + 0.25 * x.mean(0), 0.75 * variance + 0.25 * x.var(0)]
    expected = [standardized(x, 0) * scale + bias, *running, x.mean(0), x.var(0)]
    node = call("BatchNormalization", "x", *given, momentum=0.75, outputs=5)
    assert_calls_match([node], {"x": x}, opset=9, oracle=lambda *_: expected)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (call("BatchNormalization", "x", *parameters(4, 6), outputs=3), "training mode"),
        (call("BatchNormalization", "x", *parameters(4, 5)), "per-channel"),
        (call("GroupNormalization", "x", *parameters(2, 6), num_groups=0), "positive"),
        (call("GroupNormalization", "x", *parameters(2, 6), num_groups=4), "6 channels in 4"),
        (call("LayerNormalization", "x", *parameters(1, 3, 6)), "broadcast"),
        (call("LayerNormalization", "x", *parameters(1, 6), stash_type=7), "stash_type"),
        (call("LpNormalization", "x", p=3), "1 or 2"),
        (call("LRN", "x", size=0), "positive"),
    ],
)
def test_ill_formed(node, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        compile_calls([node], *feeds([1, 6]))
