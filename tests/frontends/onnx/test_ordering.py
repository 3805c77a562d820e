"""Cumulative ops, TopK and Unique."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import (
    assert_results,
    check_nodes,
    compile_nodes,
    float32,
    int64,
    shapes_of,
)


def test_cumulative_ops_on_awkward_sizes():
    body = """a = CumSum<exclusive=1, reverse=1>(x, first)  b = CumProd<exclusive=1>(x, first)
              c = CumSum<reverse=1>(x, last)  d = LogCumSumExp(x)"""
    feeds = [{"x": random((n, 3))} for n in (1, 7, 17, 33)]
    feeds.append({"x": float32([[-np.inf, np.inf, 1], [-np.inf, np.inf, np.nan], [1000, 1, 1]])})
    model = check_nodes("float[n,3] x", body, feeds, first=0, last=-1)
    assert set(shapes_of(model).values()) == {("n", 3)}
    assert [y.shape for y in model(random((0, 3)))] == [(0, 3)] * 4


def test_an_axis_that_is_an_input_is_refused_until_it_is_given():
    with pytest.raises(terrace.UnsupportedError, match="constants"):
        compile_nodes("float[2,2] x, int64 axis", "y = CumSum(x, axis)")
    model = compile_nodes("float[2,2] x", "y = CumSum(x, axis)", axis=1)
    assert model(float32([[1, 2], [3, 4]])).tolist() == [[1, 3], [3, 7]]


def test_top_k_with_ties_and_k_at_run_time():
    body = "a, i = TopK<axis=0>(x, k)  b, j = TopK<axis=0, largest=0>(x, k)"
    sizes = [(1, 1), (7, 2), (17, 17), (33, 5)]
    feeds = [{"x": random((n, 2), "int32"), "k": int64([k])} for n, k in sizes]
    model = check_nodes("int32[n,2] x, int64[1] k", body, feeds)
    assert [y.shape for y in model(feeds[-1]["x"], int64([0]))] == [(0, 2)] * 4
    for k in (-1, 34):
        with pytest.raises(terrace.InputError, match="top"):
            model(feeds[-1]["x"], int64([k]))


def test_top_k_with_k_as_an_attribute():
    model = compile_nodes("float[n] x", "v, i = TopK<k=2>(x)", 9)
    assert shapes_of(model) == {"v": (2,), "i": (2,)}
    assert_results(model.run({"x": float32([1, 3, 2])}), {"v": float32([3, 2]), "i": int64([1, 2])})


@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0, axis=1"])
def test_unique(attributes):
    feeds = [{"x": float32(random((2, n), "int8") % 3)} for n in (0, 1, 7, 33)]
    feeds.append({"x": float32([[0.0, np.nan, -0.0, 0.0, np.nan], [2, 1, 2, 1, 3]])})
    check_nodes("float[2,n] x", f"y, first, inverse, counts = Unique<{attributes}>(x)", feeds)
