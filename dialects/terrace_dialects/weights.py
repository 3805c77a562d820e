"""The one thing that lives beside the IR: large constants, which the IR refers to by name."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from terrace_dialects import dtypes
from terrace_dialects.errors import IllFormed

_SMALL_TYPES = "terrace.small_types"
"""The format lacks most small types. Such arrays are bytes, whose types this metadata names."""


def _read(path: Path) -> dict[str, np.ndarray]:
    with safetensors.safe_open(str(path), "numpy") as file:
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        listed = (file.metadata() or {}).get(_SMALL_TYPES, "{}")
    by_name = {dtype.name: dtype for dtype in dtypes.SMALL}
    try:
        small = {key: arrays[key].view(by_name[name]) for key, name in json.loads(listed).items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise IllFormed(f"the weight file {path} has a damaged {_SMALL_TYPES!r}") from None
    return arrays | small


def _write(arrays: dict[str, np.ndarray], path: Path) -> None:
    small = {key: x.dtype.name for key, x in arrays.items() if dtypes.is_small(x.dtype)}
    stored = arrays | {key: arrays[key].view(dtypes.U8) for key in small}
    metadata = {_SMALL_TYPES: json.dumps(small)} if small else None
    safetensors.numpy.save_file(stored, str(path), metadata)


_SAMPLE = 64


class Weights:
    """Named arrays, read on demand from a safetensors file or added by importers and passes."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.changed = False
        self._loaded: dict[str, np.ndarray] | None = None if path else {}
        self._suffixes: dict[str, int] = {}

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        if self._loaded is None:
            assert self.path
            if self.path.exists() and not self.path.is_file():
                raise IllFormed(f"the weight file {self.path} is not a regular file")
            try:
                self._loaded = _read(self.path)
            except (OSError, safetensors.SafetensorError) as error:
                raise IllFormed(f"cannot read the weight file {self.path}: {error}") from None
        return self._loaded

    def __getitem__(self, key: str) -> np.ndarray:
        if key in self._arrays:
            return self._arrays[key]
        if self.path:
            raise IllFormed(f"the weight file {self.path} has no tensor named {key!r}")
        raise IllFormed(
            f"the IR uses the weight {key!r} but names no weight file; "
            "write one by passing weights=PATH to terrace.lower"
        )

    def copy(self) -> "Weights":
        """With the same arrays, which nothing changes in place."""
        other = copy.copy(self)
        other._loaded, other._suffixes = copy.copy(self._loaded), dict(self._suffixes)
        return other

    def items(self) -> Iterable[tuple[str, np.ndarray]]:
        return self._arrays.items()

    def add(self, name: str, array: np.ndarray) -> str:
        """Keep `array` without copying it, and return its key: `name`, made unique."""
        key = name
        while key in self._arrays or key == "__metadata__":  # Reserved by the file format.
            self._suffixes[name] = self._suffixes.get(name, 0) + 1
            key = f"{name}#{self._suffixes[name]}"
        self._arrays[key] = array
        self.changed = True
        return key

    def first_equals(self, keys: Iterable[str]) -> dict[str, str]:
        """For each key that is here, the first of `keys` with the same bits in the same order."""
        found, alike = {}, defaultdict[tuple[int, bytes], list[str]](list)
        for key in filter(self._arrays.__contains__, dict.fromkeys(keys)):
            # Comparing a sample first spares reading every weight once more.
            bits = self._bits(key)
            sample = bits.flat[np.linspace(0, bits.size - 1, min(bits.size, _SAMPLE), dtype=int)]
            earlier = alike[bits.size, sample.tobytes()]
            equal = (x for x in earlier[:_SAMPLE] if (self._bits(x).ravel() == bits.ravel()).all())
            found[key] = next(equal, key)
            earlier += [key] * (found[key] == key)
        return found

    def _bits(self, key: str) -> np.ndarray:
        return self._arrays[key].view(f"u{self._arrays[key].itemsize}")

    def keep_only(self, keys: Iterable[str]) -> None:
        if self._loaded is not None:
            self._loaded = {key: self._loaded[key] for key in keys if key in self._loaded}

    def save(self, path: Path) -> None:
        arrays = {key: np.asarray(array, order="C") for key, array in self._arrays.items()}
        try:
            _write(arrays, path)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write the weight file {path}: {error}") from None
        self.path, self.changed = path, False
