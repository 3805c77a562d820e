"""Where the cache is, which compiler filled it, and how it is kept small."""

import glob
import hashlib
import os
import shutil
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from terrace.loading import native
from terrace.loading.manifest import HEADER


def location() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TERRACE_CACHE_DIR") or Path(base) / "terrace")


@cache
def compiler_fingerprint() -> bytes:
    """The compiler's own source, so that an edited checkout never finds a stale result."""
    specs = map(find_spec, ("terrace_dialects", "terrace_passes", "terrace.errors"))
    roots = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    digest = hashlib.sha256()
    sources = sorted(path for root in roots for path in root.rglob("*.py"))
    sources += sorted(native.runtime_file(HEADER).parent.rglob("*.[ach]"))
    for path in sources:
        digest.update(path.read_bytes())
    digest.update(repr([metadata.version(name) for name in ("torch-mlir", "llvmlite")]).encode())
    return digest.digest()


def tuning_digest() -> str:
    """It changes when any tuning result does, for any processor."""
    digest = hashlib.sha256()
    for name in sorted(glob.glob("tuning/*/*.json", root_dir=location())):
        with suppress(OSError):  # One that cannot be read counts as absent.
            digest.update(repr((name, (location() / name).read_bytes())).encode())
    return digest.hexdigest()


def key_of(*facts: object) -> str:
    return hashlib.sha256(compiler_fingerprint() + repr(facts).encode()).hexdigest()


def evict(folder: Path, limit_bytes: int) -> None:
    """Keep the most recently used entries that fit. One that is too large displaces no others."""
    kept = 0
    for entry in sorted(os.scandir(folder), key=lambda x: x.stat().st_mtime, reverse=True):
        files = os.scandir(entry) if entry.is_dir() else [entry]
        size = sum(file.stat().st_size for file in files)
        if kept + size <= limit_bytes:
            kept += size
        elif entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)
        else:
            os.unlink(entry)
