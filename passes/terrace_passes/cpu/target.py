"""A processor with vector registers. Every schedule is derived from these few numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.dtypes import BF16, F32, F64, I8, I16, I32, U8, DType
from terrace_passes.target import Instruction, Target


@dataclass(frozen=True)
class CpuInstruction(Instruction):
    """Each lane of totals takes in several neighbouring terms. `factors` is the left one's type."""

    right: DType
    bound: int = 0
    """The largest weight with which it is exact, if it is not with all."""

    @property
    def terms(self) -> int:
        return self.shape[2]


_DOT_PRODUCTS = [
    # The emitter, its features, the factors, rows and terms, and how many start in a cycle.
    ("vpdpbusd", ["avx512vnni", "avxvnni"], U8, I8, 1, 4, 2.0),
    ("vpmaddubsw", ["ssse3"], U8, I8, 1, 4, 1.0),
    ("vpmaddwd", ["sse2"], I16, I8, 1, 2, 1.8),
    ("vpmaddwd", ["sse2"], I16, I16, 1, 2, 2.0),
    ("vdpbf16ps", ["avx512bf16"], BF16, BF16, 1, 2, 2.0),
    ("smmla", ["i8mm"], I8, I8, 2, 8, 2.0),
    ("sdot", ["dotprod"], I8, I8, 1, 4, 2.0),
    ("bfdot", ["bf16"], BF16, BF16, 1, 2, 2.0),
]
_BOUNDS = {"vpmaddubsw": 64}
"""It saturates a sum of two products at 32,767, which 2 * 255 * 64 stays below."""
_SLOW_BF16 = ("cooperlake", "sapphirerapids", "emeraldrapids", "graniterapids")
"""These take at least as long over `vdpbf16ps` as over two FMAs. With `+amx`, it is needed."""
_HALF_WIDTH = ("znver4", "icelake-client", "tigerlake", "rocketlake")
"""These start one FMA of 512 bits in a clock, where others start two."""
_TILE_PRODUCTS = {
    "amx-int8": CpuInstruction("tdpbusd", U8, I32, (16, 16, 64), ("k",), 1024, I8),
    "amx-bf16": CpuInstruction("tdpbf16ps", BF16, F32, (16, 16, 32), ("k",), 512, BF16),
}
"""By their features. They take the panels that are packed for `vpdpbusd` and `vdpbf16ps`."""
_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@dataclass(frozen=True)
class CpuTarget(Target):
    vector_bytes: int = 32
    vector_registers: int = 16
    l2_bytes: int = 512 * 1024

    @property
    def name(self) -> str:
        return self.cpu + "+amx" * self.has("amx-tile")

    def has(self, feature: str) -> bool:
        is_x86 = self.triple.startswith("x86_64")
        listed = self.features or ("+ssse3,+avx2" if is_x86 else "")
        return f"+{feature}" in listed.split(",") or (is_x86 and feature == "sse2")

    @cached_property
    def instructions(self) -> list[CpuInstruction]:
        found = []
        for name, features, left, right, rows, terms, pace in _DOT_PRODUCTS:
            if any(map(self.has, features)) and not (left == BF16 and self.name in _SLOW_BF16):
                total, lanes = F32 if left == BF16 else I32, self.integer_lanes
                shape, bound = (rows, lanes // rows, terms), _BOUNDS.get(name, 0)
                pace *= lanes * terms
                found.append(CpuInstruction(name, left, total, shape, ("k",), pace, right, bound))
        for dtype in (F32, F64, *_INTEGERS):
            lanes = self.lanes(dtype.itemsize)
            shape, pace = (1, lanes, 1), lanes * (2 if dtypes.is_float(dtype) else 1)
            found.append(CpuInstruction("multiply-add", dtype, dtype, shape, ("mn",), pace, dtype))
        return found

    @property
    def tile_instructions(self) -> list[CpuInstruction]:
        return [row for feature, row in _TILE_PRODUCTS.items() if self.has(feature)]

    def dot_products(self, right: DType, bound: int) -> list[CpuInstruction]:
        """Those that are exact for weights of at most `bound`, which is 0 if none is known."""
        rows = (row for row in self.instructions if row.terms > 1 and row.right == right)
        return [row for row in rows if not row.bound or 0 < bound <= row.bound]

    def instruction_for(self, total: DType) -> CpuInstruction:
        """The one that takes a term at a time, with its factors widened in registers."""
        wide = dtypes.arithmetic_type(total)
        return next(row for row in self.instructions if row.terms == 1 and row.total == wide)

    @property
    def activation_levels(self) -> tuple[DType, ...]:
        rows = self.dot_products(I8, 0)
        return () if not rows else (I8,) if rows[0].factors == I8 else (U8,)

    def block_product(self, bits: int) -> CpuInstruction | None:
        """For weights of that many bits. Where one factor must be unsigned, they are that one."""
        return next(iter(self.dot_products(I8, 2**bits if bits < 8 else 0)), None)

    @property
    def weight_levels(self) -> DType:
        row = self.block_product(8)
        return U8 if row and row.factors == U8 else I8

    @property
    def integer_lanes(self) -> int:
        """Of 32 bits. The first processors with AVX, and with AVX-512, widened only floats."""
        return 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    @property
    def clocks_per_cycle(self) -> int:
        """To the cost model, a cycle is the time in which two vectors' FMAs start."""
        return 2 if self.vector_bytes == 64 and self.cpu in _HALF_WIDTH else 1

    def lanes(self, element_bytes: int) -> int:
        return self.vector_bytes // element_bytes

    def panel_width(self, total: DType) -> int:
        """Columns of a register tile: with six rows, it fills three quarters of the registers."""
        return self.instruction_for(total).shape[1] * self.vector_registers // 8
