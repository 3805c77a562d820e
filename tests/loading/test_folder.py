"""Saving a model, and loading it again."""

import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace import InputError, InvalidModelError, UnsupportedError

W, X = random((40, 40)), random((2, 40))  # Small constants would be part of the code.


@pytest.fixture(scope="module")
def model():
    return terrace.compile(parse("(float[n,40] x) => (float[n,40] y) { y = MatMul(x, w) }", w=W))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.terrace")
    return tmp_path / "model.terrace"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["m", "new/folders/m", "two words", "модель 模型", "a'b\"%s$(c)"])
def test_round_trip(model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    model.save(name)
    loaded = terrace.load(name, threads=1)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert_matches(loaded(X), X @ W)


def test_saving_over_an_earlier_model_disturbs_none_that_is_loaded(saved):
    earlier = terrace.load(saved)
    terrace.compile(parse("(float[n,40] x) => (float[n,40] y) { y = Neg(x) }")).save(saved)
    assert_matches(terrace.load(saved)(X), -X)
    assert_matches(earlier(X), X @ W)
    assert len(list(saved.glob("*.so"))) == 1
    assert list(saved.parent.iterdir()) == [saved]


def test_a_loaded_model_saves_over_its_own_folder_or_without_it(saved):
    loaded = terrace.load(saved)
    loaded.save(saved)
    shutil.rmtree(saved)
    loaded.save(saved)
    assert_matches(terrace.load(saved)(X), X @ W)


@pytest.mark.parametrize("file", ["place", "place/notes.txt", "place/manifest.json"])
def test_saving_never_replaces_what_is_not_a_model(model, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("{}")
    with pytest.raises(InputError, match="not a Terrace model, so it is left alone"):
        model.save(tmp_path / "place")
    assert contents(tmp_path) == {tmp_path / file: b"{}"}


def test_saving_never_deletes_a_file_that_was_put_beside_a_model(model, saved):
    (saved / "labels.txt").write_text("cat")
    before = contents(saved)
    with pytest.raises(InputError, match=r"would delete 'labels\.txt'"):
        model.save(saved)
    assert contents(saved) == before


def test_a_place_that_cannot_be_written(model, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(terrace.ResourceError, match="cannot save the model"):
        model.save(tmp_path / "file" / "model")


@pytest.mark.parametrize("path", [None, 3, ""])
def test_what_is_not_a_path(model, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (model.save, terrace.load):
        with pytest.raises(InputError, match="must be a path"):
            use(path)


def test_loading_what_is_not_a_model(tmp_path):
    (tmp_path / "m.onnx").touch()
    for name, reason in (("q", "no such folder"), ("m.onnx", "it is a file"), (".", "manifest")):
        with pytest.raises(InvalidModelError, match=f"not a saved Terrace model: .*{reason}"):
            terrace.load(tmp_path / name)


@pytest.mark.parametrize("pattern", ["manifest.json", "weights.bin", "*.so", "terrace.h"])
def test_a_missing_file_is_named(saved, pattern):
    (path,) = saved.glob(pattern)
    path.unlink()
    with pytest.raises(InvalidModelError, match=path.name):
        terrace.load(saved)


@pytest.mark.parametrize("pattern", ["manifest.json", "weights.bin", "*.so"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: bytes([data[0] ^ 1]) + data[1:]],
    ids=["truncated", "flipped"],
)
def test_a_damaged_file_is_named(saved, pattern, damage):
    (path,) = saved.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InvalidModelError, match=path.name):
        terrace.load(saved)


@pytest.mark.parametrize(
    "changes",
    [
        {"inputs": None},
        {"inputs": []},
        {"outputs": [{"name": "y", "dtype": "float33", "shape": []}]},
        {"structure": {}},
        {"structure": {"positional": 1, "parameters": [["x", {"tensor": 0}]], "result": 0}},
        {"cpu_flags": None},
    ],
)
def test_a_manifest_that_makes_no_sense(saved, changes):
    edit_manifest(saved, **changes)
    with pytest.raises(InvalidModelError, match=r"manifest\.json is damaged"):
        terrace.load(saved)


def test_a_newer_format(saved):
    edit_manifest(saved, version=999)
    with pytest.raises(InvalidModelError, match=r"format version 999.*upgrade Terrace"):
        terrace.load(saved)


def test_another_architecture(saved):
    edit_manifest(saved, machine="vax")
    with pytest.raises(UnsupportedError, match="the model is for vax"):
        terrace.load(saved)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has optional features")
def test_a_feature_that_the_processor_lacks(saved):
    edit_manifest(saved, cpu_flags=["sse2", "avx9000"])
    with pytest.raises(UnsupportedError, match="this processor lacks avx9000;"):
        terrace.load(saved)


def test_loading_and_running_import_only_numpy(saved):
    script = """
import sys
import numpy as np
before = set(sys.modules)
import terrace
print(terrace.load(sys.argv[1])(np.ones((1, 40), np.float32))[0, 0])
new = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(new - sys.stdlib_module_names - {"numpy"}))
"""
    value, packages = subprocess.check_output(
        [sys.executable, "-c", script, saved], text=True
    ).splitlines()
    assert_matches(np.float32(value), W[:, 0].sum())
    assert packages == "terrace"
