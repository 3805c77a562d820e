"""The tensors that a model keeps between calls."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.loading import arrays
from terrace.loading.manifest import TensorSpec
from terrace.loading.native import Library

SEED = "random_seed"
"""The state from which random ops draw, in a model that has any or was given a seed."""


def checked_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return int(seed)


class State(MutableMapping[str, np.ndarray]):
    """Reading gives a copy, so changing that array changes nothing until it is assigned."""

    def __init__(self, specs: Sequence[TensorSpec], library: Callable[[], Library]) -> None:
        self._specs, self._library = list(specs), library
        self._positions = {spec.name: position for position, spec in enumerate(specs)}

    def __getitem__(self, name: str) -> np.ndarray:
        position = self._positions[name]
        return self._library().get_state(position, self._specs[position].dtype)

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._positions:
            known = ", ".join(map(repr, self)) or "none"
            raise InputError(f"there is no state {name!r}; the model's states are {known}")
        position = self._positions[name]
        self._library().set_state(position, arrays.as_input(value, self._specs[position]))

    def __delitem__(self, name: str) -> None:
        raise InputError("a state cannot be removed; `reset` returns all to their start")

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"<the state {', '.join(map(str, self._specs)) or 'of a model that has none'}>"
