"""Running cases in processes of their own, so that a crash or a hang costs only one case."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import TypeVar

Case = TypeVar("Case")


@dataclass(frozen=True)
class Outcome:
    kind: str
    """passed, refused, differs (in values only), wrong (in shape or type), error or crashed."""
    detail: str = ""


def _serve(connection: Connection, cases: Sequence[Case], run: Callable[[Case], Outcome]) -> None:
    while (index := connection.recv()) is not None:
        connection.send(run(cases[index]))


class _Worker:
    """A process that runs one case at a time, so that its death can be laid at one case's door."""

    def __init__(self, cases: Sequence[Case], run: Callable[[Case], Outcome]) -> None:
        # Forking shares the cases. It is safe because this process never compiles or runs one.
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, cases, run), daemon=True)
        self.process.start()
        theirs.close()

    def start(self, index: int, timeout: float) -> None:
        self.index, self.deadline = index, time.monotonic() + timeout
        self.connection.send(index)

    def outcome(self) -> Outcome | None:
        """None while the case is still running."""
        try:
            if self.connection.poll():
                return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            return Outcome("crashed", f"its process ended with status {self.process.exitcode}")
        return Outcome("crashed", "it took too long") if time.monotonic() > self.deadline else None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_all(
    cases: Sequence[Case], jobs: int, timeout: float, run: Callable[[Case], Outcome]
) -> Iterator[tuple[Case, Outcome]]:
    waiting, busy, idle = deque(range(len(cases))), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(cases, run))
                busy[-1].start(waiting.popleft(), timeout)
            wait([worker.connection for worker in busy], timeout=1)
            for worker in list(busy):
                if outcome := worker.outcome():
                    busy.remove(worker)
                    if outcome.kind == "crashed":
                        worker.stop()
                    else:
                        idle.append(worker)
                    yield cases[worker.index], outcome
    finally:
        for worker in busy + idle:
            worker.stop()
