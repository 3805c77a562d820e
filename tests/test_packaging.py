"""Installing Terrace as a user would, and using it far from the checkout, without PyTorch."""

import json
import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision

import terrace
from support import c_programs, small_models
from support.arrays import assert_matches, random
from support.c_programs import needs_arm, qemu
from support.onnx_models import parse
from support.torch_models import tensor
from support.zoo import enliven

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
PACKAGES = {"terrace", "terrace_dialects", "terrace_passes", "terrace_tools"}
SCRIPT = """
import importlib.util, sys
import numpy as np
import terrace
assert importlib.util.find_spec("torch") is None
assert terrace.__file__.startswith(sys.prefix)
np.save("y.npy", terrace.compile("net.onnx", cache=False)(np.load("x.npy")))
"""


def run(*command, cwd):
    """Git is the only program on the path, and no variable names a compiler."""
    if not (programs := cwd / "programs").exists():
        programs.mkdir()
        (programs / "git").symlink_to(shutil.which("git"))
    hidden = {"PYTHONPATH", "CC", "CC_x86_64", "CC_aarch64"}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment["PATH"] = str(programs)
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from the sdist, as `make wheel` builds it."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_the_packages_and_the_runtime_only(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    metadata = {name for name in names if ".dist-info/" in name}
    assert any(name.endswith("/LICENSE") for name in metadata)
    assert {name.partition("/")[0] for name in names - metadata} == PACKAGES
    sources = {name for name in names if name.endswith((".c", ".h"))}
    assert {"terrace/native/terrace.h", "terrace/native/loader/api.c"} <= sources
    machines, stubs = ("x86_64", "aarch64"), ("c", "m", "pthread", "dl", "ld")
    assert {name for name in names - metadata - sources if not name.endswith(".py")} == {
        f"terrace/native/{platform.machine()}/libterrace_cuda_runtime.a",
        f"terrace/native/{platform.machine()}/libterrace_emulator.a",
        *(f"terrace/native/{machine}/libterrace_runtime.a" for machine in machines),
        *(f"terrace/native/{machine}/lib{name}.stub" for machine in machines for name in stubs),
        *(f"terrace/native/libterrace-{machine}.so" for machine in machines),
        *(f"{package}/py.typed" for package in PACKAGES),
    }


def test_auditwheel_agrees_with_the_wheels_tag(wheel, tmp_path):
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    report = run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=tmp_path)
    oldest = re.search(r'platform tag: "manylinux_2_(\d+)_', " ".join(report.split()))
    assert int(oldest[1]) <= 28


def test_a_saved_model_needs_only_numpy_and_terrace(wheel, tmp_path):
    source, inputs = small_models.convolutional()
    model = terrace.compile(source)
    model.save(tmp_path / "model")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    np.save(tmp_path / "x.npy", *inputs(3))
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / "bin"
    run(scripts / "pip", "install", "--no-compile", "--no-deps", "numpy", wheel, cwd=tmp_path)
    script = """
import pickle, numpy as np, terrace
models = terrace.load("model"), pickle.load(open("model.pickle", "rb"))
np.save("y.npy", [model(np.load("x.npy")) for model in models])
try:
    terrace.compile("model.onnx")
except terrace.ResourceError as error:
    print(error)
"""
    assert "install Terrace with its dependencies" in run(
        scripts / "python", "-c", script, cwd=tmp_path
    )
    assert_matches(np.load(tmp_path / "y.npy"), np.stack([model(*inputs(3))] * 2), tolerance=0)


def assert_runs_resnet18_here_and_on_aarch64(scripts, folder):
    """The image is small, since qemu is slow."""
    torch.manual_seed(0)
    module, x = enliven(torchvision.models.resnet18(), tensor(8, 3, 64, 64)), tensor(1, 3, 64, 64)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), folder / "net.onnx", dynamo=False)
    np.save(folder / "x.npy", x)
    run(scripts / "python", "-c", SCRIPT, cwd=folder)
    assert_matches(np.load(folder / "y.npy"), module(x), tolerance=1e-4)

    run(scripts / "terrace", "compile", "net.onnx", "--target", "cpu:aarch64", cwd=folder)
    program = c_programs.build_example(folder / "net.terrace", folder / "build", "aarch64")
    launcher = qemu("aarch64", "cortex-a53")
    (y,), _ = c_programs.run_example(program, folder / "net.terrace", [x], launcher)
    assert_matches(y, module(x), tolerance=1e-4)


def assert_the_command_works(scripts, folder):
    x, w = random((5, 8)), random((8, 4))
    graph = "(float[n,8] x) => (float[n,4] y) { p = MatMul(x, w) y = Relu(p) }"
    onnx.save(parse(graph, w=w), folder / "small.onnx")
    np.save(folder / "x.npy", x)
    run(scripts / "terrace", "compile", "small.onnx", cwd=folder)
    printed = run(scripts / "terrace", "run", "small.terrace", "x.npy", "--json", cwd=folder)
    assert_matches(np.float32(json.loads(printed)["outputs"][0]["values"]), np.maximum(x @ w, 0))


@needs_arm
def test_installing_the_wheel_and_then_from_git_with_no_compiler(wheel, tmp_path):
    """The two share an environment, since the dependencies take long to install."""
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / "bin"
    run(scripts / "pip", "install", "--no-compile", wheel, cwd=tmp_path)
    assert_runs_resnet18_here_and_on_aarch64(scripts, tmp_path)

    run(scripts / "pip", "uninstall", "--yes", "terrace", cwd=tmp_path)
    run(scripts / "pip", "install", "--no-compile", f"git+{CHECKOUT.as_uri()}", cwd=tmp_path)
    assert_the_command_works(scripts, tmp_path)
