"""Activation functions, the softmax family and Dropout."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import assert_results, check_nodes, compile_nodes, float32


def test_symbolic_sizes_and_vector_remainders():
    ops = "Softsign Mish HardSwish Shrink<bias=0.2> ThresholdedRelu Celu Swish Softmax LogSoftmax"
    body = "\n".join(f"y{i} = {op}(x)" for i, op in enumerate([*ops.split(), "Hardmax<axis=0>"]))
    body += "a = SwiGLU(x, x)  b = GeGLU(x, x)"
    check_nodes("float[3,n] x", body, [{"x": random((3, n))} for n in (1, 7, 17, 33)])


def test_before_opset_13_the_axis_flattens():
    x = random((2, 3, 4))
    rows = x.reshape(2, 12)
    softmax = (np.exp(rows) / np.exp(rows).sum(1, keepdims=True)).reshape(x.shape)
    hardmax = float32(x == x.max((1, 2), keepdims=True))
    model = compile_nodes("float[n,3,4] x", "a = Softmax(x)  b = LogSoftmax(x)  c = Hardmax(x)", 11)
    assert_results(model.run({"x": x}), {"a": softmax, "b": np.log(softmax), "c": hardmax})


def test_nan_large_values_ties_and_no_values():
    model = compile_nodes(
        "float[n] x", "r = Relu(x)  s = Softmax(x)  l = LogSoftmax(x) h = Hardmax(x)"
    )
    half, nan = np.log(0.5), np.nan
    for x, *expected in [
        ([1000, 1000], [1000, 1000], [0.5, 0.5], [half, half], [1, 0]),
        ([-1, nan], [0, nan], [nan, nan], [nan, nan], [0, 1]),
        ([-np.inf, 0], [0, 0], [0, 1], [-np.inf, 0], [0, 1]),
        ([], [], [], [], []),
    ]:
        assert_results(
            model.run({"x": float32(x)}), dict(zip("rslh", float32(expected), strict=True))
        )


def test_log_softmax_keeps_a_log_probability_near_zero():
    result = compile_nodes("float[2] x", "y = LogSoftmax(x)")(float32([0, -30]))
    np.testing.assert_allclose(result, [-np.exp(-30), -30], rtol=1e-5)


def test_old_opsets():
    body = """a = Clip<min=-1.0>(x)  b = Shrink<lambd=1.5, bias=0.5>(i)  c, mask = Dropout(x)"""
    x, i = float32([-2, np.inf]), np.int8([-2, -1, 1, 3])
    expected = {"a": float32([-1, np.finfo(np.float32).max]), "b": np.int8([-1, 0, 0, 2])}
    results = compile_nodes("float[2] x, int8[4] i", body, 9).run({"x": x, "i": i})
    assert_results(results, expected | {"c": x, "mask": float32([1, 1])})


def test_dropout_drops_only_in_training():
    body, x = "y, mask = Dropout(x, ratio, training)", random((10_000,))
    model = compile_nodes("float[n] x, float ratio, bool training", body)
    for ratio, training in [(0, True), (0.5, False)]:
        results = model.run({"x": x, "ratio": float32(ratio), "training": np.array(training)})
        assert_results(results, {"y": x, "mask": np.ones(x.shape, bool)})
    results = model.run({"x": x, "ratio": float32(0.75), "training": np.array(True)})
    assert abs(results["mask"].mean() - 0.25) < 0.02
    np.testing.assert_array_equal(results["y"], 4 * x * results["mask"])


@pytest.mark.parametrize(
    "node", ['Gelu<approximate="fast">(x)', "PRelu(x, m)", "Clip(x, m)", "Hardmax<axis=1>(x)"]
)
def test_invalid_nodes(node):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("float[2] x, float[2,2] m", f"y = {node}")
