"""Sequences and optionals as a model's own inputs and outputs."""

import numpy as np
import pytest
import torch

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace import onnx_backend

X = random((2, 3))
ITEMS = [random((n, 3), seed=n) for n in (4, 0, 1)]
SEQUENCES = parse(
    """(seq(float[n, 3]) s, float[m, 3] x) => (longer, joined, pair, none) {
      longer = SequenceInsert(s, x)
      joined = ConcatFromSequence<axis = 0>(longer)
      total = ReduceSum<keepdims = 0>(x)
      pair = SequenceConstruct(x, total)
      none = SequenceEmpty()
    }"""
)
OPTIONALS = parse(
    """(float[n, 3] x, optional(float[n, 3]) o, optional(seq(float[?, 3])) s) => (y, p, t, never) {
      has = OptionalHasElement(o)
      y = If(has) <then_branch = t () => (r) { v = OptionalGetElement(o)  r = Add(x, v) },
                   else_branch = e () => (r) { r = Neg(x) }>
      p = Identity(o)
      t = Identity(s)
      never = Optional<type = float[1]>()
    }"""
)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is not None:
        assert_matches(actual, expected)


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    terrace.compile(SEQUENCES).save(folder := tmp_path_factory.mktemp("saved") / "model")
    return terrace.load(folder)


def test_a_sequence_is_a_list_of_any_length(sequences):
    for items in (ITEMS, ITEMS[:1], []):
        expected = [*items, X], np.concatenate([*items, X]), [X, np.array(X.sum())], []
        assert_same(sequences(items, X), expected)
    longer = sequences(list(map(torch.from_numpy, ITEMS)), X)[0]
    assert_same(longer, list(map(torch.from_numpy, [*ITEMS, X])))


def test_the_library_sees_values_and_shapes(sequences):
    assert [spec.name for spec in sequences.inputs] == ["s.values", "s.shapes", "x"]
    results = sequences.run({"s.values": X.ravel(), "s.shapes": [[1, 3], [1, 3]], "x": X})
    assert list(results)[:5] == ["longer.values", "longer.shapes", "joined", "pair.0", "pair.1"]
    assert results["longer.shapes"].tolist() == [[1, 3], [1, 3], [2, 3]]
    for shapes in ([[1, 3]], [[3, 3], [-1, 3]], [[2**62, 3]] * 4 + [[2, 3]]):
        with pytest.raises(terrace.InputError, match="the sequence 's'"):
            sequences.run({"s.values": X.ravel(), "s.shapes": shapes, "x": X})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (X, "must be a list of arrays, not a ndarray"),
        (None, "must be a list of arrays"),
        ([X, X[0]], r"'s.1' has shape \(3,\), but needs rank 2"),
        ([X.astype("float64")], "'s.0' has dtype float64"),
        ([X.T], r"each tensor of the sequence 's' must be a float32\[n, 3\]"),
    ],
)
def test_a_sequence_of_the_wrong_kind(sequences, given, message):
    with pytest.raises(terrace.InputError, match=message):
        sequences(given, X)


def test_an_optional_is_its_content_or_none():
    model = terrace.compile(OPTIONALS)
    assert [spec.name for spec in model.inputs][:4] == ["x", "o.present", "o.value", "s.present"]
    assert_same(model(X, 2 * X, ITEMS), (3 * X, 2 * X, ITEMS, None))
    assert_same(model(X, None, []), (-X, None, [], None))
    assert_same(model(X), (-X, None, None, None))


def test_constants_may_be_sequences_and_optionals():
    model = terrace.compile(OPTIONALS, constants={"o": None, "s": ITEMS})
    assert_same(model(X), (-X, None, ITEMS, None))


def test_the_backend_takes_the_rank_of_a_sequence_from_its_tensors():
    model = parse("(seq(float[]) s) => (t) { t = SequenceErase(s) }")
    with pytest.raises(terrace.InputError, match="rank of the tensors of input 's'"):
        terrace.compile(model)
    assert_same(onnx_backend.run_model(model, [ITEMS])[0], ITEMS[:-1])
