"""Telling a quantized model's rounding from its faults.

A value near a tie may go to either level, and everything after it then differs. So the reference
is made to round as Terrace did, wherever Terrace had that choice, and must then agree throughout.
"""

from collections.abc import Callable, Collection

import numpy as np

from terrace.debugging import evaluation
from terrace.debugging.bisection import Differs
from terrace.debugging.comparison import distance
from terrace.debugging.evaluation import between
from terrace.debugging.graph import SourceTensor, Values
from terrace.debugging.subject import Subject
from terrace.errors import UnsupportedError
from terrace_dialects import ops
from terrace_dialects.tensor import Tensor

_LEEWAY = 2
"""Times the effect of settling every near tie one way: the most that some of them are let do."""

Settle = Callable[[SourceTensor, Values], np.ndarray]


def _levels_in(tensor: SourceTensor) -> list[Tensor]:
    inside = between([tensor.value], {operand.value for operand in tensor.operands})
    return [x for x in inside if isinstance(x.producer, ops.QuantizeOp)]


def _multiplies(tensor: SourceTensor, levels: Collection[Tensor]) -> bool:
    after = between([tensor.value], {*levels, *(operand.value for operand in tensor.operands)})
    return any(isinstance(x.producer, ops.MatmulOp | ops.ConvOp) for x in after)


class Rounding:
    def __init__(
        self, subject: Subject, differs: Differs, tolerance: Callable[[SourceTensor], float]
    ) -> None:
        self._subject, self._differs, self._tolerance = subject, differs, tolerance
        self.levels = set[SourceTensor]()
        """The results of the source ops that quantize, whether or not they dequantize again."""
        hidden = set[SourceTensor]()
        with subject.active():
            for tensor in subject.tensors if subject.is_quantized else ():
                if levels := _levels_in(tensor):
                    self.levels.add(tensor)
                    # Levels that are multiplied at once cannot be seen, but their floats can.
                    hidden.update(tensor.operands if _multiplies(tensor, levels) else ())
        pinned = self.levels | hidden | set(subject.graph.unjudged if self.levels else ())
        self.pins = [x for x in subject.tensors if x in pinned and not x.is_input]
        """What a build must show, for the reference to follow its rounding."""

    def _nudged(self, tensor: SourceTensor, values: Values, sign: int) -> np.ndarray | None:
        """Its op's result, with every near tie settled upward or downward."""
        given = {x.value: values[x] for x in tensor.operands}
        nudge = sign * self._tolerance(tensor)
        try:
            with self._subject.active():
                sizes = evaluation.sizes_in({x.value: a for x, a in self._subject.given.items()})
                return evaluation.evaluate([tensor.value], given, sizes, nudge)[tensor.value]
        except UnsupportedError:
            return None

    def explains(
        self, tensor: SourceTensor, ours: np.ndarray, theirs: np.ndarray, values: Values
    ) -> bool:
        """Whether both are what rounding may make of the operands in `values`."""
        if tensor not in self.levels or ours.shape != theirs.shape:
            return False
        down, up = self._nudged(tensor, values, -1), self._nudged(tensor, values, 1)
        if down is None or up is None or down.shape != ours.shape:
            return False
        low, high = np.minimum(down, up), np.maximum(down, up)
        return not any(self._differs(tensor, x, x.clip(low, high)) for x in (ours, theirs))

    def _reference(self, wanted: Collection[SourceTensor], settle: Settle) -> Values:
        """The framework's values, if it goes on from what `settle` makes of each pin."""
        graph, values, pins = self._subject.graph, self._subject.given, set(self.pins)
        remaining, run = set(wanted) - values.keys(), list[SourceTensor]()
        for tensor in self._subject.tensors:
            if not remaining:
                break
            remaining.discard(tensor)
            run += [tensor] * (not tensor.is_input and tensor not in graph.unjudged)
            if run and (tensor in pins or not remaining):
                operands = {x: values[x] for own in run for x in own.operands if x in values}
                values |= graph.compute(run, operands)
                run = []
            if tensor in pins:
                values[tensor] = settle(tensor, values)
        return values

    def reference_for(self, build: Values, unfused: Values) -> Values:
        """What the tensors of a build should be, given the ties that it settled."""

        def settle(tensor: SourceTensor, values: Values) -> np.ndarray:
            ours = build.get(tensor)
            if (theirs := values.get(tensor)) is None:
                return unfused[tensor] if ours is None else ours
            if ours is None or not self._differs(tensor, ours, theirs):
                return theirs if ours is None else ours
            return ours if self.explains(tensor, ours, theirs, values) else theirs

        return self._reference(build, settle)

    def reach(self, build: Values) -> dict[SourceTensor, float]:
        """How far near ties alone can take each output from that of a build with all the pins."""

        def shaken(sign: int) -> Values:
            def settle(tensor: SourceTensor, values: Values) -> np.ndarray:
                nudged = self._nudged(tensor, values, sign) if tensor in self.levels else None
                return (values if tensor in values else build)[tensor] if nudged is None else nudged

            return self._reference(self._subject.outputs, settle)

        both = shaken(-1), shaken(1)
        return {
            output: _LEEWAY * max(distance(values[output], build[output]) for values in both)
            for output in self._subject.outputs
        }
