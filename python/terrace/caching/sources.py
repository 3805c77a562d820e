"""Finding the model that an ONNX file compiles to by the file's content, without importing it."""

import hashlib
import json
from importlib import metadata
from pathlib import Path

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
        self._beside, self._folder = path.parent, folder.location() / "sources"
        self._files = {path.name: _digest(path)}
        readers = [metadata.version(name) for name in ("onnx", "numpy", "ml_dtypes")]
        self._key = folder.key_of(self._files[path.name], path.suffix, readers, surroundings)

    def _are_unchanged(self, files: dict[str, str | None]) -> bool:
        paths = {self._beside / name: digest for name, digest in files.items()}
        return all(path.is_file() and _digest(path) == digest for path, digest in paths.items())

    def model_key(self) -> str | None:
        if (record := records.read(self._folder, self._key)) is None:
            return None
        key, others = json.loads(record)
        return key if self._are_unchanged(others) else None

    def note_file(self, name: str) -> None:
        """Of one that the importer is about to read."""
        self._files.setdefault(name, _digest(self._beside / name))

    def lead_to(self, model_key: str) -> None:
        """Unless a file changed while it was being compiled."""
        if None not in self._files.values() and self._are_unchanged(self._files):
            _, *others = self._files.items()
            record = json.dumps([model_key, dict(others)])
            records.write(self._folder, {self._key: record.encode()})
