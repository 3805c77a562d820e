"""Running a graph with its weights compiled in, whichever weights it is called with."""

import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from terrace.dynamo.library import Library
from terrace.dynamo.views import split_off_views
from terrace.dynamo.weights import Marker, value_of
from terrace.errors import UnsupportedError

_MAX_INSTANCES = 32
"""How many modules that share a graph get a library each. Any more pass their weights in."""

_MAX_CHANGES = 1
"""A checkpoint may be loaded after a first call. A weight that changes again becomes an input."""

Place = tuple[int, int]
"""A weight's storage, and its offset there. `swap_tensors` refuses a tensor with a weak reference,
so it is the storage that is followed."""
Key = tuple[tuple[bool, ...], tuple[Place | None, ...]]
"""The signs of the integers, and the place of each weight that may be compiled in."""


@dataclass(frozen=True)
class _Instance:
    """The graph, for one module's weights. They are keyed by their position in the arguments."""

    library: Library
    marks: dict[int, Hashable]
    changes: Counter[int]


class Graph:
    """Dynamo passes weights as arguments, and guards their shapes but not their values."""

    _boxed_call = True
    """Tells AOTAutograd to pass the arguments as one list."""

    def __init__(
        self,
        source: fx.GraphModule,
        weights: Collection[int],
        marker: Marker,
        settings: Mapping[str, Any],
        gpu: int | None,
    ) -> None:
        self._source, self._weights, self._marker = source, sorted(weights), marker
        self._computed, self._finish = split_off_views(source)
        self._compile = partial(Library, source, self._computed, settings=settings, gpu=gpu)
        self._is_left_to_pytorch = not self._computed
        self._is_first_call = True
        self._seen = set[Place]()
        self._compiled_at = dict[Place, int]()
        self._losses = Counter[int]()
        """How often the weight at a position was freed after it had been compiled in."""
        self._instances: dict[Key, _Instance] = {}
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_left_to_pytorch:
            return self._source(*arguments)
        library = None
        try:
            library = self._library_for(arguments)
            results = library(arguments)
        except Exception as error:
            # Dynamo would see to this setting, but the compile comes after it has finished.
            is_ours = library is None or isinstance(error, UnsupportedError)
            if not (is_ours and torch._dynamo.config.suppress_errors):
                raise
            warnings.warn(f"Terrace leaves a graph to PyTorch: {error}", stacklevel=1)
            self._is_left_to_pytorch = True
            return self._source(*arguments)
        return self._finish(*arguments, *results)

    def _place_of(self, weight: torch.Tensor, met: set[Place]) -> Place | None:
        """None for one that is new after the first call, since it may be new on every call."""
        storage = weight.untyped_storage()
        if (place := (id(storage), weight.storage_offset())) in self._seen:
            return place
        met.add(place)
        weakref.finalize(storage, _forget, weakref.ref(self), place).atexit = False
        return place if self._is_first_call else None

    def _key_of(self, arguments: Sequence[Any]) -> Key:
        signs = tuple(n < 0 for n in arguments if isinstance(n, int))
        weights = [arguments[at] for at in self._weights]
        met = set[Place]()
        places = tuple(self._place_of(weight, met) for weight in weights)
        self._seen |= met
        self._is_first_call = False
        if (signs, places) in self._instances:
            return signs, places
        lasting = (self._losses[at] <= _MAX_CHANGES for at in self._weights)
        places = tuple(x if lasts else None for x, lasts in zip(places, lasting, strict=True))
        if (signs, places) in self._instances or len(self._instances) < _MAX_INSTANCES:
            return signs, places
        return signs, (None,) * len(places)

    def _marks_of(self, arguments: Sequence[Any], weights: Collection[int]) -> dict[int, Hashable]:
        marks = self._marker([arguments[at] for at in weights]) if weights else ()
        return dict(zip(weights, marks, strict=True))

    def _stale(self, instance: _Instance, arguments: Sequence[Any]) -> list[int]:
        marks = self._marks_of(arguments, instance.marks)
        return [at for at, old in instance.marks.items() if marks[at] != old]

    def _library_for(self, arguments: Sequence[Any]) -> Library:
        with self._lock:
            instance = self._instances.get(key := self._key_of(arguments))
        stale = self._stale(instance, arguments) if instance else []
        if instance and not stale:
            return instance.library
        changes = Counter(stale) + (instance.changes if instance else Counter())
        with self._lock:
            other = self._instances.get(key)  # Another thread may have compiled it meanwhile.
            if not other or other is instance or self._stale(other, arguments):
                other = self._instances[key] = self._new_instance(arguments, key, changes)
            return other.library

    def _new_instance(self, arguments: Sequence[Any], key: Key, changes: Counter[int]) -> _Instance:
        places = {at: place for at, place in zip(self._weights, key[1], strict=True) if place}
        self._compiled_at |= {place: at for at, place in places.items()}
        weights = [at for at in places if changes[at] <= _MAX_CHANGES]
        marks = self._marks_of(arguments, weights)
        # AOTAutograd watches a first call through a dispatch mode, which export cannot run under.
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            constants = {at: value_of(arguments[at]) for at in weights}
            return _Instance(self._compile(arguments, constants), marks, changes)


def _forget(reference: "weakref.ref[Graph]", place: Place) -> None:
    """The collector may call this while the lock is held, so it takes none."""
    if (graph := reference()) is not None:
        graph._seen.discard(place)
        if place in graph._compiled_at:
            graph._losses[graph._compiled_at.pop(place)] += 1
        for key in [key for key in list(graph._instances) if place in key[1]]:
            graph._instances.pop(key, None)
