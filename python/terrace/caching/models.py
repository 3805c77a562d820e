"""Whole compiled models, by their imported IR and their weights."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from terrace.caching.folder import evict, location
from terrace.errors import InvalidModelError
from terrace.loading import native
from terrace.loading.model import Model
from terrace.loading.scratch import scratch_folder

LIMIT_BYTES = 4 * 2**30
Result = TypeVar("Result")


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def _take(key: str, destination: Path, check: Callable[[], Result]) -> Result | None:
    """Give `destination` its own links to an entry, which another process may evict at any time."""
    entry = location() / "models" / key
    try:
        shutil.copytree(entry, destination, copy_function=_link_or_copy)
        result = check()
    except (OSError, InvalidModelError):
        shutil.rmtree(destination, ignore_errors=True)
        shutil.rmtree(entry, ignore_errors=True)
        return None
    with contextlib.suppress(OSError):  # A cache that is read-only still serves.
        os.utime(entry)
    return result


def fetch(key: str, destination: Path) -> bool:
    def check() -> bool:
        native.check_folder(destination)
        return True

    return bool(_take(key, destination, check))


def load(key: str, destination: Path, threads: int | None) -> Model | None:
    """Loading checks every file, unless the model cannot run here."""

    def check() -> Model:
        if (model := Model(destination, threads)).target is None:
            native.check_folder(destination)
        return model

    return _take(key, destination, check)


def store(key: str, source: Path) -> None:
    models = location() / "models"
    with contextlib.suppress(OSError):
        models.mkdir(mode=0o700, parents=True, exist_ok=True)
        with scratch_folder(models.parent, "incoming-") as staging:
            shutil.copytree(source, staging / key, copy_function=_link_or_copy)
            (staging / key).rename(models / key)
        os.utime(models / key)
        evict(models, LIMIT_BYTES)
