"""What `terrace.verify` finds."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from terrace.loading.text import printable


@dataclass(frozen=True)
class Mismatch:
    name: str
    op: str
    place: str
    """The node's name, and for PyTorch its source line."""
    reason: str
    shape: tuple[int, ...] | None = None
    """This and what follows are None if Terrace gave an error in place of the tensor."""
    expected_shape: tuple[int, ...] | None = None
    dtype: str | None = None
    expected_dtype: str | None = None
    count: int | None = None
    """Of the elements that differ. This and what follows are None if the shapes do."""
    error: float | None = None
    """At the worst element, as a share of the largest expected value."""
    index: tuple[int, ...] | None = None
    value: float | None = None
    expected_value: float | None = None

    def _lines(self) -> list[tuple[str, str]]:
        lines = [("mismatch", repr(self.name)), ("op", f"{self.op} at {self.place}")]
        if self.shape is not None and self.expected_shape is not None:
            ours = f"{self.dtype}{list(self.shape)}"
            theirs = f"{self.expected_dtype}{list(self.expected_shape)}"
            lines.append(("type", ours if ours == theirs else f"{ours}, but {theirs} is expected"))
        if self.shape is not None and self.index is not None:
            share = f"{self.count} of {math.prod(self.shape)} elements differ"
            lines.append(("error", f"{self.error:.3g} of the largest value; {share}"))
            values = f"{self.value:.7g} in place of {self.expected_value:.7g}"
            lines.append(("worst", f"{values}, at {list(self.index)}"))
        return [*lines, ("why", self.reason)]


@dataclass
class Report:
    reference: str
    """What Terrace was compared with."""
    compared: int
    """How many tensors the reference has values for."""
    mismatch: Mismatch | None = None
    first_nan: str | None = None
    """The first tensor in which Terrace has a NaN, whether or not it should."""
    notes: list[str] = field(default_factory=list)
    reproducer: str | None = None
    """The path of the smallest failing model, if that was asked for and found."""
    distances: dict[str, float] = field(default_factory=dict)
    """For a quantized model, or outputs that differ: each one's error as a share of the output,
    in root mean squares."""
    outputs_differ: bool = False
    """Though no op is wrong. The notes give the cause, such as a near tie."""

    @property
    def ok(self) -> bool:
        return self.mismatch is None

    @property
    def first_mismatch(self) -> str | None:
        return self.mismatch.name if self.mismatch else None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        count = f"{self.compared} tensor{'s' * (self.compared != 1)}"
        verdict = "no op is wrong, but the outputs differ" if self.outputs_differ else "no mismatch"
        lines = self.mismatch._lines() if self.mismatch else [("ok", verdict)]
        lines.append(("against", f"{self.reference}, on {count}"))
        for name, share in self.distances.items():
            lines.append(("output", f"{name!r} is {100 * share:.3g}% from the reference"))
        lines += [("note", note) for note in self.notes]
        return "\n".join(f"{key:9}{printable(text)}" for key, text in lines)

    def to_json(self) -> dict[str, Any]:
        """JSON has no NaN or infinity, so those are the strings that Python's `float` reads."""

        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: _plain(value) for key, value in fields}

        verdict = {"ok": self.ok, "first_mismatch": self.first_mismatch}
        return verdict | asdict(self, dict_factory=plain)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value
