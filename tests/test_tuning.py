import json
import math
import re
import shlex
import tempfile
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from torch_mlir import ir

import terrace
from support.arrays import random
from support.onnx_models import assert_matches_reference, parse
from terrace.caching.folder import location
from terrace.tuning import plans, search, trials
from terrace.tuning.store import Store
from terrace_dialects import bindings
from terrace_dialects.workspace import Workspace
from terrace_passes import decisions
from terrace_passes.cpu import tuning
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.cpu.tuning import neighbours
from terrace_tools import cli

MODEL = parse(
    """(float[batch, 8, 20, 20] x) => (float[batch, 24, 20, 20] y) {
        sums = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Softmax<axis = 1>(sums)
    }""",
    w=random((24, 8, 3, 3)),
)
SHAPES = {"x": (terrace.Dim("batch", typical=3), 8, 20, 20)}
PRODUCT = parse("(float[40, 24] x) => (float[40, 48] y) { y = MatMul(x, w) }", w=random((24, 48)))


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """Lists the stored results. No test here depends on which schedule is really faster."""
    monkeypatch.setenv("TERRACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(trials, "MEASURING_SECONDS", 0)
    monkeypatch.setattr(plans, "LEAST_GAIN", 1)
    return lambda: sorted(tmp_path.glob("tuning/*/*.json"))


def gaining(share):
    return mock.patch.object(search, "LEAST_GAIN", share)


def tiled(model=MODEL, shapes=SHAPES):
    return terrace.lower(model, until="tile", shapes=shapes)


def other_code(steps, current, target):
    """A tile or a vector that outgrows its loop leaves the code as it is. A prefetch never does."""
    found, prefetches = neighbours(steps, current, target), [s.prefetch for s in current]
    return [new for new in found if [s.prefetch for s in new] != prefetches] or found


def test_results_are_used_by_later_compiles_and_change_no_bit(results):
    before, untuned = tiled(), terrace.compile(MODEL, shapes=SHAPES)
    with gaining(-math.inf), mock.patch.object(tuning, "neighbours", other_code):
        tuned = terrace.compile(MODEL, shapes=SHAPES, tune=0.1)
    assert results() and tiled() != before
    later = terrace.compile(MODEL, shapes=SHAPES)
    assert (
        later._manifest.targets[0].library
        == tuned._manifest.targets[0].library
        != untuned._manifest.targets[0].library
    )
    for x in (random((n, 8, 20, 20)) for n in (1, 3, 7)):
        np.testing.assert_array_equal(tuned(x), untuned(x))


BLOCK = parse(
    """(float[1, 32, 28, 28] x) => (float[1, 64, 28, 28] y) {
        sums = Conv<pads = [1, 1, 1, 1]>(x, w)
        kept = Relu(sums)
        y = Conv(kept, v)
    }""",
    w=random((32, 32, 3, 3)),
    v=random((64, 32, 1, 1)),
)


@pytest.fixture(autouse=True)
def every_option_is_plausible(monkeypatch):
    """Which ones are would otherwise depend on the processor."""
    monkeypatch.setattr(decisions, "_DOUBT", 100)


def questions():
    with decisions.noting() as asked:
        terrace.lower(BLOCK, until="fuse")
    return asked


def answer(answers):
    with Workspace():
        module = ir.Module.parse(terrace.lower(PRODUCT, until="import"))
        Store(location(), tuning.TUNING, module).put_answers(answers)


@pytest.mark.parametrize("kind", ["Winograd's tile", "The panels", "Fusing"])
def test_every_answer_to_a_question_gives_other_kernels_and_the_right_result(kind):
    question, decision = next(x for x in questions().items() if x[0].startswith(kind))
    forms = set()
    for option in decision.options:
        answer({question: option})
        forms.add(re.sub(r"terrace.answers = {.*?}", "", tiled(BLOCK, None)))
        assert_matches_reference(BLOCK, {"x": random((1, 32, 28, 28))})
    assert len(forms) == len(decision.options) > 1


def test_an_answer_that_is_no_option_is_ignored():
    usual = terrace.compile(BLOCK)._manifest.targets[0].library
    answer(dict.fromkeys(questions(), 7))
    assert terrace.compile(BLOCK)._manifest.targets[0].library == usual


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_faster_plan_is_kept_if_it_only_rounds_otherwise(results, monkeypatch, is_kept):
    monkeypatch.setattr(plans, "LEAST_GAIN", -math.inf)
    monkeypatch.setattr(plans, "_LEAST_SHARE", 0)
    monkeypatch.setattr(search.Search, "run", lambda *_: None)
    if not is_kept:
        monkeypatch.setattr(trials.Trials, "outputs", lambda *_: {"y": random((1, 64, 28, 28))})
    rounds = iter([plans.PlanSearch._candidates, lambda *_: {}])
    monkeypatch.setattr(plans.PlanSearch, "_candidates", lambda *given: next(rounds)(*given))
    usual = terrace.compile(BLOCK)._manifest.targets[0].library
    tuned = assert_matches_reference(BLOCK, {"x": random((1, 32, 28, 28))}, tune=1e6)
    assert bool(results()) == (tuned._manifest.targets[0].library != usual) == is_kept


def test_a_model_that_has_nothing_to_compute(results):
    source = parse("(float[0, 64] x) => (y) { y = MatMul(x, w) }", w=random((64, 64)))
    assert terrace.compile(source, tune=3)(np.zeros((0, 64), np.float32)).shape == (0, 64)


def test_example_inputs_are_tuned_on(results):
    source = parse("(float[n] x, int64[1] size) => (float[m] y) { y = Expand(x, size) }")
    x, shapes = np.ones(5, np.float32), {"x": (terrace.Dim("n", typical=5),)}
    with pytest.raises(terrace.InputError, match=r"tuning must run the model.*example_inputs"):
        terrace.compile(source, shapes=shapes, tune=0.1)
    assert terrace.compile(source, (x, [5]), shapes=shapes, tune=0.1)(x, [5]).tolist() == [1] * 5


def test_a_schedule_that_is_no_faster_is_not_kept(results):
    with gaining(1):
        terrace.compile(PRODUCT, tune=0.1)
    assert not results()


def test_a_schedule_that_gives_other_numbers_is_reported_and_not_kept(
    results, tmp_path, monkeypatch
):
    source = parse(
        "(float[40, 24] x, float[99] v) => (y, z) { y = MatMul(x, w)  z = Neg(v) }",
        w=random((24, 48)),
    )
    apply = tuning._Family.apply

    def miscompile(family, choice):
        """Under any schedule but the first, the product negates its left factor."""
        apply(family, choice)
        for op in bindings.walk(family._steps[0].first.op):
            if choice != family.default and bindings.op_name(op) == "terrace.contract":
                with ir.InsertionPoint(op):
                    left = op.operands[0]
                    op.operands[0] = bindings.create("arith.negf", [left], [left.type]).result

    monkeypatch.setattr(tuning._Family, "apply", miscompile)
    monkeypatch.setattr(search, "_TUNED_SHARE", 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with gaining(-math.inf), pytest.warns(RuntimeWarning) as caught:
        terrace.compile(source, tune=1e-9)
    summary, *commands = str(caught[0].message).splitlines()
    assert re.match(r"the schedule \S.*\] of \w+ changes \d+ of the 1920 elements of 'y'", summary)
    assert summary.count('"tile"') == 1 and not results()
    for command in commands:
        cli.app(shlex.split(command)[1:], standalone_mode=False)
    usual, changed = (np.load(shlex.split(command)[-1])["y"] for command in commands)
    assert not np.allclose(usual, changed)


def test_types_and_features_are_part_of_a_key():
    def keys(dtype, features=""):
        graph = f"({dtype}[64, 64] x) => (y) {{ y = Abs(x) }}"
        with Workspace():
            module = ir.Module.parse(terrace.lower(parse(graph), until="fuse"))
            target = CpuTarget.of(module)
            replace(target, features=target.features + features).attach(module)
            ((key, family),) = tuning.TUNING.tunables(module).items()
        return key, family.loose_key

    whole, loose = zip(keys("float"), keys("int32"), keys("float", ",+other"), strict=True)
    assert (len(set(whole)), len(set(loose))) == (3, 1)


def test_an_interruption_keeps_what_was_found(results):
    candidates, rounds = search.Search._candidates, []

    def interrupted(self, times):
        if rounds:
            raise KeyboardInterrupt
        rounds.append(candidates(self, times))
        return rounds[0]

    interrupting = mock.patch.object(search.Search, "_candidates", interrupted)
    with gaining(-math.inf), interrupting, pytest.raises(KeyboardInterrupt):
        terrace.compile(PRODUCT, tune=1e30)
    assert [path.stem for path in results()] == list(rounds[0])


STORED = {"tile": [8, 32], "order": [1, 0], "vector_loop": 1, "width": 16, "rows": 3}
STORED |= {"prefetch": True, "unroll": 2}
STORED_AS = "tuning/x86-64-v3-256bit-512k/e04a05e195dc7d79b11691088e14b1a4.json"


@pytest.mark.parametrize(
    ("change", "is_used"),
    [({}, True), ({"tile": [8, 7]}, False), ({"width": 8}, False), ({"rows": "3"}, False)],
)
def test_a_file_of_format_1_is_used_unless_it_is_unsound(change, is_used, tmp_path):
    path = tmp_path / STORED_AS
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"format": 1, "schedules": [STORED | change]}))
    text = terrace.lower(PRODUCT, until="tile", target="cpu:x86-64-v3")
    assert ("tile = [8, 32]" in text, "rows = 3" in text) == (is_used, is_used)


def test_the_command(results, tmp_path, capsys):
    source, saved = tmp_path / "model.onnx", tmp_path / "tuned"
    source.write_bytes(MODEL.SerializeToString())
    flags = ["--seconds", "1", "--shape", "x=batch,8,20,20", "--typical", "batch=3"]
    before = tiled()
    with gaining(-math.inf):
        cli.app(["tune", str(source), *flags, "-o", str(saved)], standalone_mode=False)
    assert str(saved) in capsys.readouterr().out
    assert terrace.load(saved).inputs[0].shape[0] == "batch" and tiled() != before


@pytest.mark.parametrize("seconds", [-1, "10", True, float("nan")])
def test_the_budget_must_be_seconds(seconds):
    with pytest.raises(terrace.InputError, match="number of seconds"):
        terrace.compile(PRODUCT, tune=seconds)
