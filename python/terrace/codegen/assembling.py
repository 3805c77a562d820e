"""Turning LLVM IR into object files on the other cores, while this one makes more of it."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Self

from terrace.codegen import llvm_worker
from terrace.loading.native import usable_cores

_LEAST_SHARE = 100_000
"""Characters of IR. Less is compiled sooner than a process starts."""
_MOST_WORKERS = 6
"""More would only wait for the process that feeds them."""


class Assembler:
    """llvmlite holds one lock over all its calls, so each worker is a process."""

    def __init__(self, machine: tuple[str, str, str]) -> None:
        self._machine, self._characters = machine, 0
        self._texts, self._objects = dict[str, str](), dict[str, bytes]()
        self._waiting = SimpleQueue[str | None]()
        self._workers = list[threading.Thread]()
        self._most_workers = min(usable_cores() - 1, _MOST_WORKERS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._take() is not None:
            pass
        self._stop_workers()

    def add(self, key: str, text: str) -> None:
        self._texts[key] = text
        self._waiting.put(key)
        self._characters += len(text)
        if len(self._workers) < min(self._characters // _LEAST_SHARE, self._most_workers):
            self._workers.append(threading.Thread(target=self._feed_a_worker, daemon=True))
            self._workers[-1].start()

    def finish(self) -> dict[str, bytes]:
        """What a worker failed on is compiled here, where an error can be raised."""
        while (key := self._take()) is not None:
            self._compile_here(key)
        self._stop_workers()
        for key in self._texts.keys() - self._objects.keys():
            self._compile_here(key)
        return self._objects

    def _take(self) -> str | None:
        with suppress(Empty):
            return self._waiting.get_nowait()
        return None

    def _compile_here(self, key: str) -> None:
        self._objects[key] = llvm_worker.compile_text(self._texts[key], *self._machine)

    def _stop_workers(self) -> None:
        for _ in self._workers:
            self._waiting.put(None)
        while self._workers:
            self._workers.pop().join()

    def _feed_a_worker(self) -> None:
        command = [sys.executable, "-P", llvm_worker.__file__, *self._machine]
        environment, pipe = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, subprocess.PIPE
        # An embedded interpreter may have no executable, or one that is not Python.
        with (
            suppress(OSError, TypeError, EOFError, pickle.UnpicklingError),
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            ) as worker,
        ):
            assert worker.stdin and worker.stdout
            try:
                pickle.load(worker.stdout)  # It says when it is ready.
                self._exchange(worker.stdin, worker.stdout)
            finally:
                worker.kill()

    def _exchange(self, jobs: IO[bytes], results: IO[bytes]) -> None:
        """The worker has its next job at hand, since this thread waits long for Python's lock."""
        with ThreadPoolExecutor(1) as reader:
            earlier = None
            for key in iter(self._waiting.get, None):
                answer = reader.submit(self._receive, key, results)
                pickle.dump(self._texts[key], jobs)
                jobs.flush()
                if earlier:
                    earlier.result()
                earlier = answer

    def _receive(self, key: str, results: IO[bytes]) -> None:
        self._objects[key] = pickle.load(results)
