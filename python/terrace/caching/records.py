"""Small entries, each a file that starts with a hash of its key and its content."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from terrace.caching.folder import evict
from terrace.loading.scratch import scratch_folder

LIMIT_BYTES = 128 * 2**20


def _sealed(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest() + content


def read(folder: Path, key: str) -> bytes | None:
    """A damaged file counts as absent."""
    try:
        data = (folder / key).read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # A cache that is read-only still serves.
        os.utime(folder / key)
    content = data[hashlib.sha256().digest_size :]
    return content if data == _sealed(key, content) else None


def write(folder: Path, contents: Mapping[str, bytes]) -> None:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with scratch_folder(folder.parent, "incoming-") as staging:
            for key, content in contents.items():
                (staging / key).write_bytes(_sealed(key, content))
                (staging / key).replace(folder / key)
        evict(folder, LIMIT_BYTES)
