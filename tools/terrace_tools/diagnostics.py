"""`--verify-diagnostics`: comparing the errors that IR gives with those its comments expect."""

import re
from dataclasses import dataclass

from torch_mlir import ir

_EXPECTED = re.compile(r"expected-error(-re)?\s*(?:@\s*([+-]\d+|above|below))?\s*\{\{(.*)\}\}")


@dataclass(frozen=True)
class Diagnostic:
    message: str
    line: int | None = None

    def show(self, file: str) -> str:
        return f"{file}{f':{self.line}' if self.line else ''}: error: {self.message}"


def diagnostics_of(error: BaseException) -> list[Diagnostic]:
    if not isinstance(error, ir.MLIRError) or not error.error_diagnostics:
        return [Diagnostic(str(error))]
    return [
        Diagnostic(d.message, d.location.start_line)
        if isinstance(d.location, ir.FileLineColLoc)
        else Diagnostic(f"{d.location}: {d.message}")
        for d in error.error_diagnostics
    ]


def _expectations(text: str) -> list[tuple[int, str, re.Pattern[str]]]:
    lines, found = text.split("\n"), []
    for number, line in enumerate(lines):
        if (match := _EXPECTED.search(line)) is None:
            continue
        is_regex, place, wanted = match.groups()
        step = {"above": -1, "below": 1}.get(place)
        target = number + (step or int(place or 0))
        while step and 0 <= target < len(lines) and _EXPECTED.search(lines[target]):
            target += step
        parts = re.split(r"\{\{(.*?)\}\}", wanted) if is_regex else [wanted]
        pattern = "".join(part if i % 2 else re.escape(part) for i, part in enumerate(parts))
        found.append((target + 1, wanted, re.compile(pattern)))
    return found


def mismatches(text: str, given: list[Diagnostic]) -> list[Diagnostic]:
    """An error that has no line, as one from a pass may not, is matched by its text alone."""
    unmatched, missing = list(given), []
    for line, wanted, pattern in _expectations(text):
        match = next(
            (d for d in unmatched if d.line in (None, line) and pattern.search(d.message)), None
        )
        if match:
            unmatched.remove(match)
        else:
            missing.append(Diagnostic(f'expected error "{wanted}" was not produced', line))
    return [Diagnostic(f"unexpected error: {d.message}", d.line) for d in unmatched] + missing
