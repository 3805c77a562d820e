"""The loader and a model's runtime, compiled from their sources with the sanitizers."""

import platform
import subprocess
from pathlib import Path

import pytest

from support import small_models
from support.damaged_manifests import damaged_copies
from terrace.driver import compiler
from terrace.frontends.request import Request


@pytest.mark.parametrize(
    "sanitizers", ["address,undefined", pytest.param("thread", marks=pytest.mark.slow)]
)
def test_the_runtime_is_clean(sanitizers, tmp_path, monkeypatch):
    cc = ["cc", "-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    monkeypatch.setenv(f"CC_{platform.machine()}", " ".join(cc))
    saved, settings = tmp_path / "model", compiler.Settings()
    with compiler.compiling():  # Python has no sanitizer, and so must not load the result.
        module = compiler.import_model(Request(small_models.selecting()[0]), settings).module
        compiler.write_model(module, saved, settings)
    mark = b"__asan_report" if "address" in sanitizers else b"__tsan_write"
    assert [mark in path.read_bytes() for path in saved.glob("*.so")] == [True, True]

    (loader,) = saved.glob("libterrace-*.so")
    sources = [Path(__file__).with_name("stress.c"), loader, f"-I{saved}", f"-Wl,-rpath,{saved}"]
    subprocess.run([*cc, *sources, "-pthread", "-o", tmp_path / "stress"], check=True)
    # Older sanitizers cannot place their shadow memory among widely randomized addresses.
    fixed = ["setarch", platform.machine(), "-R"]
    launcher = fixed if subprocess.run([*fixed, "true"]).returncode == 0 else []
    damaged = damaged_copies(saved, tmp_path / "damaged", 1000)
    command = [*launcher, tmp_path / "stress", saved, *damaged]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert 500 < int(done.stdout.split()[0]) < 1000
