"""A small file cannot ask the compiler for any amount of time or memory."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.frontends.onnx import budget

HUGE = 2**62


def refusal(model):
    with pytest.raises(terrace.UnsupportedError) as caught:
        terrace.lower(model, until="simplify")
    return str(caught.value)


def chain(step, count, first="v0 = Identity(x)"):
    """`step` makes `{b}` from `{a}`."""
    steps = (step.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count))
    return f"{first} {' '.join(steps)} y = Identity(v{count})"


def nested(template, depth, innermost):
    for _ in range(depth):
        innermost = template.replace("INNER", innermost)
    return innermost


BRANCH = "y = If(c) <then_branch = t () => (y) {INNER}, else_branch = e () => (y) {y = Neg(x)}>"
LOOP = """y = Loop(k, "", x) <body = b (i, go, v) => (go, w) {
  INNER  w = Concat<axis = 0>(v, y) }>"""


@pytest.mark.parametrize(
    ("nodes", "k", "limit"),
    [
        ("y = ConstantOfShape(k)", [2**32, 2**32], 2**40),
        ("y = ConstantOfShape(k)", [0, HUGE], 2**40),
        ("y = Expand(x, k)", [HUGE, 1, 1, 1], 2**40),
        ("y = Tile(x, k)", [1, HUGE, 1], 2**40),
        ("y = Pad(x, k)", [0, 0, HUGE, 0, 0, HUGE], 2**40),
        ("y = Range(zero, k, one)", HUGE, 2**40),
        (chain("{b} = Concat<axis = 0>({a}, {a})", 70), 0, 2**40),
        ("y = Unsqueeze(x, k)", range(30), 32),
        ("y = Unsqueeze(x, k)", range(14), 16),
        ("s = ConstantOfShape<value = int64[1] {1}>(k)  y = Reshape(x, s)", [2**39], 64),
        (f"y = Split<num_outputs = {HUGE}>(x)", 0, 4096),
        (f"y = MaxPool<kernel_shape = [1], strides = [{HUGE}]>(x)", 0, 2**31),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_sizes(nodes, k, limit):
    model = parse(f"(float[1, 2, n] x) => (y) {{ {nodes} }}", k=k, zero=0, one=1)
    assert f"beyond the limit of {limit:,}" in refusal(model)


@pytest.mark.slow
def test_a_symbolic_size_whose_text_keeps_doubling():
    step = "p{a} = Div({a}, three)  q{a} = Div({a}, five)  {b} = Add(p{a}, q{a})"
    model = parse(f"(float[n] x) => (y) {{ {chain(step, 60, 'v0 = Shape(x)')} }}", three=3, five=5)
    assert "beyond the limit of 16,384" in refusal(model)


@pytest.mark.parametrize("shape", [f"{HUGE}, 4", ", ".join("1" * 17)])
def test_a_declared_shape(shape):
    assert "input 'x'" in refusal(parse(f"(float[{shape}] x) => (y) {{ y = Size(x) }}"))


def test_a_tensor_inside_a_model_may_have_more_axes_than_a_port():
    nodes = "u = Unsqueeze(x, axes)  v = Neg(u)  y = Squeeze(v, axes)"
    model, x = parse(f"(float[3] x) => (y) {{ {nodes} }}", axes=range(31)), random((3,))
    assert_matches(terrace.compile(model)(x), -x)


def test_a_sparse_tensor():
    model = parse("() => (y) { y = ReduceSum(w) }")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), np.array([0])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2**15, 2**15])
    model.graph.sparse_initializer.append(sparse)
    assert "beyond the limit of 268,435,456" in refusal(model)


def test_a_constant_that_keeps_growing_is_left_to_run_time(tmp_path):
    nodes = chain("{b} = Concat<axis = 0>({a}, {a})", 38, "v0 = Neg(w)")
    model, weights = parse(f"() => (y) {{ {nodes} }}", w=np.int8([1])), tmp_path / "weights"
    assert "terrace.concat" in terrace.lower(model, until="simplify", weights=weights)
    assert weights.stat().st_size < 2**25


def test_a_long_split_into_a_sequence_is_packed():
    nodes = "s = SplitToSequence(x, parts)  y = SequenceAt(s, last)"
    model = parse(f"(float[5000] x) => (y) {{ {nodes} }}", parts=[1] * 5000, last=-1)
    x = random((5000,))
    assert_matches(terrace.compile(model)(x), x[-1:])


def test_functions_that_double_at_each_level():
    model = parse("(float[2] x) => (y) { y = local.F40(x) }")
    bodies = ["y = Neg(x)", *(f"a = local.F{i}(x)  y = local.F{i}(a)" for i in range(40))]
    for i, body in enumerate(bodies):
        text = f'<domain: "local"> F{i} (x) => (y) {{ {body} }}'
        model.functions.append(onnx.parser.parse_function(text))
    assert "limit of 200,000 nodes" in refusal(model)


def test_nested_branches():
    def model(depth, innermost="y = Abs(x)"):
        return parse(f"(float[2] x, bool c) => (y) {{ {nested(BRANCH, depth, innermost)} }}")

    x = random((2,))
    assert_matches(terrace.compile(model(30))(x, True), abs(x))
    assert "subgraphs are nested deeper than the limit of 30" in refusal(model(31))
    assert "no such op" in refusal(model(30, "y = Odd(x)"))


@pytest.mark.slow
def test_nested_loops(monkeypatch):
    def model(depth):
        return parse(f"(float[1] x) => (y) {{ {nested(LOOP, depth, 'y = Neg(x)')} }}", k=100)

    assert "loops are nested deeper than the limit of 6" in refusal(model(7))
    monkeypatch.setattr(budget, "ADDED_NODES", 5000)
    assert "scf.while" in terrace.lower(model(3), until="import")
    monkeypatch.setattr(budget, "ADDED_NODES", 100)
    assert "limit of 100 nodes" in refusal(model(3))


def test_a_reduction_of_too_many_elements_fails_before_it_starts():
    nodes = """e = Expand(x, s)  all = ReduceSum<keepdims = 0>(e)  some = ReduceMax(e, last)
               r = Range(zero, n, one)  series = ReduceSum<keepdims = 0>(r)"""
    graph = f"(float[1] x, int64[2] s, int64 n) => (all, some, series) {{ {nodes} }}"
    model, x = terrace.compile(parse(graph, last=[1], zero=0, one=1)), np.float32([2])
    for shape, count, message in [
        ([2**32, 2**32], 1, "a size overflows"),
        ([2**20, 2**30], 1, f"{2**50} elements is beyond the limit"),
        ([1, 1], 2**60, f"{2**60} elements is beyond the limit"),
    ]:
        with pytest.raises(terrace.InputError, match=message):
            model(x, shape, count)
    assert [result.sum() for result in model(x, [3, 5], 4)] == [30, 6, 6]


def test_a_search_of_too_many_elements_fails_before_it_starts():
    graph = "(float[1] x, int64[2] s) => (y) { e = Expand(x, s)  y = NonZero(e) }"
    with pytest.raises(terrace.InputError, match=r"beyond the limit|overflows"):
        terrace.compile(parse(graph))(np.float32([2]), [2**30, 2**30])
