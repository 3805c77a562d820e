import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

from support import faults
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace_dialects import ops
from terrace_tools import cli

GRAPH = """(float[n,8] x, float[3] fixed) => (float[m] y, float[3] z) {
    [dense] p = MatMul(x, w)  t = Tanh(p)  f = Reshape(t, flat)  keep = Greater(f, zero)
    [select] y = Compress(f, keep)
    z = Tanh(fixed)
}"""
X, W = random((2, 8)), random((8, 16))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(GRAPH, w=W, flat=[-1], zero=np.float32(0)), "net.onnx")
    np.savez("in.npz", x=X, fixed=random((3,)))


def run(line, status=0):
    done = CliRunner().invoke(cli.app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if "--json" in line else done.stdout


def test_dump():
    assert run("dump net.onnx in.npz -n p -n 'k*' -o out.npz") == (
        "'p': float32[2, 16]\n'keep': bool[32]\n"
    )
    assert_matches(np.load("out.npz")["p"], X @ W)
    assert run("dump net.onnx -n keep --json")["tensors"][0]["shape"] == [16]


def test_verify_exits_with_its_verdict_and_offers_a_reproducer():
    assert run("verify net.onnx --json")["ok"]
    with faults.onnx_rule("Tanh", lambda node, x: x):
        assert "Add --reproducer FOLDER" in run("verify net.onnx in.npz", status=1)
        report = run("verify net.onnx in.npz --reproducer 'a part' --json", status=1)
        assert (report["first_mismatch"], report["mismatch"]["op"]) == ("t", "Tanh")
        again = report["notes"][0].partition(": terrace ")[2]
        assert "mismatch 't'" in run(again, status=1)
    assert run(again).startswith("ok")


def test_profile():
    assert len(run("profile net.onnx in.npz --top 2 --runs 2 --trace t.json").splitlines()) == 4
    with open("t.json") as trace:
        assert json.load(trace)["traceEvents"][0]["name"] == "dense"
    assert run("profile net.onnx --shape x=4,8 --json")["kernels"][0]["ops"][0] == "dense"


def test_inspect_says_the_same_of_a_source_and_of_its_saved_model():
    run("compile net.onnx")
    facts = run("inspect net.onnx --json")
    assert run("inspect net.terrace --json") == facts
    assert facts["ops"] == {"Tanh": 2, "MatMul": 1, "Reshape": 1, "Greater": 1, "Compress": 1}
    assert (facts["weight_bytes"], facts["arena_is_fixed"]) == (W.nbytes, False)
    assert facts["kernels"][0].startswith("matmul")
    shown = run("inspect net.terrace")
    assert "dynamic n is dimension 0 of an input, from 'x'\n" in shown
    size = facts["outputs"][0]["shape"][0]
    assert f"dynamic {size} is a count of the elements that data selects, from 'select'" in shown
    fixed = run("inspect net.onnx --shape x=100,8 --json")
    assert fixed["arena_is_fixed"]
    assert 100 * 16 * 4 <= fixed["arena_bytes"] <= 100 * 16 * 16
    assert [entry["source"] for entry in fixed["dynamic"]] == ["'select'"]


def test_inspect_lists_unsupported_ops_beside_what_it_can_show():
    onnx.save(parse("(float[2] x) => (float[2] y) { a = Neg(x) [odd] y = Mystery(a) }"), "odd.onnx")
    assert run("inspect odd.onnx", status=1).splitlines() == [
        "input   'x': float32[2]",
        "ops     1 Neg, 1 Mystery",
        "refused Mystery: opset 21 has no such op",
        "          at 'odd'",
    ]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_itself_is_run_on_the_given_inputs():
    torch.jit.trace(torch.nn.Tanh(), torch.zeros(X.shape)).save("net.pt")
    np.save("x.npy", X)
    assert run("verify net.pt x.npy").startswith("ok")


def test_a_reproducer_replaces_the_last_and_keeps_the_options_that_show_its_fault():
    with faults.onnx_rule("Tanh", lambda node, x: ops.elementwise("tanh", x) * 1.00003):
        for _ in range(2):
            run("verify net.onnx in.npz --tolerance 1e-5 --no-winograd -o part", status=1)
        again = Path("part/reproduce.txt").read_text().removeprefix("terrace ")
        assert "--no-winograd" in again
        assert "mismatch 't'" in run(again, status=1)
