"""Run ONNX's node test cases through compiled code, and compare with `exceptions.txt`.

The cases are those whose inputs and outputs are tensors of Terrace's types, or sequences or
optionals of those, outside the training and `ai.onnx.ml` domains. Each runs at its own tolerances,
through `terrace.onnx_backend`.
"""

import argparse
import os
import re
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import terrace
import terrace.onnx_backend
from terrace.frontends.onnx import protos
from workers import Outcome, run_all

EXCEPTIONS = Path(__file__).with_name("exceptions.txt")
STATUSES = {"refused": "refused", "random": "differs", "rounding": "differs"}
"""What may be listed, and the outcome that each stands for."""

_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in "FLOAT16 BFLOAT16 FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64".split()
    + "UINT8 UINT16 UINT32 UINT64 INT4 UINT4 INT2 UINT2 FLOAT4E2M1".split()
    + "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0".split()
}
_OTHER_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]]
    rtol: float
    atol: float


class _Specialized(Outcome):
    """That of a case which passed once some of its inputs were constants."""


def collect_cases() -> list[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = collect_testcases()
    return [
        Case(case.name, case.model, case.data_sets, case.rtol, case.atol)
        for case in cases
        if not _OTHER_DOMAINS & {entry.domain for entry in case.model.opset_import}
        and all(
            protos.content_of(value.type)[0].tensor_type.elem_type in _TYPES
            for value in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def read_exceptions(path: Path) -> dict[str, str]:
    """Each listed case's status."""
    listed = {}
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if fields := line.partition("#")[0].split(maxsplit=2):
            if len(fields) < 3 or fields[1] not in STATUSES or fields[0] in listed:
                statuses = " or ".join(STATUSES)
                sys.exit(f"{path}:{number}: expected a new case, then {statuses}, then a reason")
            listed[fields[0]] = fields[1]
    return listed


def _array(value: Any) -> Any:
    """A sequence is a list of arrays, and an empty optional is None."""
    if value is None or isinstance(value, list):
        return value and list(map(_array, value))
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _worst(outcomes: Iterable[Outcome | None]) -> Outcome | None:
    """A difference in values may be excused, so it must not hide one in shape."""
    return min(filter(None, outcomes), key=lambda outcome: outcome.kind != "wrong", default=None)


def _compare(actual: Any, expected: Any, case: Case) -> Outcome | None:
    if type(actual) is not type(expected):
        return Outcome("wrong", f"gave a {type(actual).__name__}, not a {type(expected).__name__}")
    if expected is None:
        return None
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return Outcome("wrong", f"gave {len(actual)} tensors, not {len(expected)}")
        return _worst(_compare(a, b, case) for a, b in zip(actual, expected, strict=True))
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (actual, expected))
        return Outcome("wrong", f"gave {found}, not {wanted}")
    if expected.dtype.kind in "biu":
        agrees = actual == expected
    else:
        wide = actual.astype(np.float64), expected.astype(np.float64)
        agrees = np.isclose(*wide, case.rtol, case.atol, equal_nan=True)
    if agrees.all():
        return None
    example = f"{actual[~agrees][0]} for {expected[~agrees][0]}"
    return Outcome("differs", f"in {np.sum(~agrees)} of {agrees.size} values, such as {example}")


def run_case(case: Case, **options: Any) -> Outcome:
    mismatches = []
    try:
        prepared = terrace.onnx_backend.prepare(case.model, threads=1, cache=False, **options)
        for inputs, outputs in case.data_sets:
            results = prepared.run([_array(value) for value in inputs])
            for actual, expected in zip(results, outputs, strict=True):
                mismatches.append(_compare(actual, _array(expected), case))
    except terrace.UnsupportedError as error:
        return Outcome("refused", " ".join(str(error).partition(":\n")[2].split()) or str(error))
    except Exception as error:
        return Outcome("error", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return _worst(mismatches) or (_Specialized if prepared.specialized_inputs else Outcome)(
        "passed"
    )


def complaint(outcome: Outcome, status: str | None) -> str | None:
    """Why a case fails the run, given how it is listed."""
    if outcome.kind == "passed":
        return None if status is None else f"is listed as {status}, but passes: remove it"
    if status is None:
        return f"{outcome.kind} {outcome.detail}"
    if outcome.kind == STATUSES[status]:
        return None
    return f"is listed as {status}, but: {outcome.kind} {outcome.detail}"


def report(
    results: Iterator[tuple[Case, Outcome]], listed: dict[str, str], stale: Sequence[str]
) -> int:
    passed, plain, skipped, failed = 0, 0, 0, len(stale)
    for name in stale:
        print(f"FAILED {name} is listed, but there is no such case")
    for case, outcome in results:
        if problem := complaint(outcome, listed.get(case.name)):
            failed += 1
            print(f"FAILED {case.name} {problem}", flush=True)
        elif outcome.kind == "passed":
            passed += 1
            plain += not isinstance(outcome, _Specialized)
        else:
            skipped += 1
    print(f"{plain} pass through plain terrace.compile, and {passed - plain} need `constants`")
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--jobs", "-j", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each case")
    parser.add_argument("--gpu", action="store_true", help="compile for CUDA, and emulate it")
    parser.add_argument("--real", action="store_true", help="with --gpu, run on this machine's")
    parser.add_argument("--architecture", default="sm_80", help="the GPU that --gpu emulates")
    parser.add_argument("--sample", type=int, default=1, help="run about one case in this many")
    arguments = parser.parse_args()
    if min(arguments.jobs, arguments.sample) < 1:
        parser.error("--jobs and --sample must be at least 1")
    try:
        pattern = re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    listed, cases = read_exceptions(EXCEPTIONS), collect_cases()
    chosen = [case for case in cases if pattern.search(case.name)]
    chosen = [case for case in chosen if zlib.crc32(case.name.encode()) % arguments.sample == 0]
    if not chosen:
        parser.error(f"no case's name matches {arguments.filter!r}")
    print(f"running {len(chosen)} of {len(cases)} cases", flush=True)
    stale = sorted(filter(pattern.search, listed.keys() - {case.name for case in cases}))
    target = f"cuda:{arguments.architecture}"
    run = (
        partial(run_case, target=target, emulate=not arguments.real) if arguments.gpu else run_case
    )
    return report(run_all(chosen, arguments.jobs, arguments.timeout, run), listed, stale)


if __name__ == "__main__":
    sys.exit(main())
