"""ONNX's backend interface, and the conformance runner that is built on it."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace import api, onnx_backend

X = random((2, 3))


@pytest.fixture
def compiles(monkeypatch):
    """The names in `constants`, for each compile that succeeds."""
    found, original = [], api.compile

    def counting(model, **options):
        compiled = original(model, **options)
        found.append(list(options.get("constants", ())))
        return compiled

    monkeypatch.setattr(api, "compile", counting)
    return found


def test_the_backend_is_imported_only_when_it_is_named():
    code = """import sys, terrace
assert 'onnx' not in sys.modules and not hasattr(terrace, 'other')
print(terrace.onnx_backend.supports_device('CPU'), terrace.onnx_backend.supports_device('CUDA'))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True False\n"


def test_data_and_shapes_stay_inputs(compiles):
    model = parse("(float[n, 3] x, int64[2] shape) => (y, x, y) { y = Reshape(x, shape) }")
    prepared = onnx_backend.prepare(model, rtol=1e-3)
    results = prepared.run([X, np.array([3, 2])])
    assert len(results) == 3
    assert_matches(results[2], X.reshape(3, 2))
    assert_matches(prepared.run({"shape": np.array([1, 3]), "x": X[:1]})["y"], X[:1])
    assert compiles == [[]]


def test_only_an_axis_is_compiled_in_and_again_when_it_changes(compiles):
    model = parse("(float[2, 3] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    prepared = onnx_backend.prepare(model)
    for x, axis in [(X, 0), (-X, 0), (X, 1), (2 * X, 0)]:
        assert_matches(prepared.run([x, np.array([axis])])[0], x.sum(axis, keepdims=True))
    assert compiles == [["axes"], ["axes"]]


def test_one_axis_may_hide_another():
    model = parse(
        "(float[2, 3] x, int64[1] a, int64[1] b) => (y) { t = Unsqueeze(x, a) y = Unsqueeze(t, b) }"
    )
    (y,) = onnx_backend.run_model(model, [X, np.array([0]), np.array([3])])
    assert_matches(y, X[None, :, :, None])


def test_an_input_of_unknown_rank_takes_that_of_its_array(compiles):
    prepared = onnx_backend.prepare(parse("(float[] x) => (y) { y = Neg(x) }"))
    for x in (X, X[:1], X[0]):
        assert_matches(prepared.run(x)[0], -x)
    assert len(compiles) == 2


def test_run_node_honours_omitted_inputs_and_the_opset():
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_matches(onnx_backend.run_node(clip, [X, np.float32(0)])[0], np.minimum(X, 0))
    softmax = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    (y,) = onnx_backend.run_node(softmax, [X], opset_version=11)
    assert_matches(y, np.exp(X) / np.exp(X).sum())


def test_mistakes_are_reported():
    model = parse("(float[2, 3] x, int64[1] a) => (y) { y = Unsqueeze(x, a) }")
    for inputs in ([X], {"x": X}, [X, np.float32([0])]):
        with pytest.raises(terrace.InputError):
            onnx_backend.run_model(model, inputs)
    with pytest.raises(terrace.UnsupportedError, match="not on 'CUDA'"):
        onnx_backend.prepare(model, "CUDA")
    hopeless = parse("(float[2] x, int64[1] a) => (y) { t = Unsqueeze(x, a)  y = Odd(t) }")
    with pytest.raises(terrace.UnsupportedError, match="Odd"):
        onnx_backend.prepare(hopeless)


@pytest.fixture(scope="module")
def runner():
    path = Path(__file__).parents[3] / "conformance" / "run.py"
    spec = importlib.util.spec_from_file_location("conformance_runner", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    del sys.modules[spec.name]


@pytest.mark.parametrize(
    ("op", "expected", "kind"),
    [
        ("Neg", -X, "passed"),
        ("Neg", -X * np.float32(1.01), "differs"),
        ("Neg", -X[:1], "wrong"),
        ("Neg", -X.astype("float64"), "wrong"),
        ("Odd", X, "refused"),
        ("Add", X, "error"),
    ],
)
def test_the_runner_tells_outcomes_apart(runner, op, expected, kind):
    model = parse(f"(float[2, 3] x) => (y) {{ y = {op}(x) }}")
    assert runner.run_case(runner.Case("case", model, [([X], [expected])], 1e-3, 0)).kind == kind


def test_the_runner_survives_a_crash_and_holds_cases_to_their_listing(runner, capsys):
    def run(case):
        kind = case.name.partition("_")[0]
        if kind == "crashed":
            os.kill(os.getpid(), signal.SIGKILL)
        return runner.Outcome(kind)

    fine = {"passed_a": None, "refused_a": "refused", "differs_a": "random"}
    failing = {
        "crashed_a": None,
        "crashed_b": "refused",
        "refused_b": None,
        "differs_b": "refused",
        "wrong_a": "rounding",
        "passed_b": "refused",
    }
    listed = {name: status for name, status in (failing | fine).items() if status}
    cases = [runner.Case(name, None, [], 0, 0) for name in failing | fine]
    assert runner.report(runner.run_all(cases, 2, 60, run), listed, ["gone"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[1] for line in lines if line.startswith("FAILED")} == {*failing, "gone"}
    assert lines[-1] == "1 passed, 7 failed, 2 skipped"
    assert runner.report(runner.run_all(cases[-3:], 1, 60, run), listed, []) == 0


def test_the_list_of_exceptions_needs_a_status_and_a_reason(runner, tmp_path):
    assert set(runner.read_exceptions(runner.EXCEPTIONS).values()) <= runner.STATUSES.keys()
    (tmp_path / "list").write_text("# A comment.\ntest_a refused\n")
    with pytest.raises(SystemExit, match="list:2"):
        runner.read_exceptions(tmp_path / "list")
