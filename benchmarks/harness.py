"""Timing several engines side by side, on a machine whose speed drifts."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TOLERANCE = 1e-4
CALLS_PER_TURN = 5
SETTLE_SECONDS = 0.1
"""Long enough for the previous engine's threads to stop spinning, and so stop taking a core."""

Engine = Callable[[], np.ndarray]


def check(name: str, output: np.ndarray, expected: np.ndarray) -> None:
    same_shape = output.shape == expected.shape
    error = np.abs(output - expected).max() / np.abs(expected).max() if same_shape else np.inf
    if not error < TOLERANCE:
        raise SystemExit(f"{name} is wrong: its error is {error:.2g} of the largest output")


def median_milliseconds(
    engines: Mapping[str, Engine], expected: np.ndarray, rounds: int
) -> dict[str, float]:
    """Check each engine's output, then give each one turn in every round, in rotating order."""
    for name, engine in engines.items():
        check(name, engine(), expected)
    names = list(engines)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(SETTLE_SECONDS)
            engines[name]()  # Wakes the engine's threads, and refills the caches.
            for _ in range(CALLS_PER_TURN):
                started = time.perf_counter()
                engines[name]()
                times[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(samples) for name, samples in times.items()}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.partition(": ")[2] for line in lines if "model name" in line), platform.machine()
    )
    return f"{model}, {len(os.sched_getaffinity(0))} cores"
