"""One case of `gpu.py`, in a process of its own: its engines, their checks and their times."""

import copy
import signal
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

import terrace
from gpu_cases import TOLERANCES, Case, cast

PEERS = ("eager", "graph", "compile")
PEER_SECONDS = 180
"""After this long a peer is left out, so that its compiler does not cost the case its row."""
WARM_UP_CALLS, ROUNDS, CALLS_PER_TURN = 3, 5, 20

Engine = Callable[[], torch.Tensor]


@dataclass
class Result:
    error: float = 0
    milliseconds: dict[str, float] = field(default_factory=dict)
    work: int = 0
    """The operations or the bytes that the case's ceiling counts."""
    notes: list[str] = field(default_factory=list)


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _give_up(*_: object) -> None:
    raise TimeoutError(f"it was not ready in {PEER_SECONDS} s")


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


class Trial:
    """Its public methods are the stages, in order."""

    def __init__(self, case: Case, peers: list[str], emulate: bool) -> None:
        self._case, self._emulate = case, emulate
        self._device = "cpu" if emulate else "cuda"
        self._peers = [name for name in peers if name not in case.unable]
        self._engines: dict[str, Engine] = {}
        self.result = Result()

    def compile(self) -> None:
        self._module, self._inputs = self._case.build(is_tiny=self._emulate)
        options = terrace.Options(tf32=self._case.precision == "tf32")
        self._model = terrace.compile(
            self._module, self._inputs, target="cuda", emulate=self._emulate, options=options
        )

    def check(self) -> None:
        """cuDNN chooses its algorithms here by timing them, and keeps them for every peer."""
        module = self._module.to(self._device)
        self._inputs = inputs = tuple(x.to(self._device) for x in self._inputs)
        self._expected = copy.deepcopy(module).double()(*cast(inputs, torch.float64)).double()
        self.result.error = self._add("terrace", partial(self._model, *inputs))

        torch.backends.cudnn.benchmark = True
        allows_tf32 = self._case.precision == "tf32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        # Attention's inputs have four dimensions too, but are no images.
        if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
            module.to(memory_format=torch.channels_last)
            self._inputs = tuple(map(_channels_last, inputs))
        self._add("eager", partial(module, *self._inputs))
        if not self._emulate:
            self._try_peer("graph", self._graph)
            torch.cuda.empty_cache()

    def compile_peer(self) -> None:
        self._try_peer("compile", self._compiled)

    def time(self) -> None:
        """Each engine has one turn in every round, in rotating order."""
        first = self._inputs[0]
        if self._case.ceiling == "copy":
            self._engines["copy"] = partial(torch.empty_like(first).copy_, first)
            self.result.work = 2 * first.nbytes
        elif self._case.ceiling == "cublas":
            self.result.work = 2 * self._expected.numel() * first.shape[-1]
        rounds, calls = (1, 1) if self._emulate else (ROUNDS, CALLS_PER_TURN)
        names = list(self._engines)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for number in range(rounds):
            start = number % len(names)
            for name in names[start:] + names[:start]:
                self._milliseconds(self._engines[name])  # It refills the caches.
                samples[name] += [self._milliseconds(self._engines[name]) for _ in range(calls)]
        self.result.milliseconds = {name: statistics.median(samples[name]) for name in names}

    def _milliseconds(self, engine: Engine) -> float:
        started = time.perf_counter()
        engine()
        if not self._emulate:
            torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - started)

    def _add(self, name: str, engine: Engine) -> float:
        """Gives its error. The first calls may take other paths than those that are timed."""
        for _ in range(0 if self._emulate else WARM_UP_CALLS):
            engine()
        ours, expected = engine().double(), self._expected
        if ours.shape != expected.shape:
            raise ValueError(f"{name} gives shape {list(ours.shape)}, not {list(expected.shape)}")
        error = float((ours - expected).norm() / expected.norm())
        if not error <= TOLERANCES[self._case.precision]:
            raise ValueError(f"{name} is wrong, by {error:.1e} of the result's norm")
        self._engines[name] = engine
        return error

    def _try_peer(self, name: str, make: Callable[[], Engine]) -> None:
        if name not in self._peers:
            return
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(PEER_SECONDS)
        try:
            self._add(name, make())
        except Exception as error:
            self.result.notes.append(f"the peer {name} is left out: {describe(error)}")
        finally:
            signal.alarm(0)

    def _graph(self) -> Engine:
        eager, graph, stream = self._engines["eager"], torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):  # Libraries set a stream up at its first use.
            eager()
        with torch.cuda.graph(graph, stream=stream):
            result = eager()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay

    def _compiled(self) -> Engine:
        from torch._inductor import config

        config.freezing, config.compile_threads = True, 1  # The other cores have other cases.
        for x in self._inputs:  # Or each call would start by copying them.
            torch._dynamo.mark_static_address(x)
        compiled = torch.compile(self._module, mode="reduce-overhead")

        def call() -> torch.Tensor:
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(*self._inputs)

        return call
