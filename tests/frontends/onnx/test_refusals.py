"""What is not supported is refused at compile time, all at once and by name."""

import numpy as np
import onnx
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.frontends.onnx.registry import NEWEST_OPSET


def refusal(model):
    with pytest.raises(terrace.UnsupportedError) as caught:
        terrace.compile(model)
    return str(caught.value)


def test_one_error_lists_every_unsupported_node():
    model = parse(
        """(float[2] x, bool c, string[1] words, uint8[9] file) => (y, z, text, image) {
          [first] a = com.microsoft.Tokenizer(x)
          b = Neg(a)
          [second] d = NoSuchOp(b)
          [third] e = Abs<odd = 1>(d)
          [call] y = local.F(e)
          z = If(c) <
            then_branch = t () => (r) { [in_then] r = com.microsoft.Tokenizer(x) },
            else_branch = e () => (r) {
              r = Loop("", c, x) <body = b (i, go, v) => (go, w) { [in_loop] w = Other(v) }> }>
          [lower] text = StringNormalizer(words)
          [decode] image = ImageDecoder(file) }"""
    )
    function = '<domain: "local"> F (x) => (y) { [inner] y = ai.onnx.ml.Binarizer(x) }'
    model.functions.append(onnx.parser.parse_function(function))
    assert refusal(model).splitlines()[1:] == [
        "  an input: tensors of strings are not supported",
        "    at 'words'",
        "  com.microsoft.Tokenizer: this op is not implemented",
        "    at 'first'",
        "    at 'in_then'",
        "  NoSuchOp: opset 21 has no such op",
        "    at 'second'",
        "  Abs: the attribute 'odd' is not supported",
        "    at 'third'",
        "  ai.onnx.ml.Binarizer: ops of the domain 'ai.onnx.ml' are not supported",
        "    at 'call/inner'",
        "  Other: opset 21 has no such op",
        "    at 'in_loop'",
        "  StringNormalizer: ops on text are not supported",
        "    at 'lower'",
        "  ImageDecoder: a model cannot decode images; decode them first, and pass the pixels",
        "    at 'decode'",
    ]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(seq(seq(float[2])) s) => (y) { y = SequenceLength(s) }", "of either\n    at 's'"),
        ("(map(int64, float) m) => (y) { y = Identity(m) }", "of either\n    at 'm'"),
        ("(complex64[2] x) => (y) { y = Identity(x) }", "complex64 are not supported"),
        ("() => (y) { y = Identity(w) }", "complex128 are not supported\n    at 'w'"),
    ],
)
def test_types_that_are_not_ours(graph, expected):
    assert expected in refusal(parse(graph, w=np.complex128(1)))


def test_opsets_that_we_do_not_know():
    graph = "(float[2] x) => (y) { y = Add(x, x) }"
    assert "the model has opset 999" in refusal(parse(graph, 999))
    assert "Add: opset 6 is too old" in refusal(parse(graph, 6))
    model = parse(graph)
    model.ClearField("opset_import")
    with pytest.raises(terrace.InvalidModelError, match="which opset"):
        terrace.compile(model)


def test_the_newest_opset_is_that_of_the_rules_or_of_onnx_if_that_is_older(monkeypatch):
    graph = "(float[2] x) => (y) { y = Add(x, x) }"
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 999)
    assert f"Terrace reads 7 to {NEWEST_OPSET}" in refusal(parse(graph, NEWEST_OPSET + 1))
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 20)
    assert "onnx knows only up to 20, so upgrade it" in refusal(parse(graph, 21))


def test_an_old_opset_is_read_where_the_op_has_not_changed():
    compiled = terrace.compile(parse("(bool[2] x) => (y) { y = Not(x) }", 1))
    assert_matches(compiled([True, False]), [False, True])


@pytest.mark.parametrize(
    ("nodes", "advice"),
    [
        ("y = Unsqueeze(x, a)", "axes must be known at compile time; pass 'a' in `constants`"),
        ("s = Add(a, b)  y = Unsqueeze(x, s)", "pass 'a', 'b' in `constants`"),
        ("s = Shape(x)  t = Mul(s, b)  y = Unsqueeze(x, t)", "pass 'b' in `constants`"),
        ("s = Slice(ones, a, b)  y = Expand(x, s)", "pass 'a', 'b' in `constants`"),
        ("y = Expand(x, list)", "give a size for 'k' in `shapes`"),
        (
            """y = If(c) <then_branch = t () => (r) { r = Unsqueeze(x, b) },
                          else_branch = e () => (r) { r = Identity(x) }>""",
            "pass 'b' in `constants`",
        ),
        (
            """s = If(c) <then_branch = t () => (r) { r = Identity(a) },
                          else_branch = e () => (r) { r = Neg(a) }>
               y = Unsqueeze(x, s)""",
            "pass 'a', 'c' in `constants`",
        ),
        (
            """y = Loop("", c) <body = b (i, go) => (go, r) { r = CumSum(x, i) }>""",
            "may change from one trip of a loop to the next",
        ),
    ],
)
def test_an_operand_that_decides_a_rank_names_its_origin(nodes, advice):
    graph = f"(float[2] x, int64[1] a, int64[1] b, int64[k] list, bool c) => (y) {{ {nodes} }}"
    assert advice in refusal(parse(graph, ones=[1, 1, 1]))


def test_following_the_advice_lifts_the_refusal():
    model = parse("(float[2] x, int64[1] a) => (y) { s = Neg(a)  y = Unsqueeze(x, s) }")
    x = random((2,))
    assert "pass 'a' in" in refusal(model)
    assert_matches(terrace.compile(model, constants={"a": [1]})(x), x[:, None])
