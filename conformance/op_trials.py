"""Compiling an operator's samples, and comparing each element with eager PyTorch's."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils import _pytree as pytree

import terrace
from op_samples import Sample, samples_of
from terrace.loading.arrays import to_torch
from workers import Outcome

TYPES = {"f32": torch.float32, "f16": torch.float16, "i32": torch.int32}

_TOLERANCES = {
    torch.float64: (1e-7, 1e-9),
    torch.float32: (1e-4, 2e-5),
    torch.float16: (4e-3, 2e-3),
    torch.bfloat16: (3e-2, 2e-2),
}
"""Relative to the element itself, and absolute."""

_WORST_FIRST = ("error", "wrong", "differs", "refused", "passed", "untried")

Results = list[list[torch.Tensor]]


@dataclass(frozen=True)
class Trial:
    operator: str
    dtype: str
    path: str
    """One of `PATHS`."""


class _Together(torch.nn.Module):
    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.calls = [sample.call for sample in samples]

    def forward(self, inputs: Results) -> Results:
        return [call(tensors) for call, tensors in zip(self.calls, inputs, strict=True)]

    def inputs(self) -> Results:
        return [call.inputs() for call in self.calls]


def _through_terrace(module: _Together) -> Results:
    model = terrace.compile(module, (module.inputs(),), threads=1, cache=False)
    # With no tensor among its inputs, a model gives NumPy arrays.
    return pytree.tree_map_only(np.ndarray, to_torch, model(module.inputs()))


def _captured(module: _Together, **how: object) -> Results:
    """A graph break would leave the operator to PyTorch, and it would pass for nothing."""
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, dynamic=False, **how)(module.inputs())


def _through_torch(module: _Together) -> Results:
    return _captured(module, backend="terrace", options={"threads": 1, "cache": False})


PATHS: dict[str, Callable[[_Together], Results]] = {
    "terrace": _through_terrace,
    "torch": _through_torch,
}


def _is_near(actual: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    rtol, atol = _TOLERANCES[dtype.to_real()]
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.isclose(actual.to(wide), expected.to(wide), rtol, atol, equal_nan=True)


def _agreement(actual: torch.Tensor, sample: Sample, position: int) -> torch.Tensor:
    """Where eager PyTorch has rounded much, an element may be nearer to the truth instead."""
    expected = sample.expected[position]
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual == expected
    agrees = _is_near(actual, expected, expected.dtype)
    if not agrees.all() and (results := sample.in_f64()):
        exact = results[position]
        is_nearer = (actual - exact).abs() < (expected - exact).abs()
        agrees |= _is_near(actual, exact, expected.dtype) | (is_nearer & expected.isfinite())
    return agrees


def compare(results: Sequence[torch.Tensor], sample: Sample) -> Outcome:
    found, wanted = (
        ", ".join(f"{x.dtype}{list(x.shape)}" for x in side) for side in (results, sample.expected)
    )
    if found != wanted:
        return Outcome("wrong", f"gave {found}, not {wanted}")
    for position, actual in enumerate([] if sample.is_arbitrary else results):
        if (differs := ~_agreement(actual, sample, position)).any():
            example = f"{actual[differs][0]} for {sample.expected[position][differs][0]}"
            count = f"{differs.sum()} of {differs.numel()} values"
            return Outcome("differs", f"in {count} of result {position}, such as {example}")
    return Outcome("passed")


def _failure(error: Exception, trial: Trial, module: _Together) -> Outcome:
    error = getattr(error, "inner_exception", error)
    text = " ".join(str(error).split())
    if isinstance(error, terrace.UnsupportedError):
        words = map(re.escape, trial.operator.removeprefix("nn.functional.").split(".")[:2])
        names = rf"\b(aten|prims|torch_nn)\.[\w.]*\w|\b({'|'.join(words)})(?![a-z])"
        if name := re.search(names, text):
            listed = re.findall(r"^  (\S.*)", str(error), re.MULTILINE)
            untraced = f"torch.export cannot trace {name[0]}" if "cannot trace" in text else text
            return Outcome("refused", "; ".join(listed) or untraced)
    if trial.path == "torch":
        try:
            _captured(module, backend="aot_eager")
        except Exception:
            return Outcome("untried", "torch.compile cannot capture it with any backend")
    return Outcome("error", f"{type(error).__name__}: {text[:400]}")


def _outcomes(samples: Sequence[Sample], trial: Trial) -> list[Outcome]:
    """One model holds every sample. If that fails, each gets its own, so that none is hidden."""
    module = _Together(samples)
    try:
        results = PATHS[trial.path](module)
    except Exception as error:
        if len(samples) == 1:
            return [_failure(error, trial, module)]
        alone = [outcome for sample in samples for outcome in _outcomes([sample], trial)]
        if all(outcome.kind == "passed" for outcome in alone):
            return [_failure(error, trial, module)] * len(samples)
        return alone
    return list(map(compare, results, samples))


def judge(samples: Sequence[Sample], trial: Trial) -> Outcome:
    """An operator is as good as its worst sample."""
    if not samples:
        return Outcome("untried", "eager PyTorch runs none of its samples")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        pairs = zip(_outcomes(samples, trial), samples, strict=True)
        worst, sample = min(pairs, key=lambda pair: _WORST_FIRST.index(pair[0].kind))
    if worst.kind in ("error", "wrong", "differs"):
        return Outcome(worst.kind, f"(sample {sample.number}) {worst.detail}")
    return worst


def run_trial(trial: Trial, limit: int) -> Outcome:
    return judge(samples_of(trial.operator, TYPES[trial.dtype], limit), trial)
