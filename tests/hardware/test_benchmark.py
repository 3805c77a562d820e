"""`benchmarks/gpu.py`, as far as it can run without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


def benchmark(*arguments):
    command, env = [sys.executable, SCRIPT, *arguments], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_it_asks_for_a_gpu():
    done = benchmark()
    assert (done.returncode, done.stdout) == (1, "")
    assert "no NVIDIA GPU" in done.stderr


@pytest.mark.sweep
def test_every_case_is_right_on_the_emulator():
    done = benchmark("--emulate", "--peers")
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"^\| \S+ \| ran \| ran \|", done.stdout, re.MULTILINE)) == 16


@pytest.mark.sweep
def test_the_compiled_peer_and_the_shares_run_but_no_time_is_printed():
    done = benchmark("--emulate", "matmul", "gelu")
    rows = [re.sub(r" \de\S+ \|$", "", line) for line in done.stdout.splitlines()[4:]]
    assert rows == [f"| {name} | ran | ran |  | ran | ran | ran |" for name in ("matmul", "gelu")]


def test_each_case_that_runs_out_of_time_is_reported():
    done = benchmark("--emulate", "--seconds", "0", "matmul", "gelu", "softmax")
    assert done.returncode == 1
    assert done.stdout.count("| FAILED |") == done.stdout.count("time ran out") == 3
