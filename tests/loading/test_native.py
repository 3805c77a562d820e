"""The C interface, and its agreement with the Python on either side of it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import terrace
from support import c_programs, small_models
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.loading import native
from terrace.loading.manifest import FORMAT_VERSION
from terrace_dialects import limits
from terrace_passes.llvm import abi

HEADER = (Path(__file__).parents[2] / "runtime" / "terrace.h").read_text()


def enumerators(name):
    body = re.search(rf"typedef enum \{{([^}}]*)\}} {name};", HEADER)[1]
    codes, code = {}, -1
    for word, given in re.findall(r"TERRACE_(\w+)(?: = (\d+))?", body):
        codes[word.lower()] = code = int(given) if given else code + 1
    return codes


def test_dtype_codes_agree():
    assert enumerators("terrace_dtype") == native.DTYPE_CODES == abi.DTYPE_CODES


def test_the_maximum_rank_agrees():
    declared = int(re.search(r"#define TERRACE_MAX_RANK (\d+)", HEADER)[1])
    assert declared == native.MAX_RANK == limits.PORT_RANK


PROGRAM = r"""
#include <stdio.h>

#include "terrace.h"

int main(int argc, char **argv) {
  terrace_model *model, *other;
  if (argc != 3 || terrace_load("absent", 1, &model) != TERRACE_BAD_MODEL || model) return 1;
  if (terrace_format_version() != FORMAT_VERSION) return 1;
  if (terrace_load(argv[1], -1, &model) != TERRACE_BAD_INPUT) return 1;
  if (terrace_load(argv[1], 2, &model) || terrace_load(argv[2], 0, &other)) return 2;

  float x[] = {1, 2, 3, 4, 5, 6}, own[4];
  terrace_tensor input = {x, TERRACE_FLOAT32, 2, {3, 2}}, output = {0};
  if (terrace_run(model, &input, 1, &output, 1) != TERRACE_BAD_INPUT || output.data) return 3;
  puts(terrace_last_error());

  input = (terrace_tensor){x, TERRACE_FLOAT32, 2, {2, 3}};
  if (terrace_run(model, &input, 0, &output, 1) != TERRACE_BAD_INPUT) return 4;
  puts(terrace_last_error());
  if (terrace_run(NULL, &input, 1, &output, 1) != TERRACE_BAD_INPUT) return 4;
  if (terrace_run(model, &input, 1, &output, 1) != TERRACE_OK) return 5;
  float *y = output.data;
  printf("%dx%d: ", (int)output.shape[0], (int)output.shape[1]);
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  terrace_close(model);

  terrace_tensor negated = {own, TERRACE_FLOAT32, 2, {2, 2}};
  if (terrace_run(other, &output, 1, &negated, 1) != TERRACE_OK) return 6;
  printf("%g %g %g %g\n", own[0], own[1], own[2], own[3]);
  terrace_free(&output);
  terrace_free(NULL);
  terrace_close(other);
  return output.data != NULL;
}
"""


def test_a_c_program_runs_two_models(tmp_path):
    first, second, w = tmp_path / "a", tmp_path / "b", np.arange(6, dtype=np.float32).reshape(3, 2)
    terrace.compile(parse("(float[n,3] x) => (float[n,2] y) { y = MatMul(x, w) }", w=w)).save(first)
    terrace.compile(parse("(float[n,2] x) => (y) { y = Neg(x) }")).save(second)
    (loader,) = first.glob("libterrace-*.so")
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{first}"]
    flags += [f"-DFORMAT_VERSION={FORMAT_VERSION}"]
    command = ["cc", *flags, "main.c", loader, f"-Wl,-rpath,{first}", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./main", first, second], cwd=tmp_path, text=True)
    assert printed.splitlines() == [
        "input 'x' has shape (3, 2), but (n, 3) is expected",
        "the call has 0 inputs and 1 outputs, but the model has 1 and 1",
        "2x2: 16 22 34 49",
        "-16 -22 -34 -49",
    ]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two words модель")
    terrace.compile(small_models.selecting()[0]).save(folder / "model")
    return c_programs.build_example(folder / "model", folder / "build"), folder / "model"


@pytest.mark.parametrize("rows", [0, 1, 77])
def test_the_example_gives_outputs_whose_size_depends_on_data(example, rows):
    model, inputs = terrace.load(example[1]), small_models.selecting()[1](rows)
    outputs, lines = c_programs.run_example(*example, inputs)
    for actual, expected in zip(outputs, model(*inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert lines[:3] == [f"target {model.target}", "input x: <n> 64", "input picks: 2"]
    assert re.fullmatch(r"output rows: <_\d> 64", lines[3])


def test_the_example_shows_an_error_and_needs_only_the_c_library(example):
    with pytest.raises(RuntimeError, match="status 1: run_model: index 64 is out of range"):
        c_programs.run_example(*example, [random((2, 64)), np.array([0, 64])])
    for path in (example[0], *example[1].glob("*.so")):
        needed = re.findall(r"NEEDED.*\[(\w+)", subprocess.getoutput(f"readelf -d '{path}'"))
        assert set(needed) <= {"libterrace", "libc", "libm", "libdl", "libpthread", "ld"}
        assert needed


def test_c_gets_names_as_they_are(example, tmp_path):
    name, source = 'a"\\b%s\t/*é名🙂', parse("(float[2] x) => (y) { y = Neg(x) }")
    source.graph.input[0].name = source.graph.node[0].input[0] = name
    terrace.compile(source).save(tmp_path)
    (y,), lines = c_programs.run_example(example[0], tmp_path, [np.float32([1, 2])])
    assert lines[1] == f"input {name}: 2"
    assert_matches(y, np.float32([-1, -2]))
