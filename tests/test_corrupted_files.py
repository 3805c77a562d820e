"""However an ONNX file is corrupted, it gives a result or one of our errors."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import corruption


def outcomes_of(count):
    command = [sys.executable, "-m", "support.corruption", "0", str(count)]
    run = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    lines = run.stdout.splitlines()
    assert run.returncode == 0, f"seed {lines[-1:]} ended with {run.returncode}:\n{run.stderr}"
    return Counter(line.partition(" ")[2] for line in lines)


def test_the_originals_run(tmp_path):
    for data in corruption.originals():
        (tmp_path / "model.onnx").write_bytes(data)
        assert corruption.outcome(tmp_path / "model.onnx") == "result"


@pytest.mark.parametrize("count", [50, pytest.param(1000, marks=pytest.mark.sweep)])
def test_a_corrupted_file_gives_a_result_or_an_error(count):
    outcomes = outcomes_of(count)
    assert outcomes.total() == count
    assert outcomes["result"] >= count / 10, outcomes
    assert outcomes["InvalidModelError while compiling"] >= count / 10, outcomes
