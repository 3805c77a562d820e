"""Gathers, scatters and masks."""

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
    type_name,
)


@pytest.mark.parametrize(
    "node",
    [
        "Gather(x, i)",
        "GatherElements(x, i)",
        "GatherND(x, i)",
        "ScatterElements(x, i, u)",
        "ScatterND(x, i, v)",
    ],
)
def test_indices_count_from_the_end_and_are_checked(node):
    feeds = [{"x": random((n, 1)), "i": int64([[i]])} for n in (1, 7) for i in (-1, 0, -n)]
    updates = {"u": float32([[9]]), "v": float32([[9]])}
    model = check_nodes("float[n,1] x, int64[1,1] i", f"y = {node}", feeds, **updates)
    for size, index in [(7, 7), (7, -8), (7, 2**62), (0, 0)]:
        with pytest.raises(terrace.InputError):
            model(random((size, 1)), int64([[index]]))


def test_each_coordinate_is_checked_against_its_own_axis():
    feeds = [{"x": random((n, 3, 4, 2)), "i": random((n, 5, 2), "int32") % 3} for n in (1, 7)]
    model = check_nodes(
        "float[n,3,4,2] x, int32[m,5,2] i", "y = GatherND<batch_dims=1>(x, i)", feeds
    )
    for i in (np.tile(np.int32([0, 4]), (7, 5, 1)), feeds[0]["i"]):
        with pytest.raises(terrace.InputError):
            model(feeds[1]["x"], i)


@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_scatters_combine_repeated_indices(dtype):
    kinds, numpy_type = ("add", "mul", "min", "max", "mean"), dtype.replace("float", "float32")
    body = "\n".join(f'{k} = ScatterElements<axis=1, reduction="{k}">(x, i, u)' for k in kinds)
    x = random((3, 4), numpy_type)
    feeds = [
        {"x": x, "i": random((2, n), "int64") % 4, "u": random((2, n), numpy_type)}
        for n in (0, 1, 17)
    ]
    check_nodes(f"{dtype}[3,4] x, int64[2,n] i, {dtype}[2,n] u", body, feeds)


def test_scatter_edge_cases():
    body = """mean = ScatterND<reduction="mean">(big, i, big)
              any = ScatterND<reduction="add">(b, i, b)
              whole = ScatterND<reduction="max">(b, none, rows)"""
    constants = {"i": [[0], [0]], "none": np.zeros((1, 0), np.int64), "rows": [[True, False]]}
    model = compile_nodes("int64[2] big, bool[2] b", body, **constants)
    results = model.run({"big": int64([2**63 - 1, 2**63 - 3]), "b": np.array([False, True])})
    expected = {"mean": int64([2**63 - 2, 2**63 - 3]), "any": [True, True], "whole": [True, True]}
    assert_results(results, expected)


def test_old_opsets():
    body = "h = OneHot(i, depth, values)  s = Scatter(values, i, values)"
    model = compile_nodes("int64[2] i", body, 9, depth=2, values=float32([3, 5]))
    expected = {"h": float32([[3, 3], [5, 3]]), "s": float32([5, 3])}
    assert_results(model.run({"i": int64([-1, 0])}), expected)


def test_one_hot_with_a_depth_at_run_time():
    model = compile_nodes("int32[n] i, float depth", "y = OneHot<axis=0>(i, depth, v)", v=[0, 1])
    assert model(np.int32([1, -2, 2, -3]), float32(2)).tolist() == [[0, 1, 0, 0], [1, 0, 0, 0]]
    with pytest.raises(terrace.InputError):
        model(np.int32([1]), float32(-1))


def test_masks():
    body = "a = Compress<axis=1>(x, m)  b = Compress(x, m)  c = NonZero(m)  d = Compress(x, fixed)"
    masks = [[False] * 3, [True, False, True], [False, True], []]
    feeds = [{"x": random((2, 3)), "m": np.array(mask, bool)} for mask in masks]
    model = check_nodes("float[2,3] x, bool[n] m", body, feeds, fixed=[True, False, True])
    assert shapes_of(model)["d"] == (2,)
    with pytest.raises(terrace.InputError):
        model(random((2, 3)), np.ones(4, bool))


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 13])])
def test_tensor_scatter(mode, starts):
    feed = {"c": random((2, 3, 5, 7)), "u": random((2, 3, 2, 7)), "w": int64(starts)}
    inputs = "float[b,3,5,7] c, float[b,3,n,7] u, int64[b] w"
    model = check_nodes(inputs, f'y = TensorScatter<mode="{mode}">(c, u, w)', [feed])
    too_much = {"w": int64([4, 0])} if mode == "linear" else {"u": random((2, 3, 6, 7))}
    with pytest.raises(terrace.InputError):
        model.run(feed | too_much)


def test_reverse_sequence():
    feeds = [{"x": random((t, 3, 2)), "n": int64([t, 1, t // 2 + 1])} for t in (1, 7)]
    model = check_nodes("float[t,3,2] x, int64[3] n", "y = ReverseSequence(x, n)", feeds)
    for length in (-1, 8):
        with pytest.raises(terrace.InputError):
            model(feeds[1]["x"], int64([1, length, 1]))


@pytest.mark.parametrize(
    "node",
    [
        'ScatterElements<reduction="xor">(x, i, x)',
        "GatherND<batch_dims=2>(x, i)",
        "GatherND<batch_dims=1>(x, i)",
        "TensorScatter(x, x)",
        "ReverseSequence<time_axis=1>(x, i)",
        "OneHot(i, i, x)",
    ],
)
def test_invalid_nodes(node):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("float[2,2] x, int64[2,2] i", f"y = {node}")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_constants_give_the_same_results_as_inputs(dtype):
    body = """a = GatherElements(x, i)  b = GatherND(x, i)  c = Trilu(x)  d = CumSum(x, zero)
              e = ScatterElements<reduction="add">(x, i, x)  f, g = TopK(x, two)
              h = Pad<mode="wrap">(x, pads)  j = Einsum<equation="ij,ik">(x, x)  k = Unique(x)"""
    fixed = {"zero": 0, "two": [2], "pads": [1, 0, -1, 3]}
    at_run_time = compile_nodes(f"{type_name(dtype)}[n,2] x, int64[n,2] i", body, **fixed)
    for rows in (3, 40):
        feed = {"x": random((rows, 2), dtype), "i": random((rows, 2), "int64") % 4 - 2}
        assert_results(compile_nodes("", body, **fixed, **feed).run({}), at_run_time.run(feed))
