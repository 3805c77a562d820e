"""The values that callers pass to say how a model should be compiled."""

import os
from dataclasses import KW_ONLY, dataclass

from terrace.errors import InputError


@dataclass(frozen=True)
class Dim:
    """A symbolic size, with the range that calls must respect and the size to optimize for."""

    name: str
    _: KW_ONLY
    min: int | None = None
    max: int | None = None
    typical: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a dimension's name must be a non-empty string, not {self.name!r}")
        given = [size for size in (self.min, self.typical, self.max) if size is not None]
        if not all(isinstance(size, int) and size >= 0 for size in given) or given != sorted(given):
            raise InputError(f"{self} needs integers with 0 <= min <= typical <= max")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The rarer switches."""

    dump_dir: str | os.PathLike[str] | None = None
    """A folder in which to write the IR after each pass, and the LLVM IR."""
