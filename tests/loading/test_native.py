"""The C interface, and its agreement with the Python on either side of it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np

import terrace
from support.onnx_models import parse
from terrace.loading import native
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
    assert declared == native.MAX_RANK == abi.MAX_RANK


PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>

#include "terrace.h"

int main(int argc, char **argv) {
  terrace_model *model;
  if (argc != 2 || terrace_open("absent.bin", 1, &model) != TERRACE_BAD_MODEL) return 1;
  if (terrace_open(argv[1], 2, &model) != TERRACE_OK) return 2;

  float x[] = {1, 2, 3, 4, 5, 6}, own[4];
  terrace_tensor input = {x, TERRACE_FLOAT32, 2, {3, 2}}, output = {0};
  if (terrace_run(model, &input, 1, &output, 1) != TERRACE_BAD_INPUT || output.data) return 3;
  puts(terrace_last_error());

  input = (terrace_tensor){x, TERRACE_FLOAT32, 2, {2, 3}};
  if (terrace_run(model, &input, 0, &output, 1) != TERRACE_BAD_INPUT) return 4;
  if (terrace_run(model, &input, 1, &output, 1) != TERRACE_OK) return 5;
  float *y = output.data;
  printf("%dx%d: ", (int)output.shape[0], (int)output.shape[1]);
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  free(y);

  output.data = own;
  if (terrace_run(model, &input, 1, &output, 1) != TERRACE_OK) return 6;
  printf("%g %g %g %g\n", own[0], own[1], own[2], own[3]);
  terrace_close(model);
  return 0;
}
"""


def test_a_c_program_runs_a_saved_model(tmp_path):
    saved, w = tmp_path / "model", np.arange(6, dtype=np.float32).reshape(3, 2)
    terrace.compile(parse("(float[n,3] x) => (float[n,2] y) { y = MatMul(x, w) }", w=w)).save(saved)
    (library,) = saved.glob("*.so")
    (tmp_path / "main.c").write_text(PROGRAM)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{saved}"]
    subprocess.run([*compiler, *flags, "main.c", library, "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./main", saved / "weights.bin"], cwd=tmp_path, text=True)
    assert printed.splitlines() == [
        "input 'x' has shape (3, 2), but (n, 3) is expected",
        "2x2: 16 22 34 49",
        "16 22 34 49",
    ]
