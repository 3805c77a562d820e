"""Reusing earlier compiles."""

import ctypes
import gc
import os
import platform
import signal
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.caching import models
from terrace.codegen import host, linking
from terrace.driver import compiler
from terrace.loading.scratch import scratch_folder

X = random((2, 1000))  # Wide enough that the weight is not written into the IR.


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TERRACE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: set((tmp_path / "cache" / "models").glob("*"))


@pytest.fixture
def is_hit(monkeypatch):
    """Compiles a model and checks its answer. It is a hit if nothing had to be linked."""
    link, linked = linking.link, []
    monkeypatch.setattr(linking, "link", lambda *given: linked.append(given) or link(*given))

    def compile_and_check(seed=0, source=None, **arguments):
        linked.clear()
        model = terrace.compile(source or adding(seed), **arguments)
        assert_matches(model(X), X + random((1000,), seed=seed))
        return not linked

    return compile_and_check


def adding(seed):
    graph = "(float[n,1000] x) => (float[n,1000] y) { y = Add(x, w) }"
    return parse(graph, w=random((1000,), seed=seed))


def size_of(entry):
    return sum(file.stat().st_size for file in entry.iterdir())


def test_the_same_model_hits_whatever_the_threads(is_hit):
    assert [is_hit(threads=1), is_hit(threads=2)] == [False, True]


def test_other_weights_shapes_ranges_or_target_miss(is_hit):
    assert not is_hit()
    assert not is_hit(seed=1)
    assert not is_hit(shapes={"x": (2, 1000)})
    assert not is_hit(shapes={"x": (terrace.Dim("n", max=9), 1000)})
    assert not is_hit(target="cpu:x86-64" if platform.machine() == "x86_64" else "cpu:generic")
    assert is_hit()


def test_another_linker_misses(is_hit, monkeypatch):
    is_hit()
    monkeypatch.setenv("CC", "cc -s")
    assert [is_hit(), is_hit()] == [False, True]


def test_ir_whose_weight_file_has_changed_misses(is_hit, tmp_path):
    path = tmp_path / "model.mlir"
    for seed in (0, 1):
        path.write_text(terrace.lower(adding(seed), until="import", weights=tmp_path / "weights"))
        assert not is_hit(seed, path)


def test_cache_false_neither_writes_nor_reads(is_hit, entries):
    is_hit(cache=False)
    assert not entries()
    is_hit()
    assert not is_hit(cache=False)


def test_asking_for_dumps_compiles_again(is_hit, tmp_path):
    is_hit()
    assert not is_hit(options=terrace.Options(dump_dir=tmp_path / "ir"))
    assert (tmp_path / "ir" / "model.ll").exists()


@pytest.mark.parametrize("pattern", ["manifest.json", "weights.bin", "model-*.so", "terrace.h"])
def test_a_damaged_entry_is_replaced(is_hit, entries, pattern):
    is_hit()
    (entry,) = entries()
    (path,) = entry.glob(pattern)
    size = path.stat().st_size
    path.unlink()
    if pattern != "terrace.h":
        path.write_bytes(bytes(size))
    assert [is_hit(), is_hit()] == [False, True]


def test_a_cache_that_cannot_be_written_is_done_without(is_hit, tmp_path):
    (tmp_path / "cache").touch()  # Unlike a permission, this stops root too.
    assert [is_hit(), is_hit()] == [False, False]


def test_the_least_recently_used_entry_is_evicted(is_hit, entries, monkeypatch):
    is_hit(seed=0)
    (first,) = entries()
    is_hit(seed=1)
    (second,) = entries() - {first}
    os.utime(first, (1, 1))
    os.utime(second, (2, 2))
    assert is_hit(seed=0)
    monkeypatch.setattr(models, "LIMIT_BYTES", int(2.5 * size_of(first)))
    is_hit(seed=2)
    assert len(entries()) == 2
    assert first in entries()


def test_a_model_too_large_to_keep_works_and_evicts_nothing(is_hit, entries, monkeypatch, tmp_path):
    is_hit()
    (small,) = entries()
    monkeypatch.setattr(models, "LIMIT_BYTES", 2 * size_of(small))
    w = random((size_of(small),))
    graph = f"(float[1] x) => (float[{len(w)}] y) {{ y = Add(x, w) }}"
    terrace.compile(parse(graph, w=w)).save(tmp_path / "large")
    assert entries() == {small}
    assert_matches(terrace.load(tmp_path / "large")([1.0]), w + 1)


@pytest.fixture
def is_imported(is_hit, monkeypatch):
    read, imported = compiler.import_source, []
    monkeypatch.setattr(compiler, "import_source", lambda x: imported.append(x) or read(x))

    def compile_and_check(*given, **arguments):
        imported.clear()
        is_hit(*given, **arguments)
        return bool(imported)

    return compile_and_check


def save(seed, path, is_external=False):
    """With the same size and time, whatever the seed."""
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(adding(seed), path, save_as_external_data=is_external, location="data")
    for file in path.parent.iterdir():
        os.utime(file, (1, 1))
    return path


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_is_found_by_its_content(is_imported, tmp_path, is_external):
    path = save(0, tmp_path / "a.onnx", is_external)
    assert [is_imported(0, path), is_imported(0, path)] == [True, False]
    assert not is_imported(0, path.rename(tmp_path / "b.onnx"))
    assert is_imported(1, save(1, path, is_external))
    assert not is_imported(1, path)


def test_a_file_is_imported_again_for_other_arguments(is_imported, tmp_path):
    path = save(0, tmp_path / "a.onnx")
    for arguments in (
        {},
        {"shapes": {"x": (2, 1000)}},
        {"shapes": {"x": (terrace.Dim("n", max=9), 1000)}},
        {"shapes": {"x": (terrace.Dim("n", max=8), 1000)}},
        {"options": terrace.Options(winograd=False)},
        {"outputs": ["y"]},
    ):
        assert [is_imported(0, path, **arguments) for _ in range(2)] == [True, False]


def test_a_file_is_imported_again_in_other_surroundings(is_imported, tmp_path, monkeypatch):
    path = save(0, tmp_path / "a.onnx")
    is_imported(0, path)
    monkeypatch.setenv("CC", "cc -s")
    assert is_imported(0, path)
    (folder := tmp_path / "cache" / "tuning" / "any").mkdir(parents=True)
    (folder / "result.json").write_text("{}")
    assert is_imported(0, path)
    other = host.processor()._replace(l2_bytes=1)
    monkeypatch.setattr(host, "processor", lambda: other)
    assert [is_imported(0, path), is_imported(0, path)] == [True, False]


def test_a_file_in_the_cache_is_opened_without_the_compiler(tmp_path, entries):
    terrace.compile(path := save(0, tmp_path / "a.onnx"), shapes={"x": (2, 1000)})
    program = f"""
import sys, terrace
assert terrace.compile({str(path)!r}, shapes={{"x": (2, 1000)}}).inputs[0].shape == (2, 1000)
assert not {{"torch_mlir", "sympy", "onnx", "ml_dtypes"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    (entry,) = entries()
    (entry / "weights.bin").unlink()
    (entry / "weights.bin").write_bytes(bytes(4000))
    assert_matches(terrace.compile(path, shapes={"x": (2, 1000)})(X), X + random((1000,)))


def test_a_file_that_changes_while_it_is_compiled(is_imported, tmp_path, monkeypatch):
    path, read = save(0, tmp_path / "a.onnx"), compiler.import_source
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "import_source", lambda x: save(1, path) and read(x))
        terrace.compile(path)
    assert is_imported(0, save(0, path))


@pytest.mark.parametrize("kind", ["external data", "parameter", "constant"])
def test_weights_that_change_while_they_are_compiled(is_hit, tmp_path, monkeypatch, kind):
    import torch

    weights, arguments = random((1000,)), {}
    if kind == "external data":
        source = save(0, tmp_path / "a.onnx", is_external=True)
        weights = np.memmap(tmp_path / "data", np.float32, "r+")
    elif kind == "parameter":
        source, arguments = torch.nn.Module().eval(), {"example_inputs": (torch.from_numpy(X),)}
        source.w = torch.nn.Parameter(torch.from_numpy(weights))
        source.forward = lambda x: x + source.w
    else:
        source = parse("(float[n,1000] x, float[1000] w) => (y) { y = Add(x, w) }")
        arguments = {"constants": {"w": weights}}
    write = compiler.write_model
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "write_model", lambda *given: weights.fill(7) or write(*given))
        terrace.compile(source, **arguments)
    weights[:] = random((1000,))
    is_hit(0, source, **arguments)


def test_missing_external_data_is_an_error_even_when_cached(tmp_path):
    terrace.compile(path := save(0, tmp_path / "a.onnx", is_external=True))
    (tmp_path / "data").unlink()
    with pytest.raises(terrace.InvalidModelError, match="is missing"):
        terrace.compile(path)


KILLED = """
import os, signal, sys, terrace
from terrace.caching import models
models.Path.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
terrace.compile(sys.argv[1])
"""


def test_the_next_compile_clears_away_what_a_killed_one_left(tmp_path, monkeypatch):
    def folders():
        return {*tmp_path.glob("terrace-*"), *tmp_path.glob("cache/incoming-*")}

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    (source := tmp_path / "model.onnx").write_bytes(adding(0).SerializeToString())
    assert subprocess.run([sys.executable, "-c", KILLED, source]).returncode == -signal.SIGKILL
    assert len(folders()) == 2
    (mine := tmp_path / "terrace-scratch-pad" / "notes").mkdir(parents=True)
    with scratch_folder() as in_use:
        (in_use / "weights.bin").touch()
        terrace.compile(source)
        assert folders() == {mine.parent, in_use}


class _Heap(ctypes.Structure):
    """glibc's `mallinfo2`, whose fifth and eighth numbers count the bytes in use."""

    _fields_ = (("numbers", ctypes.c_size_t * 10),)


def test_a_compile_gives_its_memory_back():
    def in_use_after_compiling():
        terrace.compile(adding(0), cache=False)
        gc.collect()
        numbers = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))().numbers
        return numbers[4] + numbers[7]

    assert min(np.diff([in_use_after_compiling() for _ in range(5)])[1:]) < 10_000
