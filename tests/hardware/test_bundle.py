import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hardware.bundle import build

pytestmark = pytest.mark.slow


def test_the_check_needs_only_numpy_and_notices_a_wrong_number(tmp_path):
    build(bundle := tmp_path / "bundle", ["suppression", "bf16_products"], emulate=True)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (bundle / package.name).symlink_to(package)

    def check():
        command = [sys.executable, "-S", "-E", bundle / "check.py"]
        return subprocess.run(command, capture_output=True, text=True, env={})

    done = check()
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 passed, 0 failed")
    path = bundle / "cases/suppression/call0.npz"
    arrays = dict(np.load(path))
    arrays["output0"][0, 0] += 0.1
    np.savez(path, **arrays)
    done = check()
    assert done.returncode == 1
    assert "| suppression | FAILED |" in done.stdout
