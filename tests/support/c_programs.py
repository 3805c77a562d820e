"""Running saved models with no Python in the process, here or under qemu."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from terrace.loading.manifest import read_manifest

HERE = platform.machine()
EXAMPLE = Path(__file__).parents[2] / "examples" / "c"


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} not found; .ci/run installs them")


needs_arm = needs("aarch64-linux-gnu-gcc", "qemu-aarch64")


def qemu(machine, cpu):
    root = ["-L", f"/usr/{machine}-linux-gnu"] * (machine != HERE)
    return [shutil.which(f"qemu-{machine}"), *root, "-cpu", cpu]


def build_example(saved, folder, machine=HERE):
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
    flags = [f"-DMODEL={saved}", "-DCMAKE_C_FLAGS=-Wall -Wextra -pedantic -Werror"]
    if machine != HERE:
        flags += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={machine}"]
        flags += [f"-DCMAKE_C_COMPILER={machine}-linux-gnu-gcc"]
    for words in (["-S", EXAMPLE, "-B", folder, *flags], ["--build", folder]):
        done = subprocess.run([cmake, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder / "run_model"


def run_example(program, saved, inputs, launcher=()):
    """The outputs, and the lines that describe the model."""
    folder, words = program.parent, []
    for number, array in enumerate(map(np.asarray, inputs)):
        (folder / f"input{number}.bin").write_bytes(array.tobytes())
        words += [f"input{number}.bin", ",".join(map(str, array.shape))]
    command = [*launcher, program, saved, *words]
    done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    specs, lines = read_manifest(saved).outputs, done.stdout.splitlines()
    outputs = [
        np.fromfile(folder / name.removesuffix(":"), spec.dtype).reshape(list(map(int, shape)))
        for spec, (_, name, *shape) in zip(specs, map(str.split, lines[-len(specs) :]), strict=True)
    ]
    return outputs, lines[: -len(specs)]


def results_from_c(model, inputs, folder):
    model.save(folder / "model")
    program = build_example(folder / "model", folder / "build")
    return run_example(program, folder / "model", inputs)[0]
