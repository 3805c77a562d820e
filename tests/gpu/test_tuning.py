"""The tuner on a GPU: its alternatives give the same bits, and what it finds is used again."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch_mlir import ir

import terrace
from support.gpu import EMULATED
from support.torch_models import Function, tensor
from terrace.tuning.search import Search
from terrace.tuning.store import Store
from terrace_dialects.workspace import Workspace
from terrace_passes.gpu.tuning import TUNING

MODULE = Function(lambda x, w: F.scaled_dot_product_attention(*(x @ w).unbind(0)))
ARGUMENTS = tensor(3, 2, 140, 200).half(), tensor(200, 32).half() / 16


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("TERRACE_CACHE_DIR", str(tmp_path))
    return tmp_path / "tuning"


@pytest.mark.slow
def test_what_is_faster_is_kept_apart_from_real_results_and_used_again(results, monkeypatch):
    untuned = terrace.compile(MODULE, ARGUMENTS, **EMULATED)(*ARGUMENTS)
    monkeypatch.setattr(Search, "_compare", lambda self, *_: dict.fromkeys(self._best, 0.5))
    tuned = terrace.compile(MODULE, ARGUMENTS, tune=0.1, **EMULATED)
    assert torch.equal(tuned(*ARGUMENTS), untuned)
    assert [folder.name for folder in results.iterdir()] == ["sm_80-emulated"]
    stored = [json.loads(path.read_text())["schedules"] for path in results.glob("*/*.json")]
    assert len(stored) == 2

    def tiled():
        return terrace.lower(MODULE, ARGUMENTS, until="tile", target=EMULATED["target"])

    usual = tiled()
    (results / "sm_80-emulated").rename(results / "sm_80")
    assert tiled() != usual


@pytest.mark.sweep
def test_the_search_runs_on_the_times_of_events(results):
    tuned = terrace.compile(MODULE, ARGUMENTS, tune=0.1, **EMULATED)
    torch.testing.assert_close(tuned(*ARGUMENTS), MODULE(*ARGUMENTS), rtol=5e-3, atol=5e-3)


@pytest.mark.sweep
def test_every_neighbour_gives_the_same_bits(results, gpu):
    expected = terrace.compile(MODULE, ARGUMENTS, **gpu)(*ARGUMENTS)
    with Workspace():
        module = ir.Module.parse(
            terrace.lower(MODULE, ARGUMENTS, until="fuse", target=gpu["target"])
        )
        store = Store(results.parent, TUNING, module, gpu["emulate"])
        near = {key: x.neighbours(x.default) for key, x in TUNING.tunables(module).items()}
    assert all(near.values())
    for turn in range(max(map(len, near.values()))):
        for key, choices in near.items():
            store.put(key, choices[turn % len(choices)])
        assert torch.equal(terrace.compile(MODULE, ARGUMENTS, **gpu)(*ARGUMENTS), expected)
