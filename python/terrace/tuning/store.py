"""Tuning results on disk: a folder for each processor, and in it a file for each kernel.

A file is `{"format": 1, "schedules": [...]}`, with the fields of a `Schedule` for each step.
"""

import hashlib
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from terrace.driver import cache
from terrace_passes.cpu.schedule import Schedule
from terrace_passes.cpu.tuning import Schedules
from terrace_passes.target import Target

FORMAT = 1


class Store:
    def __init__(self, target: Target) -> None:
        name = f"{target.cpu}-{8 * target.vector_bytes}bit-{target.l2_bytes // 1024}k"
        self.folder = cache.location() / "tuning" / name.replace("/", "-")

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.json")) if os.access(self.folder, os.R_OK) else []

    def __bool__(self) -> bool:
        return bool(self._files())

    def digest(self) -> str:
        """It changes when any result does."""
        results = [(path.stem, self.get(path.stem)) for path in self._files()]
        return hashlib.sha256(repr(results).encode()).hexdigest()[:16]

    def get(self, signature: str) -> Schedules | None:
        """A file that is damaged, or of a later format, counts as absent."""
        try:
            record = json.loads((self.folder / f"{signature}.json").read_text("utf-8"))
            schedules = tuple(Schedule(**fields) for fields in record["schedules"])
            numbers = [n for s in schedules for n in (*s.tile, *s.order, s.width, s.rows, s.unroll)]
            is_sound = record["format"] == FORMAT and all(type(n) is int for n in numbers)
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return schedules if is_sound and schedules else None

    def put(self, signature: str, schedules: Schedules) -> None:
        """A reader, or an interruption, finds either the old result or the new one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        record = {"format": FORMAT, "schedules": list(map(asdict, schedules))}
        with tempfile.NamedTemporaryFile(
            "w", dir=self.folder, suffix=".part", delete=False
        ) as file:
            json.dump(record, file)
        os.replace(file.name, self.folder / f"{signature}.json")
