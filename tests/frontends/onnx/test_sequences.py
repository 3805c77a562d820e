"""Sequences and optionals inside a graph, whose sizes may be known only at run time."""

import io

import numpy as np
import onnx
import pytest
import torch

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse


def test_a_sequence_of_known_length_keeps_its_shapes_known():
    model = parse(
        """(float[n, 2] a, float[3, 2] b, float c) => (count, scalar, joined, stacked) {
          s0 = SequenceEmpty()
          s1 = SequenceInsert(s0, a)
          s2 = SequenceInsert(s1, c, zero)
          s3 = SequenceInsert(s2, b, back)
          s4 = Identity(s3)
          count = SequenceLength(s4)
          scalar = SequenceAt(s4, zero)
          s5 = SequenceErase(s4, zero)
          joined = ConcatFromSequence<axis = 0>(s5)
          twice = SequenceConstruct(a, a, b)
          s6 = SequenceErase(twice)
          stacked = ConcatFromSequence<axis = -1, new_axis = 1>(s6) }""",
        zero=0,
        back=-1,
    )
    compiled, a, b = terrace.compile(model), random((7, 2)), random((3, 2))
    assert [spec.shape for spec in compiled.outputs] == [(), (), ("n + 3", 2), ("n", 2, 2)]
    expected = np.int64(3), np.float32(5), np.concatenate([b, a]), np.stack([a, a], -1)
    for actual, wanted in zip(compiled(a, b, 5.0), expected, strict=True):
        assert_matches(actual, wanted)


def test_positions_may_be_inputs_and_are_checked():
    model = parse(
        """(int64 put, int64 drop, int32 get, float[2, 1] a, float[2, n] b) => (item, joined) {
          s0 = SequenceConstruct(a, b, w)
          new = Neg(b)
          s1 = SequenceInsert(s0, new, put)
          s2 = SequenceErase(s1, drop)
          item = SequenceAt(s2, get)
          joined = ConcatFromSequence<axis = 1>(s2) }""",
        w=(w := random((2, 3))),
    )
    compiled, a = terrace.compile(model), random((2, 1))
    for put, drop, get, n in [(0, 3, 0, 7), (3, 0, -1, 2), (-1, -4, 1, 0), (-3, 2, -3, 17)]:
        b = random((2, n))
        items = [a, b, w]
        items.insert(put, -b)
        del items[drop]
        item, joined = compiled(put, drop, get, a, b)
        assert_matches(item, items[get])
        assert_matches(joined, np.concatenate(items, 1))
    for positions in [(4, 0, 0), (-4, 0, 0), (0, 4, 0), (0, -5, 0), (0, 0, 3), (-(2**63), 0, 0)]:
        with pytest.raises(terrace.InputError, match="out of range for a sequence"):
            compiled(*positions, a, a)


def _split_model(declarations, operands, attributes="", **initializers):
    return parse(
        f"""({declarations}) => (count, last, joined) {{
          parts = SplitToSequence<axis = 1{attributes}>({operands})
          count = SequenceLength(parts)
          last = SequenceAt(parts, back)
          joined = ConcatFromSequence<axis = 1>(parts) }}""",
        back=-1,
        **initializers,
    )


@pytest.mark.parametrize(
    ("declarations", "attributes", "splits"),
    [
        ("float[2, 7, 3] x", "", [None]),
        ("float[2, 7, 3] x", ", keepdims = 0", [None]),
        ("float[b, n, 3] x", "", [None]),
        ("float[b, n, 3] x", ", keepdims = 0", [None]),
        ("float[b, n, 3] x, int64 split", ", keepdims = 0", [1, 3, 7, 9]),
        ("float[2, 7, 3] x, int64[3] split", "", [[2, 0, 5], [1, 5, 1]]),
        ("float[2, 7, 3] x, int64[k] split", "", [[7], [0, 2, 0, 5], [3, 4, 0]]),
    ],
)
def test_split_to_sequence(declarations, attributes, splits):
    model = _split_model(declarations, "x" if splits == [None] else "x, split", attributes)
    compiled, x = terrace.compile(model), random((2, 7, 3))
    for split in splits:
        cuts = np.cumsum(split)[:-1] if isinstance(split, list) else range(0, 7, split or 1)[1:]
        parts = np.split(x, cuts, 1)
        if split is None and attributes:
            parts = [part[:, 0] for part in parts]
        count, last, joined = compiled(x) if split is None else compiled(x, split)
        assert count == len(parts)
        assert_matches(last, parts[-1])
        assert_matches(joined, np.concatenate(parts, 1))


@pytest.mark.parametrize(
    ("declaration", "splits"),
    [("int64", [0, -1]), ("int64[k]", [[3, 3], [8, -1], [2**63 - 1, 2**63 - 1, 9]])],
)
def test_a_split_that_does_not_fit_is_an_input_error(declaration, splits):
    compiled = terrace.compile(_split_model(f"float[2, 7] x, {declaration} split", "x, split"))
    for split in splits:
        with pytest.raises(terrace.InputError, match="part"):
            compiled(random((2, 7)), split)


def test_a_loop_carries_elements_of_different_sizes():
    model = parse(
        """(int64 trips, float[3, n] x) => (joined, stacked) {
          empty = SequenceEmpty()
          grown, same = Loop(trips, "", empty, empty) <body = b (i, go, s, t) => (go, s1, t1) {
            end = Unsqueeze(i, zero)
            part = Slice(x, zero, end, one)
            s1 = SequenceInsert(s, part)
            t1 = SequenceInsert(t, x) }>
          joined = ConcatFromSequence<axis = -1>(grown)
          stacked = ConcatFromSequence<axis = 1, new_axis = 1>(same) }""",
        zero=[0],
        one=[1],
    )
    compiled, x = terrace.compile(model), random((3, 5))
    assert compiled.outputs[1].shape[::2] == (3, "n")
    for trips in (1, 7):
        joined, stacked = compiled(trips, x)
        assert_matches(joined, np.concatenate([x[:, :i] for i in range(trips)], 1))
        assert_matches(stacked, np.stack([x] * trips, 1))
    with pytest.raises(terrace.InputError, match="no tensors"):
        compiled(0, x)


def test_branches_give_sequences_of_different_lengths():
    model = parse(
        """(bool c, float[2] a, float[n] b) => (count, stacked) {
          s = If(c) <then_branch = t () => (r) { r = SequenceConstruct(a) },
                     else_branch = e () => (r) { r = SequenceConstruct(b, a, b) }>
          count = SequenceLength(s)
          stacked = ConcatFromSequence<axis = 0, new_axis = 1>(s) }"""
    )
    compiled, a = terrace.compile(model), random((2,))
    for flag, b, items in [(True, random((5,)), [a]), (False, -a, [-a, a, -a])]:
        count, stacked = compiled(flag, a, b)
        assert count == len(items)
        assert_matches(stacked, np.stack(items))
    with pytest.raises(terrace.InputError, match="sizes 2 and 5"):
        compiled(False, a, random((5,)))


def test_sequence_map_is_expanded():
    model = parse(
        """(float[2] a, float[n] b, float scale) => (y) {
          s = SequenceConstruct(a, b)
          t = SequenceMap(s, scale) <
            body = f (float[?] v, float k) => (float[?] w) { w = Mul(v, k) }>
          y = ConcatFromSequence<axis = 0>(t) }"""
    )
    feed = {"a": random((2,)), "b": random((7,)), "scale": np.array(3, "float32")}
    assert_matches_reference(model, feed)


def test_an_optional_may_be_filled_on_one_path_or_on_a_later_trip():
    model = parse(
        """(bool c, int64 trips, float[n] x) => (has, sum) {
          none = Optional<type = float[n]>()
          first = If(c) <then_branch = t () => (r) { r = Optional(x) },
                         else_branch = e () => (r) { r = Identity(none) }>
          has = OptionalHasElement(first)
          last = Loop(trips, "", first) <body = b (i, go, o) => (go, next) {
            is_there = OptionalHasElement(o)
            v = If(is_there) <
              then_branch = t () => (r) { old = OptionalGetElement(o)  r = Add(old, x) },
              else_branch = e () => (r) { r = Identity(x) }>
            next = Optional(v) }>
          sum = OptionalGetElement(last) }"""
    )
    compiled, x = terrace.compile(model), random((7,))
    for flag, trips in [(True, 0), (True, 2), (False, 2)]:
        has, total = compiled(flag, trips, x)
        assert has == flag
        assert_matches(total, x * (trips + flag))
    with pytest.raises(terrace.InputError, match="optional is empty"):
        compiled(False, 0, x)


class Recurrence(torch.nn.Module):
    def forward(self, x):
        states, prefixes, state = [], [], torch.zeros_like(x[0])
        for i in range(x.size(0)):
            state = torch.tanh(state + x[i])
            states.append(state)
            prefixes.append(x[: i + 1].t())
        return torch.stack(states, 1), torch.cat(prefixes, 1)


class PositiveRows(torch.nn.Module):
    def forward(self, x):
        kept = [x[0].long()]
        for row in x.unbind(0):
            if row.sum() > 0:
                kept.append((row * 9).long())
        return torch.stack(kept), torch.cat(kept)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("module", [Recurrence(), PositiveRows()], ids=lambda m: type(m).__name__)
def test_lists_that_pytorch_exports(module):
    file = io.BytesIO()
    torch.onnx.export(
        torch.jit.script(module),
        (torch.ones(2, 3),),
        file,
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": {0: "n"}},
    )
    compiled = terrace.compile(onnx.load_from_string(file.getvalue()))
    for x in (torch.from_numpy(random((n, 3))) for n in (1, 7)):
        for actual, wanted in zip(compiled(x), module(x), strict=True):
            assert_matches(actual, wanted)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = Neg(s)", terrace.InvalidModelError, "must be a tensor"),
        ("y = SequenceLength(x)", terrace.InvalidModelError, "must be a sequence"),
        ("y = SequenceAt(s, two)", terrace.InvalidModelError, "position 2 is out of range"),
        ("t = SequenceInsert(s, i) y = SequenceLength(t)", terrace.InvalidModelError, "cannot put"),
        ("y = SequenceAt(s, i)", terrace.UnsupportedError, "ranks 1 and 0"),
    ],
)
def test_misuse_is_reported(nodes, error, message):
    graph = f"(float[2] x, float c, int64 i) => (y) {{ s = SequenceConstruct(x, c) {nodes} }}"
    with pytest.raises(error, match=message):
        terrace.compile(parse(graph, two=2))
