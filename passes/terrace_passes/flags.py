"""The phases and passes by name, as `terrace-opt` offers them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch_mlir import ir

from terrace_passes import pipeline
from terrace_passes.backend import Backend
from terrace_passes.framework import Observer, Pass, Phase

PASSES = {
    name: each for b in pipeline.BACKENDS[::-1] for name, each in pipeline.passes_of(b).items()
}

ALIASES = {
    "chain-steps": ["fuse-tiles"],
    "chain-rows": ["fuse-rows"],
    "build-thread-tiles": ["build-block-tiles", "lower-tile-ops"],
    "narrow-factors": ["absorb-casts"],
}
"""Flags that were released, and the passes that do their work."""


@dataclass(frozen=True)
class Flag:
    summary: str
    select: Callable[[Backend], Sequence[Pass | Phase]]

    def run(self, module: ir.Module, after_each: Observer | None = None) -> None:
        for each in self.select(pipeline.backend_of(module)):
            each.run(module, after_each)


def _phase(name: str, backend: Backend) -> list[Phase]:
    return [phase for phase in pipeline.phases(backend) if phase.name == name]


def _passes(names: list[str], backend: Backend) -> list[Pass]:
    """Where both back ends have a pass of one name, the module's own is meant."""
    known = PASSES | pipeline.passes_of(backend)
    return [known[name] for name in names]


FLAGS = {
    **{
        f"terrace-{n}": Flag("The whole phase.", partial(_phase, n))
        for n in pipeline.PHASE_NAMES[1:]
    },
    **{name: Flag(each.summary, partial(_passes, [name])) for name, each in PASSES.items()},
    **{
        alias: Flag(f"The same as --{' --'.join(names)}.", partial(_passes, names))
        for alias, names in ALIASES.items()
    },
}
