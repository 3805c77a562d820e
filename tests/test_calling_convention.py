"""Sizes that depend on data, tensors that a loop carries, and errors from inside a kernel."""

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse
from support.programs import compile_builders
from terrace_dialects import ops

GROWING_LOOP = """
(int64 trips, float[n] x) => (float[m] y) {
    y = Loop<body = step (int64 i, bool go, float[k] so_far) => (bool again, float[j] longer) {
        again = Identity(go)
        number = Cast<to = 1>(i)
        more = Add(x, number)
        longer = Concat<axis = 0>(so_far, more)
    }>(trips, "", x)
}"""


@pytest.mark.parametrize("density", [0, 0.3, 1])
def test_nonzero_gives_an_output_of_the_size_that_the_data_has(density):
    model = terrace.compile(parse("(float[n, 17] x) => (int64[2, m] y) { y = NonZero(x) }"))
    for rows in (0, 1, 33):
        x = (np.random.default_rng(rows).random((rows, 17)) < density).astype(np.float32)
        assert_matches(model(x), np.array(np.nonzero(x)))


def test_later_ops_compute_on_a_size_from_data():
    graph = """(float[n] x) => (float[m] y, float total, int64[1] count) {
        positive = Greater(x, zero)
        found = NonZero(positive)
        places = Squeeze(found, first)
        kept = Gather(x, places)
        y = Exp(kept)
        total = ReduceSum<keepdims = 0>(y)
        count = Shape(y)
    }"""
    model = parse(graph, zero=np.float32(0), first=[0])
    feeds = [random((100,)), -np.ones(7, np.float32), np.ones(1, np.float32)]
    assert_matches_reference(model, *({"x": x} for x in feeds))


@pytest.mark.parametrize("trips", [0, 1, 50])
def test_a_loop_carries_a_tensor_that_grows(trips):
    x = random((7,))
    expected = np.concatenate([x, *(x + np.float32(i) for i in range(trips))])
    assert_matches(terrace.compile(parse(GROWING_LOOP))(np.array(trips), x), expected)


def test_a_loop_frees_what_it_no_longer_carries():
    graph = """(int64 trips, float[n] x) => (float[m] y) {
        y = Loop<body = step (int64 i, bool go, float[k] a) => (bool again, float[k] b) {
            again = Identity(go)
            b = Add(a, one)
        }>(trips, "", x)
    }"""
    model = terrace.compile(parse(graph, one=np.float32(1)))
    x = np.zeros(2**18, np.float32)
    before = resident_peak()
    assert_matches(model(np.array(2000), x), x + 2000)
    assert resident_peak() - before < 2000 * x.nbytes / 10


def resident_peak():
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("flag", [False, True])
def test_branches_may_give_different_sizes_or_an_outer_value(flag):
    graph = """(bool flag, float[n] x) => (float[m] y, float[n] same) {
        y, same = If<
            then_branch = t () => (float[a] twice, float[n] kept) {
                twice = Concat<axis = 0>(x, x)
                kept = Identity(x)
            },
            else_branch = e () => (float[2] fixed, float[n] negated) {
                fixed = Constant<value = float[2] {1, 2}>()
                negated = Neg(x)
            }>(flag)
    }"""
    assert_matches_reference(parse(graph), {"flag": np.array(flag), "x": random((17,))})


@pytest.mark.parametrize("width", [1, 33])
@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
def test_a_bad_index_is_an_input_error_and_the_model_stays_usable(width, bad):
    graph = (
        f"(float[5, {width}] x, int64[n] i) => (float[n, {width}] y) {{ [pick] y = Gather(x, i) }}"
    )
    model, x = terrace.compile(parse(graph), threads=2), random((5, width))
    indices = np.arange(40_000) % 10 - 5
    good = indices.copy()
    indices[31_234] = bad
    message = f"index {bad} is out of range for an axis of size 5, in 'pick'"
    with pytest.raises(terrace.InputError, match=message):
        model(x, indices)
    assert_matches(model(x, good), x[good])


def test_merged_kernels_still_name_their_own_source_op():
    graph = """(float[5] x, int64[9] i, int64[9] j) => (float[9] a, float[9] b) {
        [first] a = Gather(x, i)
        [second] b = Gather(x, j)
    }"""
    assert terrace.lower(parse(graph), until="fuse").count("func.func private") == 1
    model, good, bad = terrace.compile(parse(graph)), np.zeros(9, np.int64), np.full(9, 7)
    for name, indices in (("first", (bad, good)), ("second", (good, bad))):
        with pytest.raises(terrace.InputError, match=f"in '{name}'$"):
            model(random((5,)), *indices)


def test_results_never_alias_inputs_weights_or_each_other():
    graph = """(float[70] x) => (float[70] a, float[70] b, float[7, 10] c, float[70] d) {
        a = Identity(x)
        b = Relu(x)
        c = Reshape(b, shape)
        d = Identity(w)
    }"""
    x, w = random((70,)), random((70,), seed=1)
    model = terrace.compile(parse(graph, shape=[7, 10], w=w))
    for result in model(x):
        result[...] = np.nan
    for actual, expected in zip(model(x), (x, x.clip(0), x.clip(0).reshape(7, 10), w), strict=True):
        assert_matches(actual, expected)
    assert not np.isnan(x).any()


def test_a_size_that_cannot_be_allocated_is_an_error_and_the_model_stays_usable():
    model = terrace.compile(parse("(int64[2] s) => (float[a, b] y) { y = ConstantOfShape(s) }"))
    for sizes in ([2**30, 2**30], [2**40, 2**40]):
        with pytest.raises(terrace.ResourceError):
            model(np.array(sizes))
    with pytest.raises(terrace.InputError, match="negative size -1"):
        model(np.array([2, -1]))
    assert_matches(model(np.array([2, 3])), np.zeros((2, 3), np.float32))


def test_a_size_from_data_cannot_wrap_around_to_a_valid_one():
    model = compile_builders(
        lambda x, sizes: ops.reshape(x, ops.read_sizes(sizes)), ("float32", [4]), ("int64", [2])
    )
    assert model(random((4,)), [2, 2]).shape == (2, 2)
    with pytest.raises(terrace.InputError, match="a size overflows"):
        model(random((4,)), [4, 2**62 + 1])
