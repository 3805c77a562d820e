"""Finding a fault that shows only when ops are fused, by ending the model earlier and earlier.

A build that gives just the tensors which are alive at some point fuses everything before that point
as the whole model does. It is compared with the build that gives every tensor. A quantized model's
builds give its levels too, which are stored in any case, and each has a reference of its own.
"""

import bisect
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from terrace.debugging.comparison import Difference
from terrace.debugging.graph import SourceTensor, Values
from terrace.debugging.subject import Subject
from terrace.errors import InputError

Differs = Callable[[SourceTensor, np.ndarray, np.ndarray], Difference | None]


@dataclass(frozen=True)
class Finding:
    tensor: SourceTensor
    alive: list[SourceTensor]
    """The outputs of the build that shows it."""
    outcome: np.ndarray | InputError
    expected: np.ndarray | None = None


class Bisection:
    def __init__(
        self,
        subject: Subject,
        reference: Callable[[Values], Values],
        differs: Differs,
        pins: Collection[SourceTensor],
    ) -> None:
        """`reference` gives what a build's tensors should be."""
        self._subject, self._reference = subject, reference
        self._differs, self._pins = differs, pins

    def _alive(self, count: int, unstable: set[SourceTensor]) -> list[SourceTensor]:
        """After that many tensors. What depends on a near tie counts as coming later."""
        tensors = self._subject.tensors
        users = [*tensors[count:], *unstable]
        needed = {*self._subject.outputs, *(operand for user in users for operand in user.operands)}
        needed.update(self._pins)
        return [
            tensor
            for tensor in tensors[:count]
            if tensor in needed
            and not (tensor in unstable or tensor.is_input or tensor.is_constant)
        ]

    def _try(self, alive: list[SourceTensor]) -> Finding | None:
        try:
            values = self._subject.compute(alive)
        except InputError as error:
            return Finding(alive[-1], alive, error)
        right = self._reference(values)
        wrong = (x for x in alive if self._differs(x, values[x], right[x]))
        return next((Finding(x, alive, values[x], right[x]) for x in wrong), None)

    def first_fault(self, unstable: set[SourceTensor]) -> Finding | None:
        findings: dict[int, Finding | None] = {}

        def fails(count: int) -> bool:
            findings[count] = self._try(self._alive(count, unstable))
            return findings[count] is not None

        total = len(self._subject.tensors)
        return findings[bisect.bisect_left(range(total), True, key=fails)] if fails(total) else None
