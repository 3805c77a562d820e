"""Arrays of other libraries go into a GPU model where they are."""

import sys

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.gpu import EMULATED, TorchOnEmulator, driver_of
from support.gpu_arrays import CUDA, MANAGED, Bare, CuPy, Jax
from support.onnx_models import parse
from terrace.loading import cuda_driver, native

SOURCE = parse(
    """(float[n,4] x, float[4] b) => (float[n,4] y, int64[n] best) {
        y = Add(x, b)
        best = ArgMax<axis = 1, keepdims = 0>(y)
    }"""
)
X, B = random((3, 4)), random((4,), seed=1)


def assert_right(results, x=X):
    y, best = (result.read() if hasattr(result, "read") else result for result in results)
    assert_matches(y, x + B)
    assert_matches(best, (x + B).argmax(1))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dlpack") / "model"
    terrace.compile(SOURCE, **EMULATED).save(folder)
    return folder


@pytest.fixture
def model(saved):
    model = terrace.load(saved)
    model._is_on_a_gpu = True
    return model


@pytest.fixture
def library(saved, monkeypatch):
    """It makes an array library, and puts the emulator in the driver's place."""
    driver, call = driver_of(saved)[0], cuda_driver._call
    monkeypatch.setattr(cuda_driver, "_driver", lambda: driver)
    monkeypatch.setitem(sys.modules, "torch", None)

    def make(kind, **options):
        made = kind(driver, **options)

        def recorded(function, *arguments):
            if function == "cuStreamSynchronize":
                made.events.append(("waited", arguments[0].value))
            call(function, *arguments)

        monkeypatch.setattr(cuda_driver, "_call", recorded)
        monkeypatch.setitem(sys.modules, "cupy", made if kind is CuPy else None)
        return made

    return make


@pytest.mark.parametrize("rows", [3, 0])
@pytest.mark.parametrize("kind", [Bare, Jax, CuPy])
def test_results_are_of_the_callers_kind(kind, rows, library, model):
    xp = library(kind)
    for b in (xp.asarray(B), B, B.tolist()):
        results = model(xp.asarray(X[:rows]), b)
        assert {type(result) for result in results} == {np.ndarray if kind is Bare else xp.Array}
        assert_right(results, X[:rows])


@pytest.mark.parametrize("is_versioned", [True, False])
def test_an_array_is_held_until_the_default_stream_has_used_it(is_versioned, library, model):
    xp = library(Jax, is_versioned=is_versioned)
    results = model(xp.asarray(X), xp.asarray(B))
    assert xp.events == [("lent", 1)] * 4 + [("waited", None)] + [("returned", 1)] * 4
    assert_right(results)


def test_cupy_is_used_in_place_in_its_stream_and_not_waited_for(library, model, monkeypatch):
    xp, calls, run_on = library(CuPy), [], native.Library.run_on
    monkeypatch.setattr(native.Library, "run_on", lambda *a: calls.append(a[1:3]) or run_on(*a))
    arguments, stream = [xp.asarray(X), xp.asarray(B)], xp.gpu.stream.value
    assert_right(model(*arguments))
    assert xp.events == [("lent", stream)] * 2 + [("returned", stream)] * 2
    ((used, inputs),) = calls
    assert (used, [x.address for x in inputs]) == (stream, [x.data.ptr for x in arguments])


def test_beside_a_torch_tensor_an_array_joins_its_stream(library, model, saved, monkeypatch):
    xp, torch = library(Jax), TorchOnEmulator(driver_of(saved)[0])
    monkeypatch.setitem(sys.modules, "torch", torch)
    results = model(xp.asarray(X), torch.upload(B))
    assert all(isinstance(result, torch.Tensor) for result in results)
    assert xp.events == [(event, torch.stream.value) for event in ("lent", "waited", "returned")]
    assert_right(results)


def test_strides_that_are_not_plain(library, model):
    transposed = {"array": X.T.copy(), "view": np.transpose}
    assert_right(model(library(CuPy).asarray(**transposed), B))
    with pytest.raises(terrace.InputError, match=r"'x' has the strides \(1, 3\) .* contiguous"):
        model(library(Jax).asarray(**transposed), B)


def test_managed_memory_is_on_every_gpu(library, model):
    assert_right(model(library(Jax).asarray(X, place=(MANAGED, 1)), B))


@pytest.mark.parametrize("kind", [Bare, CuPy])
def test_a_bad_array_is_refused_and_nothing_is_left_behind(kind, library, model, saved):
    xp, machine = library(kind), driver_of(saved)[1]
    refused = {
        "is on cuda:1, but the model is on cuda:0": xp.asarray(B, place=(CUDA, 1)),
        "'b' has dtype float64": xp.asarray(B.astype(np.float64)),
        "'b' has dtype bool,": xp.asarray(B > 0),
        r"'b' has shape \(3\)": xp.asarray(B[:3]),
    }
    model(X, B)  # The model keeps what its first call allocates.
    used = machine.used
    for message, b in refused.items():
        with pytest.raises(terrace.InputError, match=message):
            model(X, b)
    assert machine.used == used


def test_a_result_is_not_written_into_a_narrower_type(library, model):
    xp = library(Jax)
    xp.has_64_bits = False
    with pytest.raises(terrace.InputError, match=r"'best' is .* int64.*jax_enable_x64"):
        model(xp.asarray(X), B)


def test_a_model_for_the_cpu_copies_from_the_gpu(library):
    xp, model = library(Bare), terrace.compile(SOURCE)
    for view in (lambda x: x, lambda x: x[::-1], lambda x: x[1::2], lambda x: x[:0]):
        assert_right(model(xp.asarray(X, view=view), xp.asarray(B)), view(X))


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_the_real_libraries(name, request):
    if not request.config.getoption("--real-gpu"):
        pytest.skip("it needs --real-gpu")
    xp = pytest.importorskip(name)
    source = parse("(float[n,4] x, float[4] b) => (float[n,4] y) { y = Add(x, b) }")
    x = xp.asarray(X.T).T * 2
    y = terrace.compile(source, target="cuda")(x, B)
    assert type(y) is type(x)
    assert y.__dlpack_device__() == (CUDA, 0)
    assert_matches(np.float32(y.tolist()), X * 2 + B)
