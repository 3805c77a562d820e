"""The search among algorithms, layouts and fusions, which change what kernels a model has.

Each round answers many questions anew, in parts of the model that share no kernel. Kernels cannot
be matched between two such builds, so their times are compared through their source ops.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch_mlir import ir

from terrace.errors import InputError
from terrace.loading.model import Model
from terrace.loading.native import Timing
from terrace.tuning import faults
from terrace.tuning.store import Store
from terrace.tuning.trials import Trials
from terrace_dialects import program
from terrace_dialects.workspace import Workspace
from terrace_passes import decisions, pipeline
from terrace_passes.decisions import Decision

LEAST_GAIN = 0.04
"""Of a part's time, in each of two separate measurements. Its weights have moved in memory."""
_LEAST_SHARE = 0.002
"""Of the model's time. A smaller part is left as it is."""

Answers = dict[str, int]


class _Parts:
    """Source ops, in groups that are joined wherever they share a kernel or a question."""

    def __init__(self, groups: Iterable[Iterable[str]]) -> None:
        self._leaders: dict[str, str] = {}
        for group in groups:
            leaders = [self.of([op]) for op in group]
            self._leaders |= {x: leaders[0] for x in leaders if x != leaders[0]}

    def of(self, ops: Iterable[str]) -> str:
        """A name for the group of the first."""
        op = next(iter(ops), "")
        while op in self._leaders:
            op = self._leaders[op]
        return op

    def of_launch(self, timing: Timing) -> str:
        return self.of(timing.ops)


class PlanSearch:
    def __init__(self, module: ir.Module, store: Store, trials: Trials) -> None:
        """`module` is left as it is, and so are its weights."""
        self._text, self._store, self._trials = program.to_text(module), store, trials
        self._best, self._tried = store.answers(), set[tuple[str, int]]()

    def run(self, deadline: float, report: Callable[[float], None]) -> None:
        """`report` is told the share of the time that is left, after each round."""
        with ExitStack() as kept:
            started, left = time.monotonic(), 1.0
            with self._planned(self._best) as (module, asked):
                if not asked:
                    return
                best = kept.enter_context(self._trials.built(module))
            self._expected = self._trials.outputs(best)
            while 2 * (now := time.monotonic()) - started < deadline:  # For a round as long.
                if not (changes := self._candidates(best, asked)):
                    return
                started = now
                winners, share = self._winners(changes, best, asked)
                if winners:
                    self._best |= winners
                    self._store.put_answers(winners)
                    kept.close()
                    with self._planned(self._best) as (module, asked):
                        best = kept.enter_context(self._trials.built(module))
                report(left := left * share)

    def _candidates(self, best: Model, asked: Mapping[str, Decision]) -> Answers:
        """One for each part of the model, the costliest first."""
        parts = _Parts(timing.ops for timing in self._trials.launches(best))
        times = self._trials.times(best, parts.of_launch)
        touched = {question: {parts.of([op]) for op in x.ops} for question, x in asked.items()}
        costs = {question: sum(times.get(x, 0) for x in own) for question, own in touched.items()}
        found, taken = {}, set[str]()
        for question in sorted(asked, key=costs.__getitem__, reverse=True):
            self._tried.add((question, self._best.get(question, asked[question].options[0])))
            untried = [x for x in asked[question].options if (question, x) not in self._tried]
            is_costly = costs[question] > _LEAST_SHARE * sum(times.values())
            if untried and is_costly and taken.isdisjoint(touched[question]):
                found[question] = untried[0]
                taken |= touched[question]
        self._tried.update(found.items())
        return found

    def _winners(
        self, changes: Answers, best: Model, asked: Mapping[str, Decision]
    ) -> tuple[Answers, float]:
        """With the share of the model's time that they leave."""
        with (
            self._planned(self._best | changes) as (module, _),
            self._trials.built(module) as trial,
        ):
            try:
                if not faults.are_close(trial.run(self._trials.feed), self._expected):
                    return {}, 1
            except InputError:
                return {}, 1
            launches = [x.ops for model in (trial, best) for x in self._trials.launches(model)]
            parts = _Parts([*launches, *(asked[question].ops for question in changes)])
            faster = {parts.of(asked[question].ops) for question in changes}
            for _ in range(2):
                ratios = self._trials.ratios(trial, best, parts.of_launch) if faster else {}
                faster = {part for part in faster if ratios.get(part, 1) < 1 - LEAST_GAIN}
        times = self._trials.times(best, parts.of_launch)
        saved = sum(times.get(part, 0) * (1 - ratios[part]) for part in faster)
        winners = {x: answer for x, answer in changes.items() if parts.of(asked[x].ops) in faster}
        return winners, 1 - saved / sum(times.values())

    @contextmanager
    def _planned(self, answers: Answers) -> Iterator[tuple[ir.Module, dict[str, Decision]]]:
        """Through `fuse`, with the schedules that are stored, and with what its passes decided."""
        with Workspace.current().borrowed_weights():
            module = ir.Module.parse(self._text)
            decisions.ANSWERS.set(module, answers)
            with decisions.noting() as asked:
                pipeline.lower(module, "fuse")
            self._store.apply_to(module)
            yield module, asked
