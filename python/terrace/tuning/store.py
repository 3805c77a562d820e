"""Tuning results on disk: a folder for each processor, and in it a file for each kernel.

A file is `{"format": 1, "schedules": [...]}`, and the list is the back end's own. The answer to a
pass's question has a file of that form too, whose list is the question and the answer.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from torch_mlir import ir

from terrace.loading.scratch import scratch_folder
from terrace_passes.backend import Choice, Tunable, Tuning
from terrace_passes.decisions import ANSWERS

FORMAT = 1
_ANSWER = "answer-"


class Store:
    def __init__(
        self, root: Path, tuning: Tuning, module: ir.Module, emulate: bool = False
    ) -> None:
        """An emulator's times say nothing of a GPU's, so its results are kept apart."""
        self.tuning = tuning
        name = tuning.machine(module).replace("/", "-") + "-emulated" * emulate
        self.folder = root / "tuning" / name

    def _files(self, prefix: str = "") -> list[Path]:
        return (
            sorted(self.folder.glob(f"{prefix}*.json")) if os.access(self.folder, os.R_OK) else []
        )

    def digest(self) -> str:
        """It changes when any result does."""
        results = [(path.stem, self.get(path.stem)) for path in self._files()]
        return hashlib.sha256(repr(results).encode()).hexdigest()[:16]

    def get(self, key: str) -> Choice | None:
        """A file that is damaged, or of a later format, counts as absent."""
        try:
            record = json.loads((self.folder / f"{key}.json").read_text("utf-8"))
            choice = json.dumps(record["schedules"], sort_keys=True)
            return choice if record["format"] == FORMAT else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def answers(self) -> dict[str, int]:
        found = {}
        for path in self._files(_ANSWER):
            match json.loads(self.get(path.stem) or "null"):
                case [str(question), int(answer)] if question and 0 <= answer < 2**31:
                    found[question] = answer
        return found

    def put_answers(self, answers: Mapping[str, int]) -> None:
        for question, answer in answers.items():
            key = _ANSWER + hashlib.sha256(question.encode()).hexdigest()[:32]
            self.put(key, json.dumps([question, answer]))

    def answer_for(self, module: ir.Module) -> None:
        """Before `fuse`. IR that has its own answers keeps them."""
        if not ANSWERS.is_on(module) and (answers := self.answers()):
            ANSWERS.set(module, answers)

    def results_for(self, tunables: dict[str, Tunable]) -> dict[str, Choice]:
        found = {key: self.get(key) or self.get(x.loose_key or key) for key, x in tunables.items()}
        return {key: x for key, x in found.items() if x and tunables[key].accepts(x)}

    def apply_to(self, module: ir.Module) -> None:
        """`module` has been through `fuse`."""
        tunables = self.tuning.tunables(module) if self._files() else {}
        for key, choice in self.results_for(tunables).items():
            tunables[key].apply(choice)

    def put(self, key: str, choice: Choice) -> None:
        """A reader, or an interruption, finds either the old result or the new one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        record = {"format": FORMAT, "schedules": json.loads(choice)}
        with scratch_folder(self.folder, "incoming-") as staging:
            (staging / key).write_text(json.dumps(record), "utf-8")
            (staging / key).replace(self.folder / f"{key}.json")
