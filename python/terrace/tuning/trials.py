"""Building forms of one model, and timing their kernels side by side."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch_mlir import ir

from terrace.caching.objects import ObjectCache
from terrace.codegen import package
from terrace.errors import InputError
from terrace.loading.manifest import WEIGHTS
from terrace.loading.model import Model, time_kernels
from terrace.loading.native import Timing
from terrace.loading.scratch import scratch_folder
from terrace_passes import pipeline

MEASURING_SECONDS = 1.0
_LEAST_PAIRS, _MOST_PAIRS = 5, 100

PartOf = Callable[[Timing], str | None]
"""The part of the model whose time a launch counts toward, if any."""


@dataclass(frozen=True)
class Trials:
    objects: ObjectCache
    feed: Mapping[str, np.ndarray]
    threads: int | None
    device: int
    emulate: bool

    @contextmanager
    def built(self, module: ir.Module, weights: Path | None = None) -> Iterator[Model]:
        """Forms that have the same weights share one file of them, at `weights`.

        Where in memory a copy lies changes the time by more than most tiles do.
        """
        pipeline.lower(module, pipeline.backend_of(module).last_whole_phase)
        with scratch_folder() as scratch:
            folder = scratch / "model"
            package.write(module, folder, self.objects, None, self.emulate)
            if weights:
                if weights.exists():
                    (folder / WEIGHTS).unlink()
                else:
                    (folder / WEIGHTS).rename(weights)
                (folder / WEIGHTS).symlink_to(weights)
            with Model(folder, self.threads, device=self.device) as model:
                yield model

    def outputs(self, model: Model) -> dict[str, np.ndarray]:
        try:
            return model.run(self.feed)
        except InputError as error:
            raise InputError(
                f"tuning must run the model, but {error}. Give example_inputs, or each "
                "symbol's size as terrace.Dim(name, typical=...)"
            ) from None

    def launches(self, model: Model) -> list[Timing]:
        time.sleep(0.001)  # Until another model's threads have stopped spinning.
        return time_kernels(model, self.feed)

    def times(self, model: Model, part_of: PartOf) -> dict[str, float]:
        totals: dict[str, float] = {}
        for timing in self.launches(model):
            if (part := part_of(timing)) is not None:
                totals[part] = totals.get(part, 0) + max(timing.seconds, 1e-9)
        return totals

    def ratios(self, trial: Model, baseline: Model, part_of: PartOf) -> dict[str, float]:
        """The two take turns, so that a change in the machine's speed meets both."""
        pairs: list[tuple[dict[str, float], dict[str, float]]] = []
        deadline = time.monotonic() + MEASURING_SECONDS
        while len(pairs) < (_MOST_PAIRS if time.monotonic() < deadline else _LEAST_PAIRS):
            pairs.append((self.times(trial, part_of), self.times(baseline, part_of)))
        parts = pairs[0][0].keys() & pairs[0][1].keys()
        return {part: statistics.median(a[part] / b[part] for a, b in pairs) for part in parts}
