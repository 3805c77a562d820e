"""Run PyTorch's OpInfo database through compiled code, and compare with `operators.txt`.

A trial is one operator, in one type, through one path: `terrace.compile` or `torch.compile`. It
takes a few of the operator's samples, and the same ones on every run.

An operator can be tried in a type if eager PyTorch runs at least one of its samples on the CPU.
Through `torch.compile`, samples that PyTorch cannot capture in one graph with its own `aot_eager`
backend are left out. A trial passes only if all of its samples do: each result has eager's shape
and type, and each element is near eager's, or near what eager gives in f64. Of random and
uninitialized results, only the shape and type are compared.
"""

import argparse
import os
import re
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from op_listing import STATUSES, Entry, read_listing, write_listing
from op_samples import database
from op_trials import PATHS, TYPES, Trial, run_trial
from workers import Outcome, run_all

LISTING = Path(__file__).with_name("operators.txt")


def complaint(outcome: Outcome, entry: Entry | None) -> str | None:
    """Why a trial fails the run, given how it is listed."""
    if entry is None:
        return None if outcome.kind in ("passed", "untried") else f"{outcome.kind} {outcome.detail}"
    if outcome.kind in (STATUSES[entry.status], "untried"):
        return None
    return f"is listed as {entry.status}, but: {outcome.kind} {outcome.detail}"


def report(results: Iterable[tuple[Trial, Outcome]], listed: dict[Trial, Entry]) -> int:
    stale = sorted({trial.operator for trial in listed} - database().keys())
    for name in stale:
        print(f"FAILED {name} is listed, but there is no such operator")
    counts, failed = defaultdict[tuple[str, str], Counter[str]](Counter), len(stale)
    for trial, outcome in results:
        counts[trial.dtype, trial.path][outcome.kind] += 1
        if problem := complaint(outcome, listed.get(trial)):
            failed += 1
            print(f"FAILED {trial.operator} {trial.dtype}:{trial.path} {problem}", flush=True)
    for (dtype, path), kinds in sorted(counts.items()):
        tried = kinds.total() - kinds["untried"]
        print(
            f"{dtype} through {path}.compile: {kinds['passed']} of the {tried} operators that "
            f"could be tried pass, and {kinds['refused']} are refused"
        )
    print(f"{failed} failed")
    return 1 if failed else 0


def record(results: Sequence[tuple[Trial, Outcome]], listed: dict[Trial, Entry]) -> None:
    """Only refusals are added, since any other exception needs a reason from a person."""
    for trial, outcome in results:
        if outcome.kind == "refused":
            listed[trial] = Entry("refused", outcome.detail)
        elif outcome.kind == "passed":
            listed.pop(trial, None)


def chosen_trials(
    pattern: re.Pattern[str], dtypes: Sequence[str], paths: Sequence[str], sample: int
) -> list[Trial]:
    return [
        Trial(name, dtype, path)
        for name, dtype, path in product(filter(pattern.search, database()), dtypes, paths)
        if zlib.crc32(f"{name} {dtype} {path}".encode()) % sample == 0
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--type", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--path", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--sample", type=int, default=1, help="run about one trial in this many")
    parser.add_argument("--limit", type=int, default=4, help="the most samples in a trial")
    parser.add_argument("--jobs", "-j", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each trial")
    parser.add_argument(
        "--record", action="store_true", help="bring the listed refusals up to date"
    )
    arguments = parser.parse_args()
    if min(arguments.jobs, arguments.sample, arguments.limit) < 1:
        parser.error("--jobs, --sample and --limit must be at least 1")
    try:
        pattern = re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    listed = read_listing(LISTING)
    trials = chosen_trials(pattern, arguments.type, arguments.path, arguments.sample)
    if not trials:
        parser.error(f"no operator in the sample has a name that matches {arguments.filter!r}")
    print(f"running {len(trials)} trials", flush=True)
    run = partial(run_trial, limit=arguments.limit)
    results = run_all(trials, arguments.jobs, arguments.timeout, run)
    if arguments.record:
        record(results := list(results), listed)
        write_listing(LISTING, listed)
    return report(results, listed)


if __name__ == "__main__":
    sys.exit(main())
