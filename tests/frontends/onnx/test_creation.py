"""Ranges, constants and diagonal masks."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import check_nodes, compile_nodes, float32, int64, shapes_of, type_name


@pytest.mark.parametrize("dtype", ["int16", "int64", "float32"])
def test_range_at_run_time(dtype):
    rows = np.array([(1, 8, 3), (10, 4, -2), (5, 5, 1), (5, 0, 1), (-30000, 30000, 7000)], dtype)
    feeds = [dict(zip("abc", map(np.array, row), strict=True)) for row in rows]
    inputs = ", ".join(f"{type_name(dtype)} {name}" for name in "abc")
    model = check_nodes(inputs, "y = Range(a, b, c)", feeds)
    with pytest.raises(terrace.InputError, match="step"):
        model.run(feeds[0] | {"c": np.array(0, dtype)})


def test_a_range_whose_span_overflows_is_an_error():
    model = compile_nodes("int64 a, int64 b", "y = Range(a, b, b)")
    with pytest.raises(terrace.InputError, match="overflows"):
        model(int64(-(2**62) - 5), int64(2**62 + 5))


def test_a_range_without_an_end_is_invalid():
    with pytest.raises(terrace.InvalidModelError, match="finite"):
        compile_nodes("", "y = Range(a, b, a)", a=float32(1), b=float32(np.inf))


def test_sizes_stay_known():
    body = """_n = Size(x)  _s = Shape(x)  r = Range(zero, _n, one)  c = ConstantOfShape(_s)
              e = EyeLike<k=-1, dtype=6>(x)  f = Range(half, three, half)"""
    constants = {"zero": int64(0), "one": int64(1), "half": float32(0.5), "three": float32(3)}
    feeds = [{"x": random((n, 2))} for n in (0, 1, 7)]
    model = check_nodes("float[n,2] x", body, feeds, **constants)
    assert shapes_of(model) == {"r": ("2 * n",), "c": ("n", 2), "e": ("n", 2), "f": (5,)}


def test_trilu_with_a_diagonal_at_run_time():
    sizes = [(3, 7, 1), (17, 1, -2), (0, 3, 0), (4, 4, 99)]
    feeds = [
        {"x": random((2, m, n)), "b": random((m, n), bool), "k": int64(k)} for m, n, k in sizes
    ]
    feeds[0]["x"][0, 2, 0] = np.nan
    body = "u = Trilu(x, k)  l = Trilu<upper=0>(b, k)"
    check_nodes("float[2,m,n] x, bool[m,n] b, int64 k", body, feeds)


@pytest.mark.parametrize("node", ["Trilu(x)", "EyeLike(x)", "Range(x, x, x)", "Constant()"])
def test_invalid_nodes(node):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("float[2] x", f"y = {node}")
