"""A source model as its tensors, and the framework that says what their values should be."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from terrace_dialects.tensor import Tensor

Node = TypeVar("Node")

_ARBITRARY = re.compile(r"(^|\.)(rand|bernoulli|multinomial|normal|uniform|(new_)?empty)", re.I)
_STEPPED = re.compile(r"floor|ceil|round|trunc|sign|mod|remainder", re.I)


@dataclass(eq=False)
class SourceTensor:
    names: list[str]
    op: str
    node: str
    """The name that the op has in locations."""
    place: str
    value: Tensor
    operands: list["SourceTensor"] = field(default_factory=list)
    is_constant: bool = False
    """Whether its elements are known from the weights and the sizes alone."""

    def __post_init__(self) -> None:
        self.type = self.value.type

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_input(self) -> bool:
        return self.op == "input"

    @property
    def is_arbitrary(self) -> bool:
        """Whether no two frameworks give it the same elements."""
        return bool(_ARBITRARY.search(self.op))

    @property
    def is_stepped(self) -> bool:
        """Whether the least change in an operand can change it altogether."""
        return self.type.dtype.kind in "biu" or bool(_STEPPED.search(self.op))


Values = dict[SourceTensor, np.ndarray]


@dataclass(frozen=True)
class Selection:
    """A result of an op such as `topk`, which may take any of some equal elements."""

    axis: int
    is_indices: bool
    is_ordered: bool
    operand: int = 0
    """The one whose elements it ranks."""

    def allows(self, source: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> bool:
        if ours.shape != theirs.shape:
            return False
        if ours.ndim < source.ndim:
            ours, theirs = np.expand_dims(ours, self.axis), np.expand_dims(theirs, self.axis)
        if self.is_indices:
            are_distinct = np.diff(np.sort(ours, self.axis), axis=self.axis).all()
            if not are_distinct or not ((ours >= 0) & (ours < source.shape[self.axis])).all():
                return False
            ours, theirs = (np.take_along_axis(source, x, self.axis) for x in (ours, theirs))
        if not self.is_ordered:
            ours, theirs = np.sort(ours, self.axis), np.sort(theirs, self.axis)
        return bool(((ours == theirs) | (ours != ours) & (theirs != theirs)).all())


class SourceGraph:
    """The tensors of the main graph that the outputs depend on, in order."""

    framework: str
    tensors: list[SourceTensor]
    unjudged: Sequence[SourceTensor] = ()
    """Those that the framework cannot compute, and must be given."""

    def compute(self, wanted: Sequence[SourceTensor], given: Values) -> Values:
        """By the framework, from the nearest tensors that are given."""
        raise NotImplementedError

    def examples(self) -> dict[str, Any]:
        """The inputs that the source was traced with, if it was, by name."""
        return {}

    def untraced_outputs(self, given: Values) -> dict[str, np.ndarray]:
        """The source's own results, where the graph is only a trace of it."""
        return {}

    def selection_of(self, tensor: SourceTensor) -> Selection | None:
        """If its op picks elements of an operand, and may choose among several answers."""
        return None

    def write_part(
        self, result: SourceTensor, given: Values, folder: Path
    ) -> tuple[Path, Any, str]:
        """Save the ops from `given` to `result` as a model. Gives its feed and output too."""
        raise NotImplementedError


def reached_from(
    starts: Iterable[Node], sources: Callable[[Node], Iterable[Node]], stops: Callable[[Node], bool]
) -> list[Node]:
    """The starts and what lies behind them, up to and including each node that `stops`."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        for source in () if stops(node) else sources(node):
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found
