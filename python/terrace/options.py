"""The values that callers pass to say how a model should be compiled."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any

from terrace.errors import InputError


def is_size(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63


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
        fields = ("min", "typical", "max")
        given = {name: size for name in fields if (size := getattr(self, name)) is not None}
        sizes = list(given.values())
        if not all(map(is_size, sizes)) or sizes != sorted(sizes):
            raise InputError(f"{self} needs integers with 0 <= min <= typical <= max")
        for name, size in given.items():
            object.__setattr__(self, name, int(size))  # It may be one of NumPy's integers.


@dataclass(frozen=True, kw_only=True)
class Options:
    """The rarer switches."""

    dump_dir: str | os.PathLike[str] | None = None
    """A folder in which to write the IR after each pass, and the LLVM IR."""
    decompositions: Mapping[Any, Any] = field(default_factory=dict, hash=False)
    """What to compile in place of source ops: a function of tensors, or an ONNX function."""
    precision: str | None = None
    """`"f16"` or `"bf16"`, to which the factors of f32 contractions are rounded."""
    weights: str | None = None
    """`"int8"` or `"int4"`, in which to store the weights of matmuls and embeddings."""
    tf32: bool = False
    """Whether a GPU may round the factors of f32 matmuls and convolutions, for tensor cores."""
    winograd: bool = True
    """Whether convolutions may use Winograd's method, which rounds more, and spreads NaN."""

    def __post_init__(self) -> None:
        if self.precision not in (None, "f16", "bf16"):
            raise InputError(f"precision must be 'f16', 'bf16' or None, not {self.precision!r}")
        if self.weights not in (None, "int8", "int4"):
            raise InputError(f"weights must be 'int8', 'int4' or None, not {self.weights!r}")
