"""Whole compiled models, by their imported IR and their weights."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
from torch_mlir import ir

from terrace.caching.folder import evict, location
from terrace.errors import InvalidModelError
from terrace.loading import native
from terrace.loading.scratch import scratch_folder
from terrace_dialects import program
from terrace_dialects.workspace import Workspace

LIMIT_BYTES = 4 * 2**30


def digest_of(module: ir.Module) -> str:
    """The imported IR states the model, its shapes and its target. Only the weights are missing."""
    digest = hashlib.sha256(program.to_text(module).encode())
    for key, array in Workspace.current().weights.items():
        digest.update(repr((key, array.shape, array.dtype.name)).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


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
        evict(models, LIMIT_BYTES)
