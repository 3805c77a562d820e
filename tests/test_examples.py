import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_demo_checks_resnet18_and_prints_both_latencies():
    lines = run("resnet18.py").splitlines()
    assert [line.partition(":")[0] for line in lines[-5:]] == [
        *("batch 1", "batch 3", "batch 8"),
        *("PyTorch", "Terrace"),
    ]


@pytest.mark.slow
def test_pretrained_weights_give_pytorchs_top_five(tmp_path):
    rows, columns = np.indices((300, 400))
    board = (rows // 37 + columns // 37) % 2 * 255
    Image.fromarray(board.astype(np.uint8)).save(tmp_path / "board.png")
    lines = run("classify.py", tmp_path / "board.png").splitlines()
    assert (lines[0], lines[6], len(lines)) == ("Terrace", "PyTorch", 12)
    labels = [line.partition("%")[2] for line in lines]
    assert labels[1:6] == labels[7:]
    assert len(set(labels[1:6])) == 5
