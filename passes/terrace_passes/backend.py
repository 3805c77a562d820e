"""What the pipeline and the tuner ask of a back end."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from torch_mlir import ir

from terrace_passes.framework import Pass
from terrace_passes.target import Target

Choice = str
"""One way to schedule a kernel, as JSON that only its back end reads."""


def to_choice(schedules: Sequence[Any]) -> Choice:
    return json.dumps(list(map(asdict, schedules)), sort_keys=True)


class Tunable(Protocol):
    """Kernels that have the same loops and types, and so share their schedules."""

    @property
    def kernels(self) -> Collection[str]: ...

    @property
    def loose_key(self) -> str | None:
        """What earlier releases filed their results under, if that left some facts out."""

    @property
    def default(self) -> Choice: ...

    def neighbours(self, current: Choice) -> list[Choice]:
        """Those that differ in one respect, and give the same bits."""

    def accepts(self, stored: Choice) -> bool: ...

    def apply(self, choice: Choice) -> None: ...


@dataclass(frozen=True)
class Tuning:
    machine: Callable[[ir.Module], str]
    """A name for the machines on which a module's results hold."""
    tunables: Callable[[ir.Module], dict[str, Tunable]]
    """Of a module that has been through `fuse`, by the keys that results are filed under."""


@dataclass(frozen=True)
class Backend:
    """Its passes, by the places that `pipeline.py` keeps for them."""

    target: type[Target]
    prepare_layouts: Sequence[Pass]
    prepare_contractions: Sequence[Pass]
    legalize: Sequence[Pass]
    fuse: Sequence[Pass]
    tile: Sequence[Pass]
    place_buffers: Sequence[Pass]
    emit_kernels: Sequence[Pass]
    lower_calls: Sequence[Pass]
    tuning: Tuning
    place_constants: Sequence[Pass] = ()
    last_whole_phase: str = "llvm"
    """After it, a build lowers the host and each kernel apart, and caches their code."""
    leaves: Collection[str] = ()
    """The dialects and ops of its own that `vectorize` may leave."""
