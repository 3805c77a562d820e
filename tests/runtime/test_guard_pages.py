"""Generated kernels touch nothing outside their buffers. `make test-guarded` tries far more."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import small_models
from support.guard_pages import guard_pages
from support.onnx_models import assert_matches_reference


@pytest.mark.parametrize(
    "build", [small_models.convolutional, small_models.transformer, small_models.selecting]
)
def test_small_models_at_ragged_sizes(build):
    source, inputs = build()
    names = [value.name for value in source.graph.input]
    with guard_pages():
        assert_matches_reference(
            source, *(dict(zip(names, inputs(n), strict=True)) for n in (1, 7, 17, 33))
        )


UNCHECKED = """
import sys
import numpy as np
import terrace
from support.guard_pages import guard_pages
from support.onnx_models import parse
from terrace_passes.legalize import movement

movement.checked_index = lambda given, size, wrap: given
graph = "(float[9] x, int64 i) => (y) { a = CumSum(x, axis)  y = Gather(a, i) }"
with guard_pages():
    model = terrace.compile(parse(graph, axis=0), cache=False)
for position in (0, 8, int(sys.argv[1])):
    print(model(np.ones(9, np.float32), position), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("position", [-1, 9])
def test_reading_one_element_beside_an_intermediate_tensor_is_caught(position):
    command = [sys.executable, "-c", UNCHECKED, str(position)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (-signal.SIGSEGV, ["1.0", "9.0"])
