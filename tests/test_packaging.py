"""Installing Terrace as a user would, and using it far from the checkout, without PyTorch."""

import json
import os
import pickle
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import terrace
from support import small_models
from support.arrays import assert_matches, random
from support.onnx_models import parse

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
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


def assert_installs_and_works(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    scripts = folder / "env" / "bin"
    run(scripts / "pip", "install", "--no-compile", requirement, cwd=folder)
    x, w = random((5, 8)), random((8, 4))
    graph = "(float[n,8] x) => (float[n,4] y) { p = MatMul(x, w) y = Relu(p) }"
    onnx.save(parse(graph, w=w), folder / "net.onnx")
    np.save(folder / "x.npy", x)

    run(scripts / "python", "-c", SCRIPT, cwd=folder)
    assert_matches(np.load(folder / "y.npy"), np.maximum(x @ w, 0))

    run(scripts / "terrace", "compile", "net.onnx", cwd=folder)
    printed = run(scripts / "terrace", "run", "net.terrace", "x.npy", "--json", cwd=folder)
    assert_matches(np.float32(json.loads(printed)["outputs"][0]["values"]), np.maximum(x @ w, 0))


def test_the_wheel_holds_the_packages_and_the_runtime_only(wheel):
    assert "-py3-none-linux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.endswith("/")}
    metadata = {name for name in names if ".dist-info/" in name}
    assert any(name.endswith("/LICENSE") for name in metadata)
    assert {name.partition("/")[0] for name in names - metadata} == PACKAGES
    sources = {name for name in names if name.endswith((".c", ".h"))}
    assert {"terrace/native/terrace.h", "terrace/native/loader/api.c"} <= sources
    assert {name for name in names - metadata - sources if not name.endswith(".py")} == {
        "terrace/native/libterrace_runtime.a",
        "terrace/native/libterrace_cuda_runtime.a",
        "terrace/native/libterrace_emulator.a",
        f"terrace/native/libterrace-{platform.machine()}.so",
        *(f"{package}/py.typed" for package in PACKAGES),
    }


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


def test_installing_the_wheel(wheel, tmp_path):
    assert_installs_and_works(wheel, tmp_path)


def test_installing_from_git(tmp_path):
    assert_installs_and_works(f"git+{CHECKOUT.as_uri()}", tmp_path)
