"""A model's files, and saving them so that no interruption loses an earlier model."""

import ctypes
import errno
import json
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from terrace.errors import InputError, ResourceError
from terrace.loading.manifest import CHUNK_BYTES, FORMAT, MANIFEST, unreadable
from terrace.loading.scratch import opened, scratch_folder

_STAGING = ".terrace-saving-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _close_all(files: dict[str, BinaryIO]) -> None:
    for file in files.values():
        file.close()


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Without the file's position, which threads and forked processes share."""
    offset = 0
    while chunk := os.pread(file.fileno(), CHUNK_BYTES, offset):
        offset += len(chunk)
        yield chunk


class Files:
    """Open files outlive their folder, so a model can be saved whatever becomes of that.

    They close when the last reference goes, so a save in progress always keeps them.
    """

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self._files: dict[str, BinaryIO] = {}
        weakref.finalize(self, _close_all, self._files).atexit = False
        for name in names:
            try:
                self._files[name] = (folder / name).open("rb")
            except OSError as error:
                raise unreadable(folder / name, error) from None

    def contents(self) -> dict[str, bytes]:
        return {name: b"".join(_chunks(file)) for name, file in self._files.items()}

    def save(self, destination: Path) -> None:
        """Write a folder beside `destination`, and then swap the two in one step."""
        try:
            destination = Path(os.path.realpath(destination))
            _check_replaceable(destination)
            _check_movable(destination)
            destination.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(destination.parent, _STAGING, _holds_a_model_aside) as staging:
                (new := staging / "new").mkdir()
                for name, source in self._files.items():
                    with (new / name).open("wb") as copy:
                        copy.writelines(_chunks(source))
                    _flush(new / name)
                with suppress(OSError):
                    shutil.copymode(destination, new)
                _flush(new)
                _replace(destination, new)
                _flush(destination.parent)
        except OSError as error:
            reason = error.strerror
            raise ResourceError(f"cannot save the model to {destination}: {reason}") from None


@contextmanager
def watching(path: Path) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether a save has replaced the folder. Held open, it keeps its identity."""
    with ExitStack() as stack:
        first = None
        with suppress(OSError):
            first = os.fstat(stack.enter_context(opened(path)))
        yield (
            lambda: first is not None and path.exists() and not os.path.samestat(first, path.stat())
        )


def _flush(path: Path) -> None:
    try:
        with opened(path) as descriptor:
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def _holds_a_model_aside(staging: Path) -> bool:
    return (staging / "old").exists()


def _exchange(a: Path, b: Path) -> bool:
    rename = getattr(_libc, "renameat2", None)
    names = _AT_FDCWD, os.fsencode(a), _AT_FDCWD, os.fsencode(b)
    return rename is not None and rename(*names, _RENAME_EXCHANGE) == 0


def _replace(destination: Path, new: Path) -> None:
    try:
        new.rename(destination)
        return
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    if _exchange(new, destination):
        return
    old = new.with_name("old")  # Some file systems, such as NFS, cannot exchange.
    try:
        destination.rename(old)
        new.rename(destination)
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)


def _check_movable(destination: Path) -> None:
    """A swap would leave this process, and the shell that started it, in a deleted folder."""
    with suppress(OSError):
        if (is_current := destination.samefile(os.curdir)) or destination.is_mount():
            raise InputError(
                f"{destination} is {'the current folder' if is_current else 'a mount point'}, "
                "which saving cannot replace; give the model a folder of its own"
            )


def _check_replaceable(destination: Path) -> None:
    while True:
        with watching(destination) as was_replaced:
            try:
                return _check_is_only_a_model(destination)
            except InputError:
                if not was_replaced():
                    raise


def _check_is_only_a_model(destination: Path) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    try:
        fields = json.loads((destination / MANIFEST).read_bytes())
        own = {MANIFEST, *fields["files"]} if fields["format"] == FORMAT else None
    except (OSError, LookupError, RecursionError, TypeError, ValueError):
        own = None
    if own is None:
        raise InputError(f"{destination} exists and is not a Terrace model, so it is left alone")
    if others := sorted(set(os.listdir(destination)) - own):
        raise InputError(
            f"saving to {destination} would delete {others[0]!r}, which is not the model's"
        )
