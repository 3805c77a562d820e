"""Running a graph with its weights compiled in, whichever weights it is called with."""

import threading
import weakref
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from terrace.dynamo.library import Library
from terrace.dynamo.snapshot import Snapshot
from terrace.dynamo.views import split_off_views

_MAX_INSTANCES = 32
"""How many modules that share a graph get a library each. Any more pass their weights in."""

_MAX_CHANGES = 1
"""A checkpoint may be loaded after a first call. A weight that changes again becomes an input."""


@dataclass(frozen=True)
class _Instance:
    """The graph, for one module's weights. They are keyed by their position in the arguments."""

    library: Library
    snapshots: dict[int, Snapshot]
    changes: Counter[int]

    def stale_weights(self, arguments: Sequence[Any]) -> list[int]:
        return [at for at, old in self.snapshots.items() if not old.matches(arguments[at])]


class Graph:
    """Dynamo passes weights as arguments, and guards their shapes but not their values."""

    _boxed_call = True
    """Tells AOTAutograd to pass the arguments as one list."""

    def __init__(
        self,
        source: fx.GraphModule,
        weights: Collection[int],
        settings: Mapping[str, Any],
        gpu: int | None,
    ) -> None:
        self._source, self._weights = source, sorted(weights)
        self._computed, self._finish = split_off_views(source)
        self._compile = partial(Library, source, self._computed, settings=settings, gpu=gpu)
        self._instances: dict[Any, _Instance] = {}
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        if not self._computed:
            return self._source(*arguments)
        with self._lock:
            library = self._library_for(arguments)
        return self._finish(*arguments, *library(arguments))

    def _library_for(self, arguments: Sequence[Any]) -> Library:
        signs = tuple(n < 0 for n in arguments if isinstance(n, int))
        weights = self._weights
        key = signs, tuple(id(arguments[at]) for at in weights)
        if key not in self._instances and len(self._instances) >= _MAX_INSTANCES:
            key, weights = (signs, ()), []
        changes = Counter[int]()
        if instance := self._instances.get(key):
            if not (stale := instance.stale_weights(arguments)):
                return instance.library
            changes = instance.changes + Counter(stale)
        elif weights:
            weakref.finalize(arguments[weights[0]], _forget, weakref.ref(self), key)
        # AOTAutograd watches a first call through a dispatch mode, which export cannot run under.
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            snapshots = {
                at: Snapshot(arguments[at]) for at in weights if changes[at] <= _MAX_CHANGES
            }
            constants = {at: snapshot.value() for at, snapshot in snapshots.items()}
            library = self._compile(arguments, constants)
        self._instances[key] = _Instance(library, snapshots, changes)
        return library


def _forget(reference: "weakref.ref[Graph]", key: Any) -> None:
    if (graph := reference()) is not None:
        graph._instances.pop(key, None)
