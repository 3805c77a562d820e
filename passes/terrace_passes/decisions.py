"""What passes decide by estimates, before there are kernels, and a tuner may decide otherwise."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch_mlir import ir

from terrace_dialects import locations
from terrace_dialects.attributes import MODULE, Attribute

ANSWERS = Attribute("answers", dict[str, int], MODULE)
"""What tuning has found, by the question."""
_DOUBT = 1.6
"""Estimates are seldom wrong by more than this factor."""


@dataclass
class Decision:
    options: list[int]
    ops: set[str] = field(default_factory=set)
    """The source ops that it was made for."""


_noted: ContextVar[dict[str, Decision] | None] = ContextVar("decisions", default=None)


@contextmanager
def noting() -> Iterator[dict[str, Decision]]:
    """The decisions that passes make meanwhile, by their questions."""
    token = _noted.set(found := dict[str, Decision]())
    try:
        yield found
    finally:
        _noted.reset(token)


class Decider:
    def __init__(self, module: ir.Module) -> None:
        self._answers = ANSWERS.get(module) or {}

    def __call__(self, question: str, options: list[int], location: ir.Location) -> int:
        """The first option, unless tuning has found another. Each must give the right result.

        `question` names all that their speeds depend on.
        """
        if (noted := _noted.get()) is not None and len(options) > 1:
            decision = noted.setdefault(question, Decision(options))
            decision.ops.update(locations.source_names(location))
        answer = self._answers.get(question)
        return answer if answer in options else options[0]


def plausible(estimates: Mapping[int, float]) -> list[int]:
    """The options that may be the fastest, in the order of their estimated times."""
    most = _DOUBT * min(estimates.values())
    return [x for x in sorted(estimates, key=estimates.__getitem__) if estimates[x] <= most]
