"""Temporary folders. What a killed process leaves is cleared away by the next that makes one."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SECONDS_TO_LOCK = 3600


@contextmanager
def opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _clear_if_abandoned(folder: Path, spare: Callable[[Path], bool]) -> None:
    """Its owner locks it before filling it, and a lock ends with its process."""
    with suppress(OSError), opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        facts = folder.lstat()
        was_locked = any(folder.iterdir()) or facts.st_mtime < time.time() - _SECONDS_TO_LOCK
        if was_locked and facts.st_uid == os.geteuid() and not spare(folder):
            shutil.rmtree(folder)


@contextmanager
def scratch_folder(
    parent: Path | None = None,
    prefix: str = "terrace-scratch-",
    spare: Callable[[Path], bool] = lambda folder: False,
) -> Iterator[Path]:
    """By default in TMPDIR. `spare` picks the abandoned folders that must stay."""
    parent = parent or Path(tempfile.gettempdir())
    for other in parent.glob(prefix + "[a-z0-9_]" * 8):  # As `tempfile` names them.
        _clear_if_abandoned(other, spare)
    scratch = tempfile.TemporaryDirectory(dir=parent, prefix=prefix, ignore_cleanup_errors=True)
    with opened(Path(scratch.name)) as descriptor, scratch:
        with suppress(OSError):  # Where there are no locks, nobody clears it away either.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(scratch.name)
