"""ONNX's reference evaluator ignores most options of these ops, so ONNX Runtime is the judge."""

import numpy as np
import onnxruntime
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, HIDDEN = 3, 7


def layer(op, attributes, optional="B lens h c P", *, opset=14, dtype="float32", batch_first=False):
    """A model of one node with the `optional` operands, and a function that makes its feeds."""
    count, width = 1 + ("bidirectional" in attributes), GATES[op] * HIDDEN
    slots = ["B", "lens", "h", "c", "P"][: 5 if op == "LSTM" else 3]
    given = [name for name in slots if name in optional.split()]
    shapes = {"W": (width, FEATURES), "R": (width, HIDDEN), "B": (2 * width,), "P": (3 * HIDDEN,)}
    weights = {
        name: (random((count, *shape)) * 0.4).astype(dtype)
        for name, shape in shapes.items()
        if name in ("W", "R", *given)
    }

    def input_shapes(steps, batch):
        order = -1 if batch_first else 1
        state = (*(count, batch)[::order], HIDDEN)
        found = {
            "x": (*(steps, batch)[::order], FEATURES),
            "lens": (batch,),
            "h": state,
            "c": state,
        }
        return {name: shape for name, shape in found.items() if name in ("x", *given)}

    def feed(steps, *lengths):
        return {
            name: np.int32(lengths) if name == "lens" else random(shape, dtype, ord(name))
            for name, shape in input_shapes(steps, len(lengths)).items()
        }

    element = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    inputs = ", ".join(
        f"{'int32' if name == 'lens' else element}[{', '.join(map(str, shape))}] {name}"
        for name, shape in input_shapes("steps", "batch").items()
    )
    outputs = "y, last_h, last_c" if op == "LSTM" else "y, last_h"
    operands = ", ".join(name if name in given else '""' for name in slots)
    node = f"{outputs} = {op}<{attributes}>(x, W, R, {operands})"
    return parse(f"({inputs}) => ({outputs}) {{ {node} }}", opset, **weights), feed


BOTH = 'direction = "bidirectional"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "attributes", "optional"),
    [
        ("RNN", f'{BOTH}, activations = ["Relu", "Tanh"], clip = 0.8', "B lens h"),
        ("GRU", f"{BOTH}, linear_before_reset = 1, clip = 0.8", "B lens h"),
        ("GRU", 'direction = "reverse", activations = ["Softsign", "Softplus"]', "B"),
        ("LSTM", f"{BOTH}, clip = 0.5", "B lens h c P"),
        ("LSTM", "input_forget = 1", "c P"),
        (
            "LSTM",
            f"""{BOTH}, activation_alpha = [0.3, 0.1, 0.9, 0.4, 0.2],
            activation_beta = [0.4, 1.2, 0.1],
            activations = ["HardSigmoid", "LeakyRelu", "ScaledTanh", "Sigmoid", "Affine", "Elu"]""",
            "B h",
        ),
        (
            "GRU",
            'activations = ["HardSigmoid", "ThresholdedRelu"], activation_alpha = [0.3, 0.2]',
            "lens",
        ),
    ],
)
def test_options_with_symbolic_batch_and_length(op, attributes, optional):
    model, feed = layer(op, f"hidden_size = {HIDDEN}, {attributes}", optional, opset=7)
    compiled = terrace.compile(model, cache=False)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for data in (feed(1, 1), feed(5, 5, 2, 0, 1), feed(4, *[3, 2] * 8, 1)):
        for actual, expected in zip(compiled(**data), session.run(None, data), strict=True):
            assert_matches(actual, expected)


@pytest.mark.parametrize(("op", "dtype"), [("LSTM", "float64"), ("GRU", "float32")])
def test_batch_first_layout(op, dtype):
    model, feed = layer(op, f"{BOTH}, layout = 1", "B h c", dtype=dtype, batch_first=True)
    assert_matches_reference(model, feed(5, 5, 5, 5), feed(1, 1))


def test_half_precision_is_rounded_once():
    model, feed = layer("RNN", 'activations = ["Tanh", "Tanh"]', "", dtype="float16")
    x = feed(33, 33, 33)["x"]
    w, r = (random((1, HIDDEN, n)) * 0.4 for n in (FEATURES, HIDDEN))
    w, r = (m[0].astype("float16").astype("float64") for m in (w, r))
    h = np.zeros((2, HIDDEN))
    for row in x:
        h = np.tanh(row @ w.T + h @ r.T)
    assert_matches(terrace.compile(model, cache=False)(x)[1][0], h.astype("float16"), 0)


def test_empty_sequences_and_bad_lengths():
    model, feed = layer("GRU", 'direction = "reverse"', "lens h")
    compiled = terrace.compile(model, cache=False)
    y, last = compiled(**feed(0, 0, 0))
    assert y.shape == (0, 1, 2, HIDDEN)
    assert_matches(last, np.zeros((1, 2, HIDDEN), "float32"))
    assert compiled(**feed(3))[0].shape == (3, 1, 0, HIDDEN)
    for length in (-1, 4):
        with pytest.raises(terrace.InputError):
            compiled(**feed(3, length))
    fixed = terrace.compile(model, cache=False, shapes={"x": (0, 2, FEATURES)})
    assert_matches(fixed(**feed(0, 0, 0))[1], last)


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ('activations = ["Sigmoid", "Gelu"]', terrace.UnsupportedError, "Gelu"),
        ('activations = ["Sigmoid"]', terrace.InvalidModelError, "2 activations"),
        ('activations = ["Tanh", "ScaledTanh"]', terrace.InvalidModelError, "activation_alpha"),
        ('direction = "up"', terrace.InvalidModelError, "direction"),
        ("hidden_size = 5", terrace.InvalidModelError, "R has shape"),
        ("layout = 2", terrace.InvalidModelError, "layout"),
        ("clip = -1.0", terrace.InvalidModelError, "clip"),
    ],
)
def test_refusals(attributes, error, message):
    with pytest.raises(error, match=message):
        terrace.compile(layer("GRU", attributes)[0])
