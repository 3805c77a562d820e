"""What a fault in the compiler itself tells its user."""

import shlex
import tempfile

import pytest

import terrace
from support.arrays import random
from support.onnx_models import parse
from terrace_dialects import bindings, ops
from terrace_passes.cpu.steps import contractions
from terrace_passes.legalize import lowering
from terrace_passes.vectorize import lanes
from terrace_tools import opt

GRAPH = """(float[5,8] x) => (float[90,5] y) { [dense] p = MatMul(x, w) [turn] y = Transpose(p) }"""
SOURCE = parse(GRAPH, w=random((8, 90)))


def crash(*arguments):
    raise IndexError("planted")


def in_a_rule(monkeypatch):
    monkeypatch.setitem(lowering.RULES, ops.TransposeOp, crash)
    return "convert-to-linalg failed at 'turn': planted"


def in_a_kernel(monkeypatch):
    monkeypatch.setattr(contractions.PanelProduct, "emit", crash)
    return "build-register-tiles failed at 'dense'"


def in_the_ir(monkeypatch):
    def finish(self, step, points, totals):
        if step.reduction:
            bindings.create("cf.assert", [totals[0]], msg="not a bool")

    monkeypatch.setattr(lanes.Lanes, "finish", finish)
    return "build-register-tiles failed at 'dense'"


@pytest.mark.parametrize("plant", [in_a_rule, in_a_kernel, in_the_ir])
def test_it_names_the_pass_and_the_op_and_leaves_a_reproducer(plant, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as planted:
        message = plant(planted)
        with pytest.raises(terrace.CompileError, match=message) as failure:
            terrace.compile(SOURCE, cache=False)
        program, *words = shlex.split(str(failure.value).rpartition("To reproduce it: ")[2])
        assert (program, opt.run(words)) == ("terrace-opt", 1)
        assert "error" in capsys.readouterr().err
    assert opt.run(words) == 0
