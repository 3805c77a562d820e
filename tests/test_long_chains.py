"""Nothing recurses over the graph, in Python or in C++."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import terrace
from support.long_chains import long_chain

assert sys.getrecursionlimit() == 1000
threading.stack_size(2**20)
model, x, y = long_chain(sys.argv[1], 20_000)
assert len(np.unique(y)) > 8
with ThreadPoolExecutor(1) as pool:
    result = pool.submit(lambda: terrace.compile(model, cache=False)(x)).result()
np.testing.assert_array_equal(result, y)
"""


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["elementwise", "mixed"])
def test_twenty_thousand_ops_in_a_thread_with_a_small_stack(kind):
    command = [sys.executable, "-c", SCRIPT, kind]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
