"""The search among schedules. Each round builds the whole model, with a new one for every costly
kernel. So a kernel is timed on its real operands, with the caches as the model leaves them.
"""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import numpy as np
from torch_mlir import ir

from terrace.errors import InputError
from terrace.loading.manifest import WEIGHTS
from terrace.loading.model import Model
from terrace.loading.native import Timing
from terrace.loading.scratch import scratch_folder
from terrace.tuning import faults
from terrace.tuning.store import Store
from terrace.tuning.trials import MEASURING_SECONDS, Trials
from terrace_dialects import program
from terrace_passes.backend import Choice

LEAST_GAIN = 0.03
"""Of a kernel's time, in each of two separate measurements. Less could be noise."""
_TUNED_SHARE = 0.95

Choices = dict[str, Choice]


class Search:
    def __init__(self, module: ir.Module, store: Store, trials: Trials) -> None:
        """`module` has been through `fuse`, and is left as it is."""
        self._text, self._trials = program.to_text(module), trials
        self._store, self._random = store, random.Random(time.time_ns())
        self._tunables = store.tuning.tunables(module)
        self._key_of = {name: key for key, x in self._tunables.items() for name in x.kernels}
        self._best = {key: tunable.default for key, tunable in self._tunables.items()}
        self._best |= store.results_for(self._tunables)
        self._tried = {key: {choice} for key, choice in self._best.items()}
        self._ratios = dict.fromkeys(self._best, 1.0)
        """Each best schedule's time, over that of the one that the search began with."""

    def run(self, deadline: float, report: Callable[[float], None]) -> None:
        """`report` is told the share of the time that is left, after each round."""
        with scratch_folder() as room:
            self._weights = room / WEIGHTS
            started, first = time.monotonic(), dict(self._best)
            with self._built(first) as baseline:
                expected = self._trials.outputs(baseline)
                times = self._trials.times(baseline, self._key_of_launch)
                length = time.monotonic() - started + 2 * MEASURING_SECONDS
                # Time for one more round, and for the last check.
                while (now := time.monotonic()) + 2 * length < deadline or not self._has_tried:
                    if not (choices := self._candidates(times)):
                        break
                    self._try(choices, baseline, expected)
                    length = time.monotonic() - now
                    report(sum(self._ratios[k] * t for k, t in times.items()) / sum(times.values()))
                self._confirm(first, baseline)

    def _confirm(self, first: Choices, baseline: Model) -> None:
        """Of many trials some win by luck, so the winners are timed once more, all together."""
        changed = [key for key, choice in self._best.items() if choice != first[key]]
        if not changed:
            return
        with self._built(self._best) as tuned:
            ratios = self._compare(tuned, baseline)
        for key in changed:
            if ratios[key] >= 1 - LEAST_GAIN / 2:
                self._store.put(key, first[key])

    @property
    def _has_tried(self) -> bool:
        return any(len(tried) > 1 for tried in self._tried.values())

    def _candidates(self, times: Mapping[str, float]) -> Choices:
        """For the fewest kernels that take nearly all of the time."""
        choices, left = {}, _TUNED_SHARE * sum(times.values())
        for key in sorted(times, key=times.__getitem__, reverse=True):
            near = self._tunables[key].neighbours(self._best[key])
            untried = [choice for choice in near if choice not in self._tried[key]]
            if untried:
                choices[key] = self._random.choice(untried)
                self._tried[key].add(choices[key])
            if (left := left - times[key]) <= 0:
                break
        return choices

    def _try(self, choices: Choices, baseline: Model, expected: dict[str, np.ndarray]) -> None:
        with self._built(self._best | choices) as trial:
            if fault := self._fault_of(trial, expected):
                return self._report(choices, fault, expected)
            winners = set(choices)
            for _ in range(2):
                ratios = self._compare(trial, baseline) if winners else {}
                winners = {k for k in winners if ratios[k] < self._ratios[k] - LEAST_GAIN}
        for key in winners:
            self._best[key], self._ratios[key] = choices[key], ratios[key]
            self._store.put(key, choices[key])

    def _fault_of(self, trial: Model, expected: dict[str, np.ndarray]) -> str | None:
        try:
            return faults.difference(trial.run(self._trials.feed), expected)
        except InputError as error:
            return f"makes the model fail ({error})"

    def _report(self, choices: Choices, fault: str, expected: dict[str, np.ndarray]) -> None:
        """First halve the new schedules, for as long as one half is wrong alone."""
        suspects = list(choices.items())
        halves = _halves(suspects)
        while halves:
            with self._built(self._best | dict(half := halves.pop())) as trial:
                if found := self._fault_of(trial, expected):
                    suspects, fault, halves = half, found, _halves(half)
        named = (f"{x} of {', '.join(self._tunables[key].kernels)}" for key, x in suspects)
        right, wrong = map(self._scheduled, (self._best, self._best | dict(suspects)))
        what = f"the schedule {' with '.join(named)} {fault}"
        faults.warn(
            what, {"usual": right, "changed": wrong}, self._trials.feed, self._trials.emulate
        )

    def _key_of_launch(self, timing: Timing) -> str | None:
        return self._key_of.get(timing.kernel)

    def _compare(self, trial: Model, baseline: Model) -> dict[str, float]:
        return self._trials.ratios(trial, baseline, self._key_of_launch)

    def _scheduled(self, choices: Choices) -> ir.Module:
        module = ir.Module.parse(self._text)
        for key, tunable in self._store.tuning.tunables(module).items():
            tunable.apply(choices[key])
        return module

    def _built(self, choices: Choices) -> AbstractContextManager[Model]:
        return self._trials.built(self._scheduled(choices), self._weights)


def _halves(items: list[tuple[str, Choice]]) -> list[list[tuple[str, Choice]]]:
    middle = len(items) // 2
    return [items[:middle], items[middle:]] if middle else []
