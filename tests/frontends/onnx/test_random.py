"""Draws are the same on every run, so none of these tests can fail by chance."""

import math

import numpy as np
import pytest

import terrace
from support.onnx_models import parse

COUNT = 100_000


def compile_graph(graph, **options):
    return terrace.compile(parse(graph, 22), cache=False, **options)


def assert_distributed(samples, cdf):
    """Kolmogorov and Smirnov's test at the 0.1% level, and no correlation between neighbours."""
    samples = samples.ravel().astype("float64")
    ranks = np.arange(samples.size) / samples.size
    assert np.abs(cdf(np.sort(samples)) - ranks).max() < 1.95 / math.sqrt(samples.size)
    assert_unrelated(samples[1:], samples[:-1])


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


def test_uniform_and_normal_distributions():
    model = compile_graph(
        f"""(int8[n, 10] x) => (u, v, half, a, b) {{
            u = RandomUniform<shape = [{COUNT}], low = -2.0, high = 3.0>()
            v = RandomUniformLike<dtype = 11, seed = 1.0>(x)
            half = RandomUniformLike<dtype = 10>(x)
            a = RandomNormal<shape = [{COUNT}], mean = 5.0, scale = 2.0>()
            b = RandomNormalLike<seed = 1.0>(v)
        }}"""
    )
    u, v, half, a, b = model(np.zeros((COUNT // 10, 10), "int8"))
    assert [x.dtype.name for x in (u, v, half, a, b)] == [f"float{n}" for n in (32, 64, 16, 32, 64)]
    normal = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    assert_distributed(u, lambda x: (x + 2) / 5)
    assert_distributed(v, lambda x: x)
    assert_distributed(a, lambda x: normal((x - 5) / 2))
    assert_distributed(b, normal)
    assert_unrelated(v, b * b)
    assert (half.min() >= 0, half.max()) == (True, 1 - 2**-11)
    assert model(np.zeros((0, 10), "int8"))[4].shape == (0, 10)


def test_seeds_repeat_and_nodes_without_one_differ():
    graph = """(float[n] x) => (a, b, seeded, again, other) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        seeded = RandomUniformLike<seed = 0.0>(x)
        again = RandomUniform<seed = 0.0, shape = [7]>()
        other = RandomUniformLike<seed = 0.5>(x)
    }"""
    x = np.zeros(COUNT, "float32")
    a, b, seeded, again, other = compile_graph(graph, threads=1)(x)
    assert_unrelated(a, b)
    assert_unrelated(seeded, other)
    np.testing.assert_array_equal(again, seeded[:7])
    np.testing.assert_array_equal(compile_graph(graph, threads=2, outputs=["seeded"])(x), seeded)


def test_each_trip_of_nested_loops_draws_new_values():
    model = compile_graph(
        """(int64 n, float[3, 1] rows) => (y) {
            y = Scan<num_scan_inputs = 1, body = outer (float[1] row) => (stack) {
                stack = Loop<body = inner (int64 i, bool go) => (bool on, draw) {
                    on = Identity(go)
                    draw = RandomUniform<shape = [5], seed = 1.0, dtype = 11>()
                }>(n, "")
            }>(rows)
        }""",
        constants={"n": np.int64(4)},
    )
    y = model(np.zeros((3, 1), "float32"))
    assert y.shape == (3, 4, 5)
    assert np.unique(y).size == y.size


def test_bernoulli_and_multinomial_frequencies():
    model = compile_graph(
        f"""(float[n, 4] p, float[b, c] logits) => (hits, draws) {{
            hits = Bernoulli<dtype = 9>(p)
            draws = Multinomial<sample_size = {COUNT}>(logits)
        }}"""
    )
    chances = np.float32([[0, 0.1, 0.9, 0], [0.25, 0, 0.5, 0.25]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 1000
    p = np.tile(np.float32([0, 0.2, 0.7, 1]), (COUNT, 1))
    hits, draws = model(p, logits)
    assert (hits.dtype, draws.dtype, draws.shape) == (bool, np.int32, (2, COUNT))
    found = np.stack([hits.mean(0), *(np.bincount(row, minlength=4) / COUNT for row in draws)])
    wanted = np.stack([p[0], *chances])
    assert (np.abs(found - wanted) <= 4 * np.sqrt(wanted * (1 - wanted) / COUNT)).all()
    with pytest.raises(terrace.InputError, match="no classes"):
        model(p, logits[:, :0])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("RandomUniform<shape = [2], low = 1.0, high = 0.0>()", "no range"),
        ("RandomNormal<shape = [-1]>()", "negative size"),
        ("RandomNormalLike(x)", "floats"),
        ("Multinomial<dtype = 1>(x)", "int32 or int64"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        compile_graph(f"(int32[2, 3] x) => (y) {{ y = {node} }}")
