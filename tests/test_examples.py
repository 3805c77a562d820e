import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import terrace
from support import small_models
from support.arrays import assert_matches

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, *arguments, **options):
    command = [sys.executable, EXAMPLES / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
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


@pytest.mark.slow
def test_batch_inference_on_a_local_ray(tmp_path):
    source, inputs = small_models.convolutional()
    (images,), model = inputs(70), terrace.compile(source)
    model.save(tmp_path / "model")
    np.save(tmp_path / "images.npy", images)
    # Without this file, Ray asks the clouds' metadata services where it is, reporting or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    private = {
        "HOME": str(tmp_path),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it to loopback.
    }
    run("ray_batches.py", "model", "images.npy", "out.npy", cwd=tmp_path, env=os.environ | private)
    assert_matches(np.load(tmp_path / "out.npy"), model(images))
