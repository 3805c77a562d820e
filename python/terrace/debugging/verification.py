"""Comparing Terrace with a reference, tensor by tensor, and then as the model is really built."""

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from terrace.debugging import comparison, reproducer
from terrace.debugging.bisection import Bisection, Finding
from terrace.debugging.comparison import Difference, distance, has_nan
from terrace.debugging.graph import SourceTensor, Values
from terrace.debugging.rounding import Rounding
from terrace.debugging.subject import Subject
from terrace.errors import InputError, UnsupportedError
from terrace.loading import arrays
from terrace.loading.model import as_path, time_kernels
from terrace.report import Mismatch, Report


@dataclass(frozen=True)
class _Expected:
    name: str
    tensor: SourceTensor
    array: np.ndarray


@dataclass(frozen=True)
class _Fault:
    expected: _Expected
    reason: str
    ours: np.ndarray | None = None


def _supplied(subject: Subject, reference: Any) -> list[_Expected]:
    if not isinstance(reference, Mapping) or not reference:
        raise InputError("reference must be a dict from tensor name to array, with at least one")
    given = {}
    for name, value in reference.items():
        if name not in subject.by_name:
            raise subject.no_such_tensor(name)
        given[name] = (
            arrays.from_torch(value) if arrays.is_torch_tensor(value) else np.asarray(value)
        )
        if given[name].dtype.kind not in "biu" and not comparison.is_float(given[name]):
            raise InputError(f"reference[{name!r}] is not an array of numbers")
    return [_Expected(n, tensor, given[n]) for n, tensor in subject.by_name.items() if n in given]


def _from_the_framework(subject: Subject) -> list[_Expected]:
    unjudged = subject.graph.unjudged
    ours = subject.compute(subject.tensors) if unjudged else {}
    given = subject.given | {tensor: ours[tensor] for tensor in unjudged}
    try:
        values = subject.graph.compute([x for x in subject.tensors if x not in unjudged], given)
        outputs = subject.graph.untraced_outputs(subject.given)
    except Exception as error:
        subject.compute(subject.outputs)  # If the inputs are at fault, this says so more plainly.
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"{subject.graph.framework} cannot run the model: {reason}; give values in `reference`"
        ) from error
    values |= {subject.by_name[name]: array for name, array in outputs.items()}
    return [_Expected(tensor.name, tensor, array) for tensor, array in values.items()]


def _inherited_tolerances(subject: Subject, least: float) -> dict[SourceTensor, float]:
    """What is computed from a narrow float is no more exact than that, however wide it is."""
    found: dict[SourceTensor, float] = {}
    for tensor in subject.tensors:
        is_exact = tensor.is_input or tensor.is_constant
        own = least if is_exact else comparison.default_tolerance(tensor.type.dtype.name)
        found[tensor] = max(least, own, *map(found.__getitem__, tensor.operands))
    return found


class _Verification:
    def __init__(self, subject: Subject, reference: Any, tolerance: float | None) -> None:
        self._subject, self._has_framework = subject, reference is None
        self.tolerance = tolerance
        options = subject.settings.options
        has_tf32 = options.tf32 and subject.settings.target.startswith("cuda")
        rounding = "bfloat16" if options.precision == "bf16" else "float16"
        least = comparison.default_tolerance(rounding) if has_tf32 or options.precision else 0
        self.compare = partial(comparison.compare, tolerance=tolerance, least=least)
        """For the results of one op on the same operands."""
        self._inherited = _inherited_tolerances(subject, least)
        self.expected = (
            _from_the_framework(subject) if reference is None else _supplied(subject, reference)
        )
        self.ours, self._error = self._as_many_as_run()
        self.ties: list[SourceTensor] = []
        """Right for their operands, but changed altogether by how those were rounded."""
        self.rounded: list[_Expected] = []
        """Levels of which some are a step from the reference's, where the value lay near a tie."""
        self.is_rounded_when_fused = False
        self._drifted: list[_Expected] = []
        self._rounding = Rounding(subject, self._differs, self._allowed)
        self.real: Values = {}
        """The outputs of the build that `compile` makes, once that has run."""

    def _allowed(self, tensor: SourceTensor) -> float:
        """Of the floats that it is rounded from."""
        own = max(self._inherited[tensor], comparison.default_tolerance("float32"))
        return own if self.tolerance is None else self.tolerance

    def _differs(
        self, tensor: SourceTensor, ours: np.ndarray, theirs: np.ndarray
    ) -> Difference | None:
        """For two values that were each computed from the model's inputs."""
        return self.compare(ours, theirs, least=self._inherited[tensor])

    def _as_many_as_run(self) -> tuple[Values, InputError | None]:
        """Each tensor, unfused. If Terrace stops at an error, those before the op that gives it."""
        tensors, outcomes = self._subject.tensors, dict[int, Any]()

        def stops(count: int) -> bool:
            try:
                outcomes[count] = self._subject.compute(tensors[:count])
            except InputError as error:
                outcomes[count] = error
            return isinstance(outcomes[count], InputError)

        if not stops(len(tensors)):
            return outcomes[len(tensors)], None
        if not self._has_framework:  # Then nothing shows that the inputs are good.
            raise outcomes[len(tensors)]
        count = bisect.bisect_left(range(len(tensors)), True, key=stops)
        return outcomes[count - 1], outcomes[count]

    def _downstream(self, starts: Iterable[SourceTensor]) -> set[SourceTensor]:
        found = set(starts)
        for tensor in self._subject.tensors:
            if not found.isdisjoint(tensor.operands):
                found.add(tensor)
        return found

    def _objection(self, tensor: SourceTensor, values: Values) -> np.ndarray | None:
        """What the framework makes of Terrace's own operands, if Terrace's result is not that."""
        graph, operands = self._subject.graph, {x: values[x] for x in tensor.operands}
        try:
            theirs = graph.compute([tensor], operands)[tensor]
        except Exception:  # It rejects operands which it never met itself, so it cannot judge.
            return None
        ours = values[tensor]
        if (tensor.is_arbitrary and ours.shape == theirs.shape) or not self.compare(ours, theirs):
            return None
        if self._rounding.explains(tensor, ours, theirs, values):
            return None
        selection = graph.selection_of(tensor)
        if selection is None or selection.operand >= len(operands):
            return theirs
        ranked = values[tensor.operands[selection.operand]]
        return None if selection.allows(ranked, ours, theirs) else theirs

    def _first_wrong_op(self) -> _Fault | None:
        unstable, rerounded = set[SourceTensor](), set[SourceTensor]()
        for expected in self.expected:
            tensor = expected.tensor
            if tensor not in self.ours:
                return _Fault(expected, f"Terrace stops with an error: {self._error}")
            ours = self.ours[tensor]
            if not self.compare(ours, expected.array):
                continue
            has_drifted = self._differs(tensor, ours, expected.array)
            if not self._has_framework:
                if not has_drifted or tensor in rerounded:
                    continue
                if not self._rounding.explains(tensor, ours, expected.array, self.ours):
                    return _Fault(expected, "it is the first of the given tensors to differ", ours)
            elif (theirs := self._objection(tensor, self.ours)) is not None:
                reason = "the op gives another result than the reference, on the same operands"
                return _Fault(_Expected(expected.name, tensor, theirs), reason, ours)
            if tensor in unstable:
                continue
            selection = self._subject.graph.selection_of(tensor)
            is_free = tensor.is_arbitrary or (selection and not selection.is_ordered)
            if tensor in rerounded and not is_free:
                continue
            if tensor in self._rounding.levels:
                self.rounded.append(expected)
                rerounded |= self._downstream([tensor])
            elif tensor.is_stepped or is_free or ours.shape != expected.array.shape:
                self.ties.append(tensor)
                unstable |= self._downstream([tensor])
            elif has_drifted:
                self._drifted.append(expected)
        return None

    def _reference_for(self, build: Values) -> Values:
        if self._rounding.pins:
            try:
                return self._rounding.reference_for(build, self.ours)
            except Exception:  # Values may have been given because the framework cannot run it.
                if self._has_framework:
                    raise
        return self.ours

    def _magnifies_rounding(self, finding: Finding) -> bool:
        """Whether it still differs, and rightly so, once its operands can be seen to be right."""
        tensor = finding.tensor
        if (
            not self._has_framework
            or tensor in self._rounding.levels
            or isinstance(finding.outcome, InputError)
        ):
            return False
        values = self._subject.compute(list(dict.fromkeys([*tensor.operands, *finding.alive])))
        right = self._reference_for(values)
        if not tensor.is_stepped and any(
            self._differs(x, values[x], right[x]) for x in tensor.operands
        ):
            return False
        differs = self.compare(values[tensor], right[tensor])
        return bool(differs) and self._objection(tensor, values) is None

    def _partners(self, finding: Finding) -> str:
        with self._subject.build(finding.alive) as model:
            launches = time_kernels(model, self._subject.feed)
        own = finding.tensor.node
        names = {op: None for launch in launches if own in launch.ops for op in launch.ops}
        return ", ".join(repr(name) for name in names if name != own)

    def _first_wrong_fusion(self) -> _Fault | None:
        bisection = Bisection(
            self._subject, self._reference_for, self._differs, self._rounding.pins
        )
        while finding := bisection.first_fault(self._downstream(self.ties)):
            if not self._magnifies_rounding(finding):
                break
            if not finding.tensor.is_stepped:  # The model is ill-conditioned from there on.
                return None
            self.ties += [x for x in self._subject.tensors if x.op == finding.tensor.op]
        if finding is None:
            return None
        right = self.ours[finding.tensor] if finding.expected is None else finding.expected
        expected = _Expected(finding.tensor.name, finding.tensor, right)
        if isinstance(finding.outcome, InputError):
            return _Fault(expected, f"only when optimized, Terrace stops: {finding.outcome}")
        partners = self._partners(finding)
        how = f"in one kernel with {partners}" if partners else "together with the ops before it"
        reason = f"the op is right alone, but wrong when it is optimized {how}"
        return _Fault(expected, reason, finding.outcome)

    def _wrong_unless_shown(self) -> _Fault | None:
        """The real build shows no levels, so its ties are unknown, and only their reach is."""
        outputs, rounding = self._subject.outputs, self._rounding

        def showing(count: int) -> Values:
            return self._subject.compute(list(dict.fromkeys([*rounding.pins[:count], *outputs])))

        def changed(build: Values) -> list[SourceTensor]:
            return [x for x in judged if self._differs(x, build[x], pinned[x])]

        def strays(build: Values) -> list[SourceTensor]:
            return [x for x in changed(build) if distance(build[x], pinned[x]) > reach[x]]

        pinned, unstable = showing(len(rounding.pins)), self._downstream(self.ties)
        judged = [x for x in outputs if x not in unstable]
        if not changed(self.real):
            return None
        reach = rounding.reach(pinned)
        if not (wrong := strays(self.real)):
            return None
        counts = range(1, len(rounding.pins))
        pin = rounding.pins[bisect.bisect_left(counts, True, key=lambda n: not strays(showing(n)))]
        reason = (
            f"it is off by more than rounding can explain, but only when {pin.name!r} ({pin.op}) "
            "is optimized together with its neighbours"
        )
        output = wrong[0]
        return _Fault(_Expected(output.name, output, pinned[output]), reason, self.real[output])

    def first_fault(self) -> _Fault | None:
        if fault := self._first_wrong_op():
            return fault
        outputs = self._subject.outputs
        try:
            self.real = real = self._subject.compute(outputs)
        except InputError as error:
            last = _Expected(outputs[-1].name, outputs[-1], self.ours[outputs[-1]])
            return self._first_wrong_fusion() or _Fault(last, f"Terrace stops: {error}")
        judged = [expected for expected in self.expected if expected.tensor in real]
        wrong = [x for x in judged if self._differs(x.tensor, real[x.tensor], x.array)]
        if not wrong and {expected.tensor for expected in judged} == set(outputs):
            self.ties, self.rounded = [], []
            return None
        is_changed = any(self._differs(x, real[x], self.ours[x]) for x in outputs)
        if is_changed and (fault := self._first_wrong_fusion()):
            return fault
        rounded = [expected.tensor for expected in self.rounded]
        if is_changed and self._rounding.pins and self._has_framework:
            if fault := self._wrong_unless_shown():
                return fault
            self.is_rounded_when_fused, rounded = True, self._rounding.pins
        unstable = self._downstream([*self.ties, *rounded])
        if not (wrong := [expected for expected in wrong if expected.tensor not in unstable]):
            return None
        first = (self._drifted or wrong)[0]
        reason = "each op is right on its own operands, so rounding has grown, or tracing erred"
        return _Fault(first, reason, (self.ours if self._drifted else real)[first.tensor])


def _describe(fault: _Fault, difference: Difference | None) -> Mismatch:
    tensor = fault.expected.tensor
    return Mismatch(fault.expected.name, tensor.op, tensor.place, fault.reason, **difference or {})


def _note_nan(report: Report, run: _Verification, fault: _Fault | None) -> None:
    ours = run.ours | (
        {fault.expected.tensor: fault.ours} if fault and fault.ours is not None else {}
    )
    if first := next((tensor for tensor, array in ours.items() if has_nan(array)), None):
        theirs = [has_nan(expected.array) for expected in run.expected if expected.tensor is first]
        verdict = "" if not theirs else ", as in the reference" if theirs[0] else ", wrongly"
        report.first_nan = first.name
        report.notes.append(f"NaN first appears in {first.name!r}, from {first.op}{verdict}")


def _note_rounding(report: Report, run: _Verification, has_framework: bool) -> None:
    rest = (
        "what follows agrees once the reference rounds as Terrace does"
        if has_framework
        else "the given values that depend on it cannot be compared"
    )
    if run.rounded:
        first = run.rounded[0]
        count = (run.compare(run.ours[first.tensor], first.array) or {}).get("count")
        report.notes.append(
            f"the outputs differ by rounding: {count} of {first.array.size} levels of "
            f"{first.name!r} ({first.tensor.op}) went the other way at a near tie; {rest}"
        )
    elif run.is_rounded_when_fused:
        report.notes.append(
            f"the outputs differ by rounding: once fused, a near tie goes the other way; {rest}"
        )


def _distances(subject: Subject, run: _Verification) -> dict[str, float]:
    ours, theirs = run.ours | run.real, {x.tensor: x.array for x in run.expected}
    both = {name: x for name, x in subject.ports.items() if x in ours and x in theirs}
    return {name: distance(ours[x], theirs[x]) for name, x in both.items()}


def _write_reproducer(
    report: Report, subject: Subject, run: _Verification, expected: _Expected, folder: Path
) -> None:
    maker = reproducer.Reproducer(subject, run.ours, expected.tensor, expected.array, run.compare)
    if expected.tensor.is_input or (written := maker.write(folder, run.tolerance)) is None:
        report.notes.append("no part of the model fails alone with fixed sizes")
        return
    path, count, command = written
    report.reproducer = str(path)
    report.notes.append(f"{count} op{'s' * (count > 1)} will show it: {command}")


def verify(subject: Subject, reference: Any, tolerance: Any, folder: Any) -> Report:
    if tolerance is not None and not (
        isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf
    ):
        raise InputError(f"tolerance must be a number that is not negative, not {tolerance!r}")
    if folder is not None:
        reproducer.check_folder(folder := as_path(folder, "reproducer"))
    run = _Verification(subject, reference, None if tolerance is None else float(tolerance))
    fault = run.first_fault()
    against = subject.graph.framework if reference is None else "the given values"
    report = Report(against, len(run.expected))
    _note_nan(report, run, fault)
    report.outputs_differ = not fault and bool(run.ties or run.rounded or run.is_rounded_when_fused)
    if subject.is_quantized or report.outputs_differ:
        report.distances = _distances(subject, run)
    if reference is None and (unjudged := subject.graph.unjudged):
        kinds = ", ".join(dict.fromkeys(tensor.op for tensor in unjudged))
        report.notes.append(f"the reference has no rule for {kinds}, and takes Terrace's results")
    if not fault:
        _note_rounding(report, run, reference is None)
    if fault:
        difference = None if fault.ours is None else run.compare(fault.ours, fault.expected.array)
        report.mismatch = _describe(fault, difference)
        if folder is not None:
            _write_reproducer(report, subject, run, fault.expected, folder)
    elif run.ties:
        first = run.ties[0]
        cause = "is random" if first.is_arbitrary else "settles a near tie the other way"
        report.notes.append(
            f"the outputs differ, because {first.name!r} ({first.op}) {cause}; what depends on "
            "that was checked op by op, and not as it is fused"
        )
    return report
