"""Tensors that a model keeps in files beside it. They are mapped, not read."""

import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed

OWN_FILE = uuid.uuid4().hex
"""The location that `model_file` gives to data in the model's own file. No model can name it."""


class ExternalData:
    def __init__(
        self, model_path: Path, content: memoryview, before_reading: Callable[[str], None]
    ) -> None:
        self.folder, self._before_reading = model_path.parent, before_reading
        # Download caches link both a model and its data into one store of files.
        self._allowed = {self.folder.resolve(), model_path.resolve().parent}
        self._files = {OWN_FILE: np.frombuffer(content, np.uint8)}

    def read(self, name: str, entries: Mapping[str, str], size: int) -> np.ndarray:
        """The `size` bytes that a tensor's `external_data` entries point to."""
        location = entries.get("location", "")
        what = f"the external data of {name!r} in {location!r}"
        offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
        length = length or size  # Some writers give 0 for a length that they leave to the shape.
        expect(length == size, f"{what} has {length} bytes, but its shape needs {size}")
        if location not in self._files:
            self._files[location] = self._map(location, what)
        data = self._files[location]
        expect(0 <= offset <= len(data) - size, f"{what} lies beyond the end of that file")
        return data[offset : offset + size]

    def _map(self, location: str, what: str) -> np.ndarray:
        """A model must not be able to copy any other file of its user into its weights."""
        path = Path(os.path.realpath(self.folder / location))
        climbs = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
        is_inside = not climbs and any(map(path.is_relative_to, self._allowed))
        expect(is_inside, f"{what} is outside the model's folder")
        try:
            expect(path.is_file(), f"{what} is missing: there is no file {str(path)!r}")
            self._before_reading(location)
            if path.stat().st_size == 0:  # An empty file cannot be mapped.
                return np.zeros(0, np.uint8)
            return np.asarray(np.memmap(path, np.uint8, "r"))
        except OSError as error:
            raise IllFormed(f"cannot read {what}: {error.strerror}") from None
