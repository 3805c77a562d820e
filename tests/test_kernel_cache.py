"""Kernels are compiled apart, on several cores, and once for all the models that have them."""

import platform
import sys

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.caching import records
from terrace.codegen import assembling, llvm_worker

X = random((3, 40))


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("TERRACE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def built(monkeypatch):
    """Compiles two layers and checks them. Gives how many objects this process had to make."""
    compile_text, texts = llvm_worker.compile_text, []
    monkeypatch.setattr(llvm_worker, "compile_text", lambda *x: texts.append(x) or compile_text(*x))

    def count(seed=0, least=0.0, **arguments):
        texts.clear()
        v, w = random((40, 30), seed=seed), random((30, 20), seed=seed)
        graph = """(float[3,40] x) => (float[3,20] y) {
            p = MatMul(x, v)  q = MatMul(p, w)  y = Max(q, least)
        }"""
        model = terrace.compile(parse(graph, v=v, w=w, least=np.float32(least)), **arguments)
        assert_matches(model(X), np.maximum(X @ v @ w, np.float32(least)))
        return len(texts)

    return count


def test_only_what_is_new_is_built(built):
    assert built() == 3  # The host and two kernels.
    assert built(seed=1) == 0
    assert built(least=0.25) == 2  # The second kernel, and the host that names it.


def test_another_processor_shares_nothing(built):
    built()
    assert built(target="cpu:x86-64" if platform.machine() == "x86_64" else "cpu:generic") == 3


def test_cache_false_neither_writes_nor_reads(built, kernels):
    built(cache=False)
    assert not kernels.exists()
    assert [built(), built(cache=False)] == [3, 3]


def test_a_damaged_or_misplaced_object_is_built_again(built, kernels):
    built()
    first, second, third = sorted(kernels.iterdir())
    first.write_bytes(first.read_bytes()[:-1])
    second.write_bytes(third.read_bytes())
    assert [built(seed=1), built(seed=2)] == [2, 0]


def test_the_folder_is_kept_small(built, kernels, monkeypatch):
    built()
    limit = sum(path.stat().st_size for path in kernels.iterdir())
    monkeypatch.setattr(records, "LIMIT_BYTES", limit)
    built(least=0.25)
    assert 0 < sum(path.stat().st_size for path in kernels.iterdir()) <= limit


@pytest.fixture
def only_workers(monkeypatch):
    monkeypatch.setattr(assembling, "_LEAST_SHARE", 1)
    monkeypatch.setattr(assembling, "usable_cores", lambda: 3)
    monkeypatch.setattr(assembling.Assembler, "_take", lambda self: None)


def test_workers_make_the_objects(built, only_workers):
    assert built() == 0


@pytest.mark.parametrize("executable", [None, "/bin/false", "/bin/echo"])
def test_what_no_worker_can_make_is_made_here(built, only_workers, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert built() == 3
