"""Compiled models kept between runs, under a hash of everything that decides the result.

The cache is only an aid: when it cannot be read or written, the model is simply compiled.
"""

import contextlib
import hashlib
import os
import shutil
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from torch_mlir import ir

import terrace_dialects
import terrace_passes
from terrace import errors
from terrace.errors import InvalidModelError
from terrace.loading import native
from terrace.loading.manifest import HEADER
from terrace.loading.scratch import scratch_folder
from terrace_dialects import program
from terrace_dialects.workspace import Workspace

LIMIT_BYTES = 4 * 2**30


def location() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TERRACE_CACHE_DIR") or Path(base) / "terrace")


@cache
def _compiler_fingerprint() -> bytes:
    """The compiler's own source, so that an edited checkout never finds a stale result."""
    roots = [
        Path(str(file)).parent
        for file in (terrace_dialects.__file__, terrace_passes.__file__, errors.__file__)
    ]
    digest = hashlib.sha256()
    sources = sorted(path for root in roots for path in root.rglob("*.py"))
    sources += sorted(native.runtime_file(HEADER).parent.rglob("*.[ach]"))
    for path in sources:
        digest.update(path.read_bytes())
    digest.update(repr([metadata.version(name) for name in ("torch-mlir", "llvmlite")]).encode())
    return digest.digest()


def digest_of(module: ir.Module) -> str:
    """The imported IR states the model, its shapes and its target. Only the weights are missing."""
    digest = hashlib.sha256(_compiler_fingerprint() + program.to_text(module).encode())
    for key, array in Workspace.current().weights.items():
        digest.update(repr((key, array.shape, array.dtype.name)).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def key_of(digest: str, surroundings: str) -> str:
    return hashlib.sha256(f"{digest}{surroundings}".encode()).hexdigest()


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def fetch(key: str, destination: Path) -> bool:
    """Give `destination` its own links to an entry, which another process may evict at any time."""
    entry = location() / "models" / key
    try:
        shutil.copytree(entry, destination, copy_function=_link_or_copy)
        native.check_folder(destination)
    except (OSError, InvalidModelError):
        shutil.rmtree(destination, ignore_errors=True)
        shutil.rmtree(entry, ignore_errors=True)
        return False
    with contextlib.suppress(OSError):  # A cache that is read-only still serves.
        os.utime(entry)
    return True


def store(key: str, source: Path) -> None:
    models = location() / "models"
    with contextlib.suppress(OSError):
        models.mkdir(mode=0o700, parents=True, exist_ok=True)
        with scratch_folder(models.parent, "incoming-") as staging:
            shutil.copytree(source, staging / key, copy_function=_link_or_copy)
            (staging / key).rename(models / key)
        os.utime(models / key)
        _evict(models)


def _evict(models: Path) -> None:
    """Keep the most recently used entries that fit. One that is too large displaces no others."""
    kept = 0
    for entry in sorted(models.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True):
        size = sum(file.stat().st_size for file in entry.glob("*"))
        if kept + size > LIMIT_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
        else:
            kept += size
