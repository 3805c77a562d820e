"""What any release saved or pickled opens in this one, from Python and from C."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import terrace
from support import c_programs
from support.arrays import assert_matches
from support.onnx_models import parse
from terrace.loading.manifest import FORMAT_VERSION

X = np.float32([[1] * 9, [2] * 9])
Y = X @ np.arange(81, dtype=np.float32).reshape(9, 9)


def assert_right(outputs):
    y, found = outputs
    assert_matches(y, Y)
    assert_matches(found, np.stack(np.nonzero(Y > 400)))


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request):
    return Path(__file__).with_name(f"version-{request.param}")


def test_it_loads_and_saves_again(sample, tmp_path):
    terrace.load(sample).save(tmp_path)
    assert_right(terrace.load(tmp_path)(X))


def test_todays_c_library_runs_it(sample, tmp_path):
    terrace.compile(parse("(float[1] x) => (y) { y = Neg(x) }")).save(tmp_path / "new")
    program = c_programs.build_example(tmp_path / "new", tmp_path / "build")
    assert_right(c_programs.run_example(program, sample, [X])[0])


def test_its_pickle_opens(sample):
    files = {path.name: path.read_bytes() for path in sample.iterdir()}
    arguments = pickle.dumps((files, None, 0), protocol=0).removesuffix(pickle.STOP)
    stored = b"cterrace.loading.model\n_unpickle\n" + arguments + pickle.REDUCE + pickle.STOP
    assert_right(pickle.loads(stored)(X))


@pytest.mark.parametrize("name", ["network", "transformer"])
def test_a_saved_quantized_model_compiles(name):
    """Another order of summing may move a few levels by a step."""
    folder = Path(__file__).with_name("quantized-1")
    with np.load(folder / f"{name}.npz") as stored:
        assert_matches(terrace.compile(folder / f"{name}.mlir")(stored["x"]), stored["y"], 2e-3)
