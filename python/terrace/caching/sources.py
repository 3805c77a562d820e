"""Finding the model that an ONNX file compiles to by the file's content, without importing it."""

import hashlib
import json
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from terrace.caching import folder, records


def _digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


class SourceEntry:
    """It leads to a model's key, for as long as the files beside the source are the same too."""

    def __init__(self, path: Path, *surroundings: object) -> None:
        self._path, self._folder = path, folder.location() / "sources"
        self._files = dict[str, str | None]()
        self._as_read: Future[Any] | None = None
        readers = [metadata.version(name) for name in ("onnx", "numpy", "ml_dtypes")]
        self._kind = folder.key_of(path.stat().st_size, path.suffix, readers, surroundings)
        """It has a record of its own, so that a file of a new size is not hashed in vain."""

    def _are_unchanged(self, files: dict[str, str | None]) -> bool:
        paths = {self._path.parent / name: digest for name, digest in files.items()}
        return all(path.is_file() and _digest(path) == digest for path, digest in paths.items())

    def model_key(self) -> str | None:
        if records.read(self._folder, self._kind) is None:
            return None
        own = folder.key_of(self._kind, _digest(self._path))
        if (record := records.read(self._folder, own)) is None:
            return None
        key, others = json.loads(record)
        return key if self._are_unchanged(others) else None

    def note_source(self, content: memoryview) -> None:
        """As the importer has read it, which may not be as it was. It is hashed meanwhile."""
        hashing = ThreadPoolExecutor(1)
        self._as_read = hashing.submit(hashlib.sha256, content)
        hashing.shutdown(wait=False)

    def note_file(self, name: str) -> None:
        """Of one that the importer is about to read."""
        self._files.setdefault(name, _digest(self._path.parent / name))

    def lead_to(self, model_key: str) -> None:
        """Unless a file beside the source changed while it was being compiled."""
        if self._as_read and None not in self._files.values() and self._are_unchanged(self._files):
            own = folder.key_of(self._kind, self._as_read.result().hexdigest())
            record = json.dumps([model_key, self._files]).encode()
            records.write(self._folder, {self._kind: b"", own: record})
