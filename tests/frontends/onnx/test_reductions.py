"""Reductions, and the losses that are defined by them."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import assert_results, check_nodes, compile_nodes, float32, int64

KINDS = "Sum Prod Min Max Mean L1 L2 SumSquare LogSum LogSumExp".split()


def test_axes_as_attributes_on_awkward_sizes():
    body = "\n".join(f"y{kind} = Reduce{kind}<axes=[-1], keepdims=0>(x)" for kind in KINDS)
    body += "a = ArgMax<axis=1>(x)  b = ArgMin<axis=1, select_last_index=1>(x)"
    check_nodes("float[2,n] x", body, [{"x": abs(random((2, n)))} for n in (1, 7, 17, 33)], 12)


def test_reducing_nothing():
    values = [0, 1, np.inf, -np.inf, np.nan, 0, 0, 0, -np.inf, -np.inf]
    body = "\n".join(f"{kind} = Reduce{kind}<keepdims=0>(x)" for kind in KINDS)
    body += "i_max = ReduceMax(i)  b_min = ReduceMin(b)  b_max = ReduceMax(b)"
    model = compile_nodes("float[n] x, int32[0] i, bool[n] b", body)
    results = model.run({"x": float32([]), "i": np.int32([]), "b": np.zeros(0, bool)})
    assert_results(results, dict(zip(KINDS, float32(values), strict=True)))
    assert_results(results, {"i_max": np.int32([-(2**31)]), "b_min": [True], "b_max": [False]})


def test_no_axes_still_applies_the_steps_around_the_reduction():
    body = """a = ReduceSumSquare<noop_with_empty_axes=1>(x)
              b = ReduceL2<noop_with_empty_axes=1>(x)  c = ReduceSum(s)"""
    results = compile_nodes("float[2] x, float s", body).run(
        {"x": float32([-2, 3]), "s": float32(5)}
    )
    assert_results(results, {"a": float32([4, 9]), "b": float32([2, 3]), "c": float32(5)})


def test_accuracy():
    body = "a = ReduceMean(i)  b = ReduceMean(j)  c = ReduceSum(h)  d = ReduceLogSumExp(x)"
    model = compile_nodes("int64[2] i, int32[2] j, float16[5000] h, float[2] x", body)
    feed = {"i": int64([2**60, 2**60 + 2]), "j": np.int32([-(2**31), -3])}
    results = model.run(feed | {"h": np.ones(5000, np.float16), "x": float32([1000, 1000])})
    expected = {"a": int64([2**60 + 1]), "b": np.int32([-(2**30) - 1]), "c": np.float16([5000])}
    assert_results(results, expected | {"d": float32([1000 + np.log(2)])})


def test_losses_with_a_symbolic_batch():
    body = """a = NegativeLogLikelihoodLoss<ignore_index=1>(x, t, w)
              b = SoftmaxCrossEntropyLoss<reduction="none">(x, t)"""
    feeds = [{"x": random((n, 3)), "t": np.arange(n) % 3} for n in (1, 7)]
    check_nodes("float[n,3] x, int64[n] t", body, feeds, 13, w=float32([1, 2, 3]))


def test_axes_that_are_an_input_are_refused():
    with pytest.raises(terrace.UnsupportedError, match="constants"):
        compile_nodes("float[2,3] x, int64[1] axes", "y = ReduceSum<keepdims=0>(x, axes)")
