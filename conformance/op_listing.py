"""Reading and writing the list of operators that do not pass."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple

from op_trials import PATHS, TYPES, Trial

STATUSES = {"refused": "refused", "open": "differs", "rounding": "differs"}
"""What may be listed, and the outcome that each stands for."""

_RUNS = {
    **{dtype: [(dtype, path) for path in PATHS] for dtype in TYPES},
    **{f"{dtype}:{path}": [(dtype, path)] for dtype, path in product(TYPES, PATHS)},
}
"""A type alone stands for both paths."""


class Entry(NamedTuple):
    status: str
    reason: str


def read_listing(path: Path) -> dict[Trial, Entry]:
    listed = {}
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        name, runs, status, reason = [*line.split(maxsplit=3), "", "", ""][:4]
        trials = [Trial(name, *run) for word in runs.split(",") for run in _RUNS.get(word, ())]
        is_known = status in STATUSES and _RUNS.keys() >= set(runs.split(","))
        if not is_known or not reason or listed.keys() & trials:
            sys.exit(
                f"{path}:{number}: expected an operator, types that it is not yet listed for, "
                f"then {' or '.join(STATUSES)}, then a reason"
            )
        listed |= dict.fromkeys(trials, Entry(status, reason))
    return listed


def write_listing(path: Path, listed: Mapping[Trial, Entry]) -> None:
    """It keeps the file's heading."""
    lines = path.read_text("utf-8").splitlines()
    lines = [*takewhile(lambda line: line.startswith("#"), lines), ""]
    groups = defaultdict[tuple[str, Entry], set[tuple[str, str]]](set)
    for trial, entry in listed.items():
        groups[trial.operator, entry].add((trial.dtype, trial.path))
    for (name, entry), runs in sorted(groups.items()):
        words = []
        for word, meaning in _RUNS.items():
            if runs.issuperset(meaning):
                runs.difference_update(meaning)
                words.append(word)
        lines.append(f"{name:<48} {','.join(words):<12} {entry.status:<8} {entry.reason}")
    path.write_text("\n".join(lines) + "\n", "utf-8")
