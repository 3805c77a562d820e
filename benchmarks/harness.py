"""Timing several engines side by side, on a machine whose speed drifts."""

import atexit
import os
import platform
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TOLERANCE = 1e-4
CALLS_PER_TURN = 5
TURN_SECONDS = 0.3
"""A turn ends early, after one timed call or more, once it has taken this long."""
SETTLE_SECONDS = 0.1
"""Long enough for the previous engine's threads to stop spinning, and so stop taking a core."""

Engine = Callable[[], Sequence[np.ndarray]]


def use_an_empty_cache() -> None:
    """So that no earlier compile, and no tuning result, has a part in what is measured."""
    folder = os.environ["TERRACE_CACHE_DIR"] = tempfile.mkdtemp(prefix="terrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def error_of(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest, as a share of the largest value of the same output."""
    return max(
        np.abs(ours - theirs).max() / np.abs(theirs).max() if ours.shape == theirs.shape else np.inf
        for ours, theirs in zip(outputs, expected, strict=True)
    )


def median_milliseconds(
    engines: Mapping[str, Engine], expected: Sequence[np.ndarray], rounds: int
) -> dict[str, float]:
    """Check each engine's outputs first."""
    for name, engine in engines.items():
        if not (error := error_of(engine(), expected)) < TOLERANCE:
            raise SystemExit(f"{name} is wrong: its error is {error:.2g} of the largest output")
    return take_turns(engines, rounds)


def take_turns(engines: Mapping[str, Engine], rounds: int) -> dict[str, float]:
    """Median milliseconds, with one turn for each engine in every round, in rotating order."""
    names = list(engines)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(SETTLE_SECONDS)
            engines[name]()  # Wakes the engine's threads, and refills the caches.
            deadline = time.perf_counter() + TURN_SECONDS
            for _ in range(CALLS_PER_TURN):
                started = time.perf_counter()
                engines[name]()
                times[name].append(1000 * (time.perf_counter() - started))
                if time.perf_counter() > deadline:
                    break
    return {name: statistics.median(samples) for name, samples in times.items()}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if "model name" in line), platform.machine()
    )
    return f"{model}, {len(os.sched_getaffinity(0))} cores"
