"""If, Loop and Scan. ONNX Runtime is the reference where ONNX's own evaluator lacks the case."""

import numpy as np
import onnxruntime
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse


def assert_matches_onnxruntime(model, *feeds):
    compiled = terrace.compile(model, cache=False)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for actual, wanted in zip(
            compiled.run(feed).values(), session.run(None, feed), strict=True
        ):
            assert_matches(actual, wanted)
    return compiled


def test_branches_may_differ_in_size_and_nest():
    model = parse(
        """(bool a, bool[1] b, float[n, 3] x) => (float[?, 3] y) {
          y = If(a) <
            then_branch = t () => (r) { r = Concat<axis = 0>(x, w) },
            else_branch = e () => (r) {
              r = If(b) <then_branch = t () => (s) { s = Neg(x) },
                         else_branch = e () => (s) { s = Identity(w) }> }>
        }""",
        w=random((33, 3)),
    )
    flags = [(True, True), (False, True), (False, False)]
    feeds = [{"a": np.array(a), "b": np.array([b]), "x": random((7, 3))} for a, b in flags]
    assert assert_matches_reference(model, *feeds).outputs[0].shape[1] == 3
    assert terrace.lower(model, until="import").count('"terrace.weight"') == 1


SQUEEZE_IF_ONE = """(float[n, 3] x) => (y) {
  size = Shape<end = 1>(x)
  is_one = Equal(size, one)
  y = If(is_one) <then_branch = t () => (r) { r = Squeeze(x, zero) },
                  else_branch = e () => (r) { r = Identity(x) }>
}"""


def test_an_output_may_have_the_rank_of_the_path_that_was_taken():
    model = parse(SQUEEZE_IF_ONE, one=[1], zero=[0])
    compiled, x = terrace.compile(model), random((4, 3))
    assert_matches(compiled(x), x)
    assert_matches(compiled(x[:1]), x[0])
    assert {name: y.shape for name, y in compiled.run({"x": x[:1]}).items()} == {
        "y": (1, 3),
        "y.rank": (),
    }
    assert_matches_reference(model, {"x": x[:1]}, shapes={"x": (1, 3)})


def squeezing(result, source, condition):
    return f"""{result} = If({condition}) <
        then_branch = t () => (r) {{ r = Squeeze({source}, zero) }},
        else_branch = e () => (r) {{ r = Identity({source}) }}>"""


def test_what_follows_branches_of_different_ranks_is_built_for_each():
    model = parse(
        f"""(float[n, 3] x, bool[1] c) => (early, rank, product, varying, all) {{
          early = Neg(x)
          size = Shape<end = 1>(x)
          is_one = Equal(size, one)
          {squeezing("s", "x", "is_one")}
          shape = Shape(s)
          rank = Size(shape)
          p = MatMul(s, w)
          product = Reshape(p, rows)
          lifted = Unsqueeze(p, zero)
          {squeezing("varying", "lifted", "c")}
          all = Loop(two, "") <body = b (i, go) => (go, item) {{
            {squeezing("item", "early", "is_one")} }}>
        }}""",
        one=[1],
        zero=[0],
        two=2,
        rows=[-1, 40],
        w=random((3, 40)),
    )
    compiled, w = terrace.compile(model), random((3, 40))
    for n, c in [(1, True), (1, False), (4, True), (4, False)]:
        x = random((n, 3))
        s = x[0] if n == 1 else x
        expected = -x, s.ndim, x @ w, s @ w if c else (s @ w)[None], -np.stack([s, s])
        for actual, wanted in zip(compiled(x, [c]), expected, strict=True):
            assert_matches(actual, wanted)


def test_branches_of_different_ranks_in_a_loop_need_a_condition_that_does_not_change():
    model = parse(
        f"""(float[1, 3] x, bool[n] flags, int64 trips) => (all) {{
          all = Loop(trips, "") <body = b (i, go) => (go, item) {{
            c = Gather(flags, i)
            {squeezing("item", "x", "c")} }}> }}""",
        zero=[0],
    )
    with pytest.raises(terrace.UnsupportedError, match=r"ranks 1 and 2.*one trip of a loop"):
        terrace.compile(model)


def test_a_path_that_could_never_run_fails_only_the_calls_that_take_it():
    graph = f"""(float[n, 3] x, bool c) => (y, z) {{
      y = If(c) <then_branch = t () => (r) {{ [bad] r = MatMul(x, w) }},
                 else_branch = e () => (r) {{ r = Neg(x) }}>
      size = Shape<end = 1>(x)
      is_one = Equal(size, one)
      {squeezing("s", "x", "is_one")}
      [turn] z = Transpose<perm = [1, 0]>(s)
    }}"""
    constants = {"w": random((5, 2)), "one": [1], "zero": [0]}
    compiled, x = terrace.compile(parse(graph, **constants)), random((2, 3))
    assert [spec.shape for spec in compiled.outputs] == [("n", 3), (3, "n")]
    for actual, wanted in zip(compiled(x, False), (-x, x.T), strict=True):
        assert_matches(actual, wanted)
    with pytest.raises(terrace.InputError, match="cannot run: MatMul at 'bad'"):
        compiled(x, True)
    with pytest.raises(terrace.InputError, match="cannot run: Transpose at 'turn'"):
        compiled(x[:1], False)
    with pytest.raises(terrace.InvalidModelError, match="Add at 'r'"):
        terrace.compile(parse(graph.replace("Neg(x)", "Add(x, w)"), **constants))


def test_a_body_may_take_its_counter_and_its_condition_as_vectors():
    model = parse(
        """(int64 trips) => (int64[?, 2] all, bool[?, 1] flags) {
          all, flags = Loop(trips, yes) <body = b (int64[1] i, bool[1] go) => (bool[1] again,
                                                   int64[2] item, bool[1] flag) {
            again = Identity(go)
            flag = Not(go)
            item = Concat<axis = 0>(i, i) }> }""",
        yes=[True],
    )
    assert_matches_onnxruntime(model, {"trips": np.array(3)})


def test_a_branch_that_cannot_be_taken_is_not_imported():
    model = parse(
        """(float[2] x) => (y) {
          y = If(yes) <then_branch = t () => (r) { r = Neg(x) },
                       else_branch = e () => (r) { r = com.example.Odd(x) }> }""",
        yes=True,
    )
    assert_matches(terrace.compile(model)(np.float32([1, 2])), np.float32([-1, -2]))


def test_a_counted_loop_has_a_known_length():
    model = parse(
        """(float[n, 3] x) => (last, all) {
          trips = Shape<end = 1>(x)
          last, all = Loop(trips, yes, start) <body = b (i, go, sum) => (again, next, item) {
            again = Identity(go)
            row = Gather(x, i)
            next = Add(sum, row)
            item = Neg(next) }>
        }""",
        yes=True,
        start=np.zeros(3, "float32"),
    )
    compiled = terrace.compile(model)
    assert [spec.shape for spec in compiled.outputs] == [(3,), ("n", 3)]
    for x in (random((0, 3)), random((1, 3)), random((17, 3))):
        last, every = compiled(x)
        assert_matches(last, x.sum(0))
        assert_matches(every, -x.cumsum(0))


def test_a_loop_stops_at_its_count_or_its_condition():
    model = parse(
        """(int64 trips, bool wanted, float[2] x) => (last, all) {
          last, all = Loop(trips, wanted, x) <body = b (i, go, v) => (again, next, item) {
            next = Add(v, v)
            top = ReduceMax<keepdims = 0>(next)
            again = Less(top, limit)
            item = Identity(next) }>
        }""",
        limit=np.float32(20),
    )
    compiled, x = terrace.compile(model), np.float32([1, -1])
    for trips, wanted, count in [(2, 1, 2), (2**63 - 1, 1, 5), (0, 1, 0), (-3, 1, 0), (4, 0, 0)]:
        last, every = compiled(trips, bool(wanted), x)
        assert_matches(last, x * 2**count)
        assert_matches(every, np.outer(2 ** np.arange(1, count + 1), x).astype("float32"))


def test_a_loop_without_a_condition_ignores_that_of_its_body():
    model = parse(
        """(int64 trips) => (all) {
          all = Loop(trips, "") <body = b (i, go) => (again, item) {
            again = Not(go)
            item = Identity(i) }> }"""
    )
    assert_matches(terrace.compile(model)(3), np.arange(3))


def test_a_condition_on_a_growing_size_is_not_taken_for_constant():
    model = parse(
        """(float[1] x) => (last, sizes) {
          last, sizes = Loop(many, yes, x) <body = b (i, go, v) => (again, next, size) {
            next = Concat<axis = 0>(v, x)
            size = Size(next)
            again = Less(size, four) }> }""",
        many=9,
        yes=True,
        four=4,
    )
    last, sizes = terrace.compile(model)(np.float32([5]))
    assert_matches(last, np.float32([5] * 4))
    assert_matches(sizes, np.array([2, 3, 4]))


def test_scan_outputs_follow_a_carried_shape_or_fail_when_they_disagree():
    model = parse(
        """(int64 trips, float[2] x, float[n] y) => (all) {
          last, all = Loop(trips, "", x) <body = b (i, go, v) => (go, next, item) {
            next = Identity(y)
            item = Neg(v) }> }"""
    )
    compiled, x = terrace.compile(model), random((2,))
    assert_matches(compiled(3, x, 2 * x), -np.stack([x, 2 * x, 2 * x]))
    assert_matches(compiled(1, x, random((5,))), -x[None])
    with pytest.raises(terrace.InputError, match="sizes 2 and 5"):
        compiled(2, x, random((5,)))


def test_a_carried_tensor_that_starts_empty_can_be_read_on_later_trips():
    model = parse(
        """(int64 trips) => (last) {
          last = Loop(trips, "", nothing) <body = b (i, go, v) => (go, next) {
            is_later = Greater(i, zero)
            new = If(is_later) <
              then_branch = t () => (r) { end = Gather(v, back)  r = Add(end, end) },
              else_branch = e () => (r) { r = Constant<value_floats = [1.0]>() }>
            next = Concat<axis = 0>(v, new) }> }""",
        nothing=np.float32([]),
        zero=0,
        back=[-1],
    )
    assert_matches(terrace.compile(model)(4), np.float32([1, 2, 4, 8]))


def test_loops_nest_and_may_run_no_trips():
    model = parse(
        """(float[3] x) => (sums, same, none) {
          sums = Loop(four, "") <body = outer (i, go) => (go, sum) {
            sum = Loop(i, "", x) <body = inner (j, on, v) => (on, next) { next = Add(v, x) }> }>
          same, none = Loop(zero, "", x) <body = b (i, go, v) => (go, next, item) {
            next = Neg(v)
            item = Abs(v) }> }""",
        four=4,
        zero=0,
    )
    x = random((3,))
    sums, same, none = terrace.compile(model)(x)
    assert_matches(sums, np.float32([[1], [2], [3], [4]]) * x)
    assert_matches(same, x)
    assert none.shape == (0, 3)


SCAN = """(float[3] start, float[3, n] a, float[n, 3] b) => (last, forward, backward) {
  last, forward, backward = Scan(start, a, b) <
    num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
    scan_output_axes = [1, 0], scan_output_directions = [0, 1],
    body = body (float[3] s, float[3] p, float[3] q) => (float[3] next, float[3] u, float[3] v) {
      scaled = Mul(s, p)
      next = Add(scaled, q)
      u = Identity(next)
      v = Sub(p, q) }>
}"""


def test_scan_honours_axes_and_directions():
    feeds = [{"start": random((3,)), "a": random((3, n)), "b": random((n, 3))} for n in (1, 7)]
    compiled = assert_matches_onnxruntime(parse(SCAN), *feeds)
    assert [spec.shape for spec in compiled.outputs] == [(3,), (3, "n"), ("n", 3)]


@pytest.mark.parametrize("shapes", [None, {"a": (3, 0)}])
def test_scan_of_nothing_gives_its_initial_state(shapes):
    start = random((3,))
    compiled = terrace.compile(parse(SCAN), shapes=shapes)
    last, forward, backward = compiled(start, random((3, 0)), random((0, 3)))
    assert_matches(last, start)
    assert (forward.shape, backward.shape) == ((3, 0), (0, 3))


def test_scan_8_has_a_batch_and_lengths():
    model = parse(
        """(int64[b] lengths, float[b, 2] start, float[b, n, 2] x) => (last, all) {
          last, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = body (float[2] s, float[2] row) => (float[2] next, float[2] item) {
              next = Add(s, row)
              item = Mul(next, row) }> }""",
        opset=8,
    )
    feed = {"lengths": np.array([4, 1, 3]), "start": random((3, 2)), "x": random((3, 4, 2))}
    compiled = assert_matches_onnxruntime(model, feed)
    assert [spec.shape for spec in compiled.outputs] == [("b", 2), ("b", "n", 2)]
    with pytest.raises(terrace.InputError, match="length 5 does not fit in 4"):
        compiled.run(feed | {"lengths": np.array([4, 5, 3])})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_scan_inputs = 2", "num_scan_inputs = 4", "cannot scan 4 of 3"),
        ("directions = [0, 1]", "directions = [0, 2]", "only 0 and 1"),
        ("axes = [1, 0]", "axes = [1]", "must have 2 values"),
        ("axes = [-1, 0]", "axes = [2, 0]", "axis 2 is out of range"),
        (", float[3] q) =>", ") =>", "takes 2 inputs, not 3"),
    ],
)
def test_a_malformed_scan_is_reported(old, new, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        terrace.compile(parse(SCAN.replace(old, new)))


def test_a_carried_value_must_keep_its_rank():
    model = parse(
        """(int64 trips, float[2] x) => (y) {
          y = Loop(trips, "", x) <body = b (i, go, v) => (go, w) { w = Unsqueeze(v, front) }> }""",
        front=[0],
    )
    with pytest.raises(terrace.UnsupportedError, match="rank depends on the path"):
        terrace.compile(model)
