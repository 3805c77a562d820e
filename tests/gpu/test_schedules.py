"""Each way of sharing work among threads, on sizes that fill no tile."""

import re

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.gpu import EMULATED, ptx_of
from support.onnx_models import assert_matches_reference, parse

NAMES = {"float32": "float", "float64": "double"}


def check(graph, *feeds, **weights):
    return assert_matches_reference(parse(graph, **weights), *feeds, **EMULATED)


def kernels(ptx):
    return re.findall(r"\.entry (\w+)", ptx)


def test_maps_of_every_length():
    graph = """(float[n,m] x, float[m] b) => (float[m,n] y) {
        s = Add(x, b) r = Relu(s) y = Transpose(r) }"""
    sizes = [(1, 1), (7, 17), (0, 3), (33, 1), (3, 1100), (300, 5)]
    check(graph, *({"x": random(size), "b": random(size[1:])} for size in sizes))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32", "uint8", "float16"])
def test_reductions_along_rows_columns_and_everything(dtype, tmp_path):
    kind = NAMES.get(dtype, dtype)
    graph = f"""({kind}[n,m] x) => ({kind}[n,1] a, {kind}[1,m] b, {kind}[1,1] c) {{
        a = ReduceMax(x, last) b = ReduceMin(x, first) c = ReduceMax(x) }}"""
    feeds = ({"x": random(size, dtype)} for size in [(1, 1), (70, 33), (3, 700), (517, 2)])
    model = check(graph, *feeds, last=[1], first=[0])
    assert "shfl.sync.bfly" in ptx_of(model, tmp_path)


def test_sums_of_nothing_and_of_many_and_a_nan_in_any_lane():
    graph = """(float[n,m] x) => (float[n,1] s, float[n,1] t, float[1,1] p) {
        s = ReduceSum(x, last) t = ReduceMax(x, last) p = ReduceSum(x) }"""
    holed = random((40, 40))
    np.fill_diagonal(holed[:39], np.nan)
    check(graph, {"x": holed}, {"x": random((2, 9000))}, {"x": random((3, 0))}, last=[1])


@pytest.mark.parametrize("op", ["Softmax(x)", "LayerNormalization(x, scale, scale)"])
def test_a_softmax_or_a_norm_is_one_kernel_with_shuffles(op, tmp_path):
    graph = f"(float[n,5,200] x) => (float[n,5,200] y) {{ y = {op} }}"
    feeds = ({"x": random((n, 5, 200)) * 9} for n in (1, 7))
    ptx = ptx_of(check(graph, *feeds, scale=random((200,))), tmp_path)
    assert len(kernels(ptx)) == 1
    assert "shfl.sync.bfly" in ptx


def test_a_softmax_over_rows_longer_than_shared_memory():
    graph = """(float[2,m] x, float[2,20000] z) => (float[2,m] y, float[2,20000] w) {
        y = Softmax(x) w = Softmax(z) }"""
    check(graph, *({"x": random((2, m)), "z": random((2, 20000))} for m in (1, 65, 20000)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_matmul_with_every_size_symbolic(dtype, tmp_path):
    kind = NAMES.get(dtype, dtype)
    graph = f"({kind}[b,n,k] x, {kind}[b,k,m] w) => ({kind}[b,n,m] y) {{ y = MatMul(x, w) }}"
    sizes = [(1, 1, 1, 1), (2, 33, 17, 7), (1, 7, 0, 5), (3, 129, 65, 70), (0, 2, 2, 2)]
    feeds = ({"x": random((b, n, k), dtype), "w": random((b, k, m), dtype)} for b, n, k, m in sizes)
    assert "ld.shared" in ptx_of(check(graph, *feeds), tmp_path)


def test_what_lies_beyond_a_ragged_edge_spreads_no_nan():
    x, w = random((9, 19)), random((19, 11))
    x[8, 18], w[18, 10] = np.inf, np.nan
    check(
        "(float[9,19] x, float[19,11] w) => (float[9,11] y) { y = MatMul(x, w) }", {"x": x, "w": w}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "filters", "attributes", "is_tiled"),
    [
        (3, 70, "pads = [1, 2, 0, 1], strides = [2, 1]", True),
        (32, 17, "dilations = [2, 3]", True),
        (10, 160, "group = 2, pads = [1, 1, 1, 1]", True),
        (12, 60, "group = 3", True),
        (12, 8, "group = 4", False),
        (33, 33, "group = 33, pads = [1, 1, 1, 1]", False),
    ],
)
def test_convolutions(channels, filters, attributes, is_tiled):
    graph = f"""(float[n,{channels},h,13] x) => (float[n,{filters},a,b] y) {{
        c = Conv<{attributes}>(x, w, bias) y = Relu(c) }}"""
    groups = int((re.search(r"group = (\d+)", attributes) or [0, 1])[1])
    weights = {"w": random((filters, channels // groups, 3, 3)), "bias": random((filters,))}
    check(graph, *({"x": random((n, channels, h, 13))} for n, h in ((1, 5), (3, 18))), **weights)
    tiled = terrace.lower(parse(graph, **weights), until="tile", target="cuda")
    assert ("terrace.blocks" in tiled) == is_tiled


def test_tf32_rounds_only_when_asked_and_to_nearest():
    model = parse("(float[8,8] x, float[8,8] w) => (float[8,8] y) { y = MatMul(x, w) }")
    powers = 2 ** np.arange(-32, 32, dtype=np.float32).reshape(8, 8)
    fraction, shift = 1 + 3 * 2.0**-12, np.roll(np.eye(8, dtype=np.float32), 1, 1)
    for tf32, rounded in ((False, fraction), (True, 1 + 2.0**-10)):
        compiled = terrace.compile(model, options=terrace.Options(tf32=tf32), **EMULATED)
        np.testing.assert_array_equal(compiled(powers * fraction, shift), powers @ shift * rounded)


def test_arithmetic_rounds_as_on_the_cpu(tmp_path):
    graph = """(float[9] x) => (float[9] y) {
        p = Mul(x, x) s = Add(p, x) r = Sqrt(s) y = Div(r, x) }"""
    ptx = ptx_of(terrace.compile(parse(graph), target="cuda"), tmp_path)
    assert set(re.findall(r"\b(?:mul|add|sqrt|div|fma)\S*\.f32", ptx)) == {
        f"{name}.rn.f32" for name in ("mul", "add", "sqrt", "div")
    }


def test_the_reductions_of_a_chain_take_turns_with_shared_memory():
    rounds = " ".join(f"p{i} = Mul(e, s{i}) s{i + 1} = ReduceMean(p{i}, first)" for i in range(6))
    graph = f"""(double[1100,4] x) => (double[1,4] s6) {{
        t = Sin(x) e = Exp(t) s0 = ReduceMean(e, first) {rounds} }}"""
    check(graph, {"x": random((1100, 4), "float64")}, first=[0])
