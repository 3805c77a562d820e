"""Terrace's latency on a GPU beside PyTorch's, as a Markdown table.

A time is one call and the wait for its result, with the inputs already on the GPU. The peers are
eager PyTorch, the same in a CUDA graph, and torch.compile. The score is the time of the fastest,
over Terrace's. Every engine is first checked against PyTorch in f64.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Connection

import torch

import harness
from gpu_cases import CASES
from gpu_trial import PEER_SECONDS, PEERS, Result, Trial, describe

COMPILE_SECONDS, TURN_SECONDS, EXIT_SECONDS = 240, 60, 3
ENGINES = ("terrace", *PEERS)


def _serve(parent: Connection, name: str, peers: list[str], emulate: bool) -> None:
    """Run each stage that is asked for, and answer with the result so far, or with a failure."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What libraries print would break the table.
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    trial = Trial(CASES[name], peers, emulate)
    with suppress(EOFError):
        while stage := parent.recv():
            try:
                getattr(trial, stage)()
                parent.send(trial.result)
            except Exception as error:
                parent.send(describe(error))


class Worker:
    """A case's process. A fault on the GPU spoils a whole process, so no two cases share one."""

    def __init__(self, name: str, peers: list[str], emulate: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, name, peers, emulate))
        self._process.start()
        theirs.close()
        self.name = name
        self.outcome: Result | str = Result()

    def begin(self, stage: str) -> None:
        with suppress(OSError):  # If it has died, `finish` says so.
            self._pipe.send(stage)

    def finish(self, stage: str, deadline: float) -> None:
        try:
            is_done = self._pipe.poll(max(deadline - time.monotonic(), 0))
            self.outcome = self._pipe.recv() if is_done else f"time ran out in the stage {stage}"
        except (EOFError, OSError):
            self.outcome = f"its process died in the stage {stage}"
        if isinstance(self.outcome, str):
            self.stop()

    def stop(self) -> None:
        self._pipe.close()  # Which ends it, unless it is stuck in a stage.
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()


def _run(stage: str, workers: list[Worker], seconds: float, end: float) -> None:
    """Side by side, in those that have not failed."""
    workers = [worker for worker in workers if isinstance(worker.outcome, Result)]
    deadline = min(time.monotonic() + seconds, end)
    for worker in workers:
        worker.begin(stage)
    for worker in workers:
        worker.finish(stage, deadline)


def measure(
    names: list[str], peers: list[str], emulate: bool, end: float
) -> Iterator[tuple[str, Result | str]]:
    """Compilers run side by side. Whatever reads a clock has the machine to itself."""
    workers = [Worker(name, peers, emulate) for name in names]
    try:
        _run("compile", workers, COMPILE_SECONDS, end)
        for worker in workers:
            _run("check", [worker], TURN_SECONDS, end)
        _run("compile_peer", workers, PEER_SECONDS + 10, end)
        for worker in workers:
            _run("time", [worker], TURN_SECONDS, end)
            worker.stop()
            yield worker.name, worker.outcome
    finally:
        for worker in workers:
            worker.stop()


def _score(result: Result) -> float:
    times = result.milliseconds
    return min(times[name] for name in PEERS if name in times) / times["terrace"]


def _share_of_ceiling(name: str, result: Result) -> str:
    times = result.milliseconds
    if (ceiling := CASES[name].ceiling) is None:
        return ""
    if ceiling == "copy":
        best, words = times["copy"], "a copy's {:.2f} TB/s"
    else:
        best = min(times[peer] for peer in ("eager", "graph") if peer in times)
        words = "cuBLAS's {:.0f} TFLOP/s"
    return f"{best / times['terrace']:.0%} of {words.format(result.work / best / 1e9)}"


def _cells(name: str, result: Result, emulate: bool) -> list[str]:
    times = result.milliseconds
    timed = [f"{times[engine]:.3f}" if engine in times else "" for engine in ENGINES]
    timed += [f"{_score(result):.2f}", _share_of_ceiling(name, result)]
    if emulate:  # The emulator's times say nothing of a GPU's.
        timed = ["ran" if cell else "" for cell in timed]
    return [name, *timed, f"{result.error:.0e}"]


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--peers", nargs="*", choices=PEERS[1:], default=list(PEERS[1:]))
    parser.add_argument("--seconds", type=float, default=570, help="the limit for the whole run")
    parser.add_argument(
        "--emulate", action="store_true", help="try the script without a GPU, on tiny sizes"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; the cases are {', '.join(CASES)}")
    return arguments


def main() -> None:
    arguments = _arguments()
    emulate, end = arguments.emulate, time.monotonic() + arguments.seconds
    if not emulate and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no NVIDIA GPU here. --emulate tries this without one.")
    harness.use_an_empty_cache()
    names, notes, scores = [], [], []
    for name in arguments.cases:
        if (package := CASES[name].needs) and not find_spec(package):
            notes.append(f"{name} is skipped, since it needs {package}")
        else:
            names.append(name)

    if emulate:
        print(f"Tiny sizes on the emulator, beside PyTorch {torch.__version__} on the CPU\n")
    else:
        print(
            f"Median milliseconds on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n"
        )
    columns = ["Case", *ENGINES, "Score", "Share", "Error"]
    _print_row(columns)
    _print_row(["---"] * len(columns))
    cores = len(os.sched_getaffinity(0))
    for start in range(0, len(names), cores):
        for name, outcome in measure(names[start : start + cores], arguments.peers, emulate, end):
            if isinstance(outcome, str):
                _print_row([name, "FAILED", *[""] * (len(columns) - 2)])
                notes.append(f"{name} failed: {outcome}")
            else:
                _print_row(_cells(name, outcome, emulate))
                notes += [f"{name}: {note}" for note in outcome.notes]
                scores.append(_score(outcome))
    if notes:
        print("", *(f"- {note}" for note in notes), sep="\n")
    if scores and not emulate:
        mean = statistics.geometric_mean(scores)
        print(f"\nThe geometric mean of the {len(scores)} scores is {mean:.2f}.")
    if len(scores) < len(names):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
