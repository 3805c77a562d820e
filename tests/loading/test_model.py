"""Calling a compiled model."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace import InputError, TensorSpec

W, X, Y = random((3, 2)), random((4, 3)), random((4, 3), seed=1)
FEED = {"x": X, "y": Y}
GRAPH = """(float[n,3] x, float[n,3] y) => (float[n,3] sum, float[n,2] product) {
    sum = Add(x, y)
    product = MatMul(sum, w)
}"""


@pytest.fixture(scope="module")
def model():
    return terrace.compile(parse(GRAPH, w=W))


def assert_right(results, x=X, y=Y):
    total, product = results
    assert_matches(total, x + y)
    assert_matches(product, (x + y) @ W)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def test_specs(model):
    f32 = np.dtype("float32")
    assert model.inputs == [TensorSpec("x", f32, ("n", 3)), TensorSpec("y", f32, ("n", 3))]
    assert model.outputs == [TensorSpec("sum", f32, ("n", 3)), TensorSpec("product", f32, ("n", 2))]


def test_call_by_position_or_by_name(model):
    for results in (model(X, Y), model(X, y=Y), model(y=Y, x=X)):
        assert type(results) is tuple
        assert_right(results)


def test_run_gives_outputs_by_name_in_order(model):
    results = model.run({"y": Y, "x": X})
    assert list(results) == ["sum", "product"]
    assert_right(results.values())


def test_a_batch_of_zero(model):
    assert_right(model(X[:0], Y[:0]), X[:0], Y[:0])
    out = {"product": np.empty((0, 2), np.float32)}
    assert model.run({"x": X[:0], "y": Y[:0]}, out=out)["product"] is out["product"]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        random((8, 6))[::2, ::2],
        X[::-1],
        np.broadcast_to(X[0], X.shape),
        read_only(X),
        misaligned(X),
        X.astype(X.dtype.newbyteorder()),
        X.tolist(),
    ],
    ids="fortran strided reversed broadcast read-only misaligned byte-swapped list".split(),
)
def test_any_layout_of_an_input(model, x):
    before = np.array(x, np.float32)
    assert_right(model(x, Y), before)
    np.testing.assert_array_equal(x, before)


class Exporter:
    """A tensor of some other library, which speaks only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **versions):
        return self._array.__dlpack__(**versions)


def test_dlpack_tensors_and_capsules(model):
    assert_right(model(Exporter(np.asfortranarray(X)), Y.__dlpack__()))
    assert_right(model(Exporter(read_only(X)), Y))
    with pytest.raises(InputError, match="'x' has dtype int32"):
        model(Exporter(X.view(np.int32)), Y)
    with pytest.raises(InputError, match="cannot be read from a Exporter"):
        model(Exporter(X.astype(X.dtype.newbyteorder())), Y)


def test_scalars_and_narrow_types():
    model = terrace.compile(
        parse(
            "(bool c, int8 i, bfloat16[2] b) => (bool d, int8 j, bfloat16[2] e)"
            "{ d = Not(c) j = Neg(i) e = Neg(b) }"
        )
    )
    b = np.array([1.5, -3], ml_dtypes.bfloat16)
    for actual, expected in zip(model(True, 5, b), (np.False_, np.int8(-5), -b), strict=True):
        assert_matches(actual, expected)
    for wrong in (300, 1.5):
        with pytest.raises(InputError, match="int8"):
            model(True, wrong, b)


def test_only_pythons_own_numbers_in_a_list_take_the_models_type():
    graph = "(uint64[n] i, float[n] x) => (j, y) { j = Identity(i) y = Neg(x) }"
    model = terrace.compile(parse(graph))
    j, y = model([2**64 - 1, 1], [2**70, np.float32(1.5)])
    assert (j.tolist(), y.tolist()) == ([2**64 - 1, 1], [-(2.0**70), -1.5])
    for i, x in (([np.int64(-1)], [1]), ([np.array(1, np.int8)], [1]), ([1], [np.float64(1)])):
        with pytest.raises(InputError, match="has dtype"):
            model(i, x)


def test_results_belong_to_the_caller():
    model = terrace.compile(parse(GRAPH, w=W))
    first = model(X, Y)
    model(Y, Y)[0][:] = 0
    model.close()
    del model
    gc.collect()
    assert_right(first)


def test_an_output_that_is_an_input_a_weight_or_another_output_is_a_copy():
    graph = """(float[4,3] x) => (float[4,3] a, float[4,3] b, float[3,2] c) {
        a = Identity(x)  b = Identity(a)  c = Identity(w)
    }"""
    model, x = terrace.compile(parse(graph, w=W)), X.copy()
    a, b, c = model(x)
    a[:] = c[:] = 0
    assert_matches(x, X)
    assert_matches(b, X)
    assert_matches(model(x)[2], W)


def test_out_is_written_in_place(model):
    product = np.full((4, 2), np.nan, np.float32)
    results = model.run(FEED, out={"product": product})
    assert results["product"] is product
    assert_right(results.values())


SHARED = np.empty(12, np.float32)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"q": SHARED}, "there is no output 'q'. The model's outputs are 'sum'"),
        ({"sum": random((5, 3))}, r"'sum' has shape \(5, 3\), but \(4, 3\) is expected"),
        ({"sum": random((4, 3), "float64")}, "float64, but float32 is expected"),
        ({"sum": np.empty((4, 3), np.complex64)}, "float32 is expected"),
        ({"sum": random((3, 4)).T}, "writable, contiguous"),
        ({"sum": read_only(X)}, "writable, contiguous"),
        ({"sum": X.astype(X.dtype.newbyteorder())}, "writable, contiguous"),
        ({"sum": X.tolist()}, "NumPy array"),
        ({"sum": X}, "overlaps"),
        ({"sum": SHARED.reshape(4, 3), "product": SHARED[:8].reshape(4, 2)}, "overlaps"),
        ([SHARED], "must be a dict"),
    ],
)
def test_a_wrong_out_is_explained(model, out, message):
    with pytest.raises(InputError, match=message):
        model.run(FEED, out=out)
    assert_right(model(X, Y))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": X}, r"'y' is missing. The model's inputs are 'x': float32\[n, 3\], 'y'"),
        ({**FEED, "q": X}, "there is no input 'q'"),
        ([X, Y], "must be a dict from name to array"),
        ({"x": X[0], "y": Y}, r"'x' has rank 1 .* rank 2 and shape \(n, 3\)"),
        ({"x": X.reshape(4, 3, *[1] * 30), "y": Y}, r"'x' has rank 32 .* rank 2"),
        ({"x": random((4, 5)), "y": Y}, r"'x' has shape \(4, 5\), but \(n, 3\) is expected"),
        ({"x": X, "y": Y[:1]}, r"input 'y' is 1, but 'n' .*input 'x'.* is 4"),
        ({"x": X.astype(np.float64), "y": Y}, "'x' has dtype float64, but a tensor of float32"),
        ({"x": X.view(np.int32), "y": Y}, "'x' has dtype int32, but a tensor of float32"),
        ({"x": list(X.astype(np.float64)), "y": Y}, "'x' has dtype float64"),
        ({"x": X.astype(np.dtypes.StringDType()), "y": Y}, "'x' has dtype StringDType"),
        ({"x": None, "y": Y}, "'x' is a NoneType, but a tensor of float32"),
        ({"x": "x.npy", "y": Y}, "a tensor of float32"),
        ({"x": [[1.0], [1.0, 2.0]], "y": Y}, "cannot be read from a list"),
    ],
)
def test_a_wrong_feed_is_explained(model, feed, message):
    with pytest.raises(InputError, match=message):
        model.run(feed)
    assert_right(model(X, Y))


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((X,), {}, "'y' is missing"),
        ((X, Y, Y), {}, "3 positional arguments"),
        ((X, Y), {"x": X}, "'x' was given twice"),
        ((X, Y), {"self": X}, "'self' is unknown"),
    ],
)
def test_wrong_arguments_are_explained(model, args, kwargs, problem):
    with pytest.raises(InputError, match=f"{problem}.*the model takes 'x', 'y'"):
        model(*args, **kwargs)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Large enough to be shared among threads, with intermediate tensors in the arena."""
    graph = """(float[n,96] x) => (float[n,96] y) {
        a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  y = Softmax(c)
    }"""
    path = tmp_path_factory.mktemp("layers")
    terrace.compile(parse(graph, w=random((96, 96)) / 10)).save(path)
    return path


def test_the_number_of_threads_does_not_change_results(layers):
    x, w = random((301, 96)), random((96, 96)) / 10
    alone = terrace.load(layers, threads=1)(x)
    powers = np.exp(np.maximum(x @ w, 0) @ w)
    assert_matches(alone, powers / powers.sum(1, keepdims=True))
    for threads in (2, 3, 7):
        np.testing.assert_array_equal(terrace.load(layers, threads=threads)(x), alone)


def test_threads_that_share_a_model_get_their_own_results_and_errors(layers):
    model = terrace.load(layers, threads=2)
    inputs = [random((rows, 96)) for rows in (1, 50, 200, 333)]

    def call_often(x, expected):
        for _ in range(30):
            np.testing.assert_array_equal(model(x), expected)
            with pytest.raises(InputError, match=rf"shape \({len(x)}, 5\)"):
                model(x[:, :5])

    with ThreadPoolExecutor(len(inputs)) as pool:
        list(pool.map(call_often, inputs, [model(x) for x in inputs]))


def test_close_releases_files_and_memory_maps(layers):
    def held():
        with open("/proc/self/maps") as maps:
            return str(layers) in maps.read(), len(os.listdir("/proc/self/fd"))

    gc.collect()
    before = held()
    with terrace.load(layers, threads=3) as model:
        assert held()[0]
    assert held() == before
    model.close()


def test_a_closed_model_says_so(layers, tmp_path):
    model, other = terrace.load(layers), terrace.load(layers)
    x = random((2, 96))
    expected = model(x)
    model.close()
    for use in (lambda: model(x), lambda: model.run({"x": x}), lambda: model.save(tmp_path)):
        with pytest.raises(terrace.TerraceError, match="has been closed"):
            use()
    assert_matches(other(x), expected)
