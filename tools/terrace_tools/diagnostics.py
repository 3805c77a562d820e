"""`--verify-diagnostics`: comparing the errors that IR gives with those its comments expect."""

import re
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import locations

_PARSED_TEXT = "-"
"""The file that MLIR names in the locations of IR that it parses from a string."""

_DIRECTIVE = re.compile(r"//\s*expected-(?:error|warning|remark|note)\b")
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
    return [_located(d.message, d.location) for d in error.error_diagnostics]


def _located(message: str, location: ir.Location) -> Diagnostic:
    # The bindings give a diagnostic's location as the base class, whatever its kind.
    place = ir.Location.from_attr(location.attr, location.context)
    if isinstance(place, ir.FileLineColLoc) and place.filename == _PARSED_TEXT:
        return Diagnostic(message, place.start_line)
    source = locations.describe(place)
    return Diagnostic(f"{source}: {message}" if source else message)


def _expectations(text: str) -> tuple[list[tuple[int, str, re.Pattern[str]]], list[Diagnostic]]:
    """The line, text and pattern of each expected error, and the comments that are ill-formed."""
    lines, found, faults = text.split("\n"), [], []
    for number, line in enumerate(lines):
        if (match := _EXPECTED.search(line)) is None:
            if _DIRECTIVE.search(line):
                advice = "cannot read this expectation: write expected-error {{text}}"
                faults.append(Diagnostic(advice, number + 1))
            continue
        is_regex, place, wanted = match.groups()
        step = {"above": -1, "below": 1}.get(place)
        target = number + (step or int(place or 0))
        while step and 0 <= target < len(lines) and _EXPECTED.search(lines[target]):
            target += step
        parts = re.split(r"\{\{(.*?)\}\}", wanted) if is_regex else [wanted]
        pattern = "".join(part if i % 2 else re.escape(part) for i, part in enumerate(parts))
        try:
            found.append((target + 1, wanted, re.compile(pattern)))
        except re.error as error:
            faults.append(Diagnostic(f"not a regular expression: {error.msg}", number + 1))
    return found, faults


def mismatches(text: str, given: list[Diagnostic]) -> list[Diagnostic]:
    """An error that has no line, as one from a pass may not, is matched by its text alone."""
    unmatched = list(given)
    expectations, faults = _expectations(text)
    for line, wanted, pattern in expectations:
        match = next(
            (d for d in unmatched if d.line in (None, line) and pattern.search(d.message)), None
        )
        if match:
            unmatched.remove(match)
        else:
            faults.append(Diagnostic(f'expected error "{wanted}" was not produced', line))
    return [Diagnostic(f"unexpected error: {d.message}", d.line) for d in unmatched] + faults
