"""A processor with vector registers. Every schedule is derived from these few numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.dtypes import DType
from terrace_passes.target import Instruction, Target

_MULTIPLIES = [
    # The emitter, the type, and how many start in a cycle.
    ("multiply-add", "float32", 2),
    ("multiply-add", "float64", 2),
    *(("multiply-add", f"{sign}int{bits}", 1) for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


@dataclass(frozen=True)
class CpuTarget(Target):
    vector_bytes: int = 32
    vector_registers: int = 16
    l2_bytes: int = 512 * 1024

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Each multiplies one element of the left factor by a vector of the right one's columns."""
        found = []
        for name, type_name, pace in _MULTIPLIES:
            dtype = np.dtype(type_name)
            lanes = self.lanes(dtype.itemsize)
            found.append(Instruction(name, dtype, dtype, (1, lanes, 1), ("mn",), pace * lanes))
        return found

    def instruction_for(self, factors: DType) -> Instruction:
        """A type that no instruction takes is widened in registers."""
        kinds = factors, dtypes.arithmetic_type(factors)
        return next(row for kind in kinds for row in self.instructions if row.factors == kind)

    def lanes(self, element_bytes: int) -> int:
        return self.vector_bytes // element_bytes

    def panel_width(self, factors: DType) -> int:
        """Columns of a register tile: with six rows, it fills three quarters of the registers."""
        return self.instruction_for(factors).shape[1] * self.vector_registers // 8
