"""Model-local functions, and the ops that ONNX defines by a function."""

import numpy as np
import onnx
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse
from terrace.frontends.onnx import rules  # noqa: F401  # This registers them.
from terrace.frontends.onnx.registry import RULES


def with_functions(graph, *functions, opset=21):
    model = parse(graph)
    for text in functions:
        header = f'<domain: "local", opset_import: ["": {opset}]>'
        model.functions.append(onnx.parser.parse_function(header + text))
    return model


def test_attributes_are_passed_on_defaulted_or_left_out():
    model = with_functions(
        """(float[n] x) => (a, b, c) {
          a = local.Outer<slope = 0.5>(x)
          b = local.Outer(x)
          c = local.Bare(x) }""",
        "Outer <slope> (x) => (y) { y = local.Inner<alpha: float = @slope>(x) }",
        "Inner <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
        "Bare <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
    )
    x = random((7,))
    for actual, slope in zip(terrace.compile(model)(x), (0.5, 0.25, 0.01), strict=True):
        assert_matches(actual, np.maximum(x, x * np.float32(slope)))


def test_overloads_are_told_apart():
    model = with_functions(
        "(float[3] x) => (a, b) { a = local.F(x)  b = local.F(x) }",
        "F (x) => (y) { y = Neg(x) }",
        "F (x) => (y) { y = Abs(x) }",
    )
    model.functions[1].overload = model.graph.node[1].overload = "absolute"
    x = random((3,))
    assert_matches(terrace.compile(model)(x), (-x, abs(x)))


def test_a_function_has_its_own_opset():
    model = with_functions(
        "(float[2, 3, 4] x) => (y) { y = local.F(x) }", "F (x) => (y) { y = Softmax(x) }", opset=11
    )
    x = random((2, 3, 4))
    assert_matches(terrace.compile(model)(x), np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))


def test_inputs_and_outputs_may_be_omitted_and_names_are_private():
    model = with_functions(
        """(float[7] x, float y) => (a, b) {
          "", a = local.F(x, "", y)
          "", b = local.F(x, y) }""",
        "F (y, low, high) => (a, x) { a = com.example.Odd(y)  x = Clip(y, low, high) }",
    )
    x = random((7,))
    assert_matches(terrace.compile(model)(x, 0.0), (np.minimum(x, 0), np.maximum(x, 0)))


def test_subgraphs_see_the_attributes_and_names_of_where_they_were_written():
    model = with_functions(
        """(bool c, float[3] x) => (y) {
          minus = Neg(x)
          y = local.F<k = 3.0, other = g () => (r) { r = Identity(x) }>(c, minus) }""",
        """F <k, other> (c, x) => (y) {
          y = If(c) <else_branch: graph = @other, then_branch = t () => (r) {
            k = Constant<value_float: float = @k>()
            r = Mul(x, k) }> }""",
    )
    compiled, x = terrace.compile(model), random((3,))
    assert_matches(compiled(True, x), -3 * x)
    assert_matches(compiled(False, x), x)


def test_locations_name_the_calling_node():
    model = with_functions(
        "(float[3] x) => (y) { [block] y = local.F(x) }", "F (x) => (y) { [flip] y = Neg(x) }"
    )
    assert 'loc("block/flip")' in terrace.lower(model, until="import")


@pytest.mark.parametrize(
    ("call", "function", "message"),
    [
        ("local.F(x)", "F (x) => (y) { y = local.G(x) }", "calls itself: F -> G -> F"),
        ("local.F(x, x)", "F (x) => (y) { y = Neg(x) }", "takes 1 inputs"),
        ("local.F<k = 1>(x)", "F (x) => (y) { y = Neg(x) }", "no attribute 'k'"),
        ("local.F(x)", "F (a) => (y) { y = Neg(x) }", "gives the tensor 'x'"),
        ("local.F(x)", "F (x, z) => (y) { [sum] y = Add(x, z) }", "Add at 'call/sum'"),
    ],
)
def test_a_bad_call_is_reported_at_its_node(call, function, message):
    graph = f"(float[3] x) => (y) {{ [call] y = {call} }}"
    with pytest.raises(terrace.InvalidModelError, match=message) as caught:
        terrace.compile(with_functions(graph, function, "G (x) => (y) { y = local.F(x) }"))
    assert "'call" in str(caught.value)


def test_endless_nesting_is_refused():
    functions = [f"F{i} (x) => (y) {{ y = local.F{i + 1}(x) }}" for i in range(400)]
    with pytest.raises(terrace.UnsupportedError, match="nested more than"):
        terrace.compile(with_functions("(float[3] x) => (y) { y = local.F0(x) }", *functions))


@pytest.fixture
def without_rules(monkeypatch):
    """Expansion is what is under test, whichever of these ops come to have a rule."""
    for op_type in ("Softsign", "Selu", "LayerNormalization", "Gelu"):
        monkeypatch.delitem(RULES, op_type, raising=False)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Softsign(x)"),
        (18, "y = Selu<gamma = 2.0>(x)"),
        (20, 'y = Gelu<approximate = "tanh">(x)'),
        (17, "y = LayerNormalization(x, w)"),
        (21, 'unused, "", y = LayerNormalization<epsilon = 0.5>(x, w, w)'),
    ],
)
def test_standard_functions_are_expanded_for_symbolic_shapes(without_rules, opset, nodes):
    model = parse(f"(float[n, 7] x) => (y) {{ {nodes} }}", opset, w=random((7,)))
    compiled = assert_matches_reference(model, {"x": random((1, 7))}, {"x": random((5, 7))})
    assert compiled.outputs[0].shape[0] == "n"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("LayerNormalization(x)", terrace.InvalidModelError, "'Scale' is required"),
        ("LayerNormalization<odd = 1>(x, x)", terrace.UnsupportedError, "attribute 'odd'"),
        ("LayerNormalization(x, w)", terrace.InvalidModelError, r"LayerNormalization \(through"),
        ("Gelu<approximate = 1>(x)", terrace.InvalidModelError, "must be of type STRING"),
        ("Softsign(x, x)", terrace.InvalidModelError, "at most 1 inputs"),
    ],
)
def test_a_bad_standard_function_is_reported_at_its_node(without_rules, call, error, message):
    with pytest.raises(error, match=message) as caught:
        terrace.compile(parse(f"(float[2, 3] x) => (y) {{ [mine] y = {call} }}", w=random((5,))))
    assert "'mine'" in str(caught.value)
