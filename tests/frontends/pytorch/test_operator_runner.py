"""The runner of PyTorch's OpInfo database judges rightly, and holds operators to their listing."""

import pytest
import torch

import op_listing
import op_trials
import operators
from op_listing import Entry
from op_samples import Call, Sample
from op_trials import Trial
from workers import Outcome

X = torch.tensor([1e6, 0.5])


def sample(function, expected=None, is_arbitrary=False):
    expected = function(X) if expected is None else expected
    return Sample(0, Call(function, ((X,), {})), [expected], is_arbitrary)


@pytest.mark.parametrize(
    ("result", "is_arbitrary", "kind"),
    [
        (-X, False, "passed"),
        (-X + torch.tensor([0, 0.001]), False, "differs"),
        (X, True, "passed"),
        (-X.double(), False, "wrong"),
        (-X[:1], True, "wrong"),
    ],
)
def test_each_element_is_compared(result, is_arbitrary, kind):
    assert op_trials.compare([result], sample(torch.neg, None, is_arbitrary)).kind == kind


def test_a_refusal_does_not_hide_another_sample():
    trial, refused = Trial("neg", "f32", "terrace"), sample(torch.hash_tensor)
    assert op_trials.judge([refused, sample(torch.neg)], trial).kind == "refused"
    assert op_trials.judge([refused, sample(torch.neg, X[:1])], trial).kind == "wrong"


def test_a_stale_listing_fails(monkeypatch, capsys):
    kinds = {"a": "passed", "b": "refused", "c": "passed", "d": "refused", "e": "differs"}
    monkeypatch.setattr(operators, "database", lambda: kinds)
    results = [(Trial(name, "f32", "torch"), Outcome(kind)) for name, kind in kinds.items()]
    listed = {Trial(name, "f32", "torch"): Entry("refused", "why") for name in "bcez"}
    assert operators.report(results, listed) == 1
    lines = capsys.readouterr().out.splitlines()
    assert {line.split()[1] for line in lines if line.startswith("FAILED")} == set("cdez")
    assert "2 of the 5 operators" in lines[-2]


def test_the_listing_is_as_recording_writes_it(tmp_path):
    text = operators.LISTING.read_text("utf-8")
    (copy := tmp_path / "list").write_text(text)
    op_listing.write_listing(copy, op_listing.read_listing(copy))
    assert copy.read_text("utf-8") == text
    copy.write_text("# A comment.\nabs f32 refused\n")
    with pytest.raises(SystemExit, match="list:2"):
        op_listing.read_listing(copy)
