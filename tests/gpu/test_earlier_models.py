"""A GPU model whose library has no `terrace_library_enqueue` runs with today's loader."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import terrace
from formats.test_versions import X, assert_right
from support import c_programs
from support.call_models import layers
from support.gpu import TorchOnEmulator, driver_of
from terrace.loading.native import DeviceTensor, Library

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is for x86-64")


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "formats/version-1-cuda", tmp_path / "old")


def test_from_python_and_from_c(sample, save, tmp_path):
    assert_right(terrace.load(sample)(X))
    program = c_programs.build_example(save(layers), tmp_path / "build")
    assert_right(c_programs.run_example(program, sample, [X])[0])


def test_in_a_stream(sample):
    memory, results = TorchOnEmulator(driver_of(sample)[0]), {}

    def allocate(position, shape):
        results[position] = memory.empty(shape, np.dtype(["float32", "int64"][position]), "cuda:0")
        return results[position].data_ptr()

    x = DeviceTensor(memory.upload(X).data_ptr(), X.dtype, X.shape)
    Library.load(sample, 1, 0).run_on(memory.stream.value, [x], 2, allocate)
    assert_right([results[0].read(), results[1].read()])
