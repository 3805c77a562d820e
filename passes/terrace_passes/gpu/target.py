"""NVIDIA's GPUs: what each can multiply, and how much room it has."""

from collections.abc import Sequence
from dataclasses import dataclass

from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import BF16, F16, F32, F64, I8, I32, U8, DType, arithmetic_type
from terrace_dialects.errors import IllFormed
from terrace_passes.target import Instruction, Target

TF32 = Attribute("tf32", bool, MODULE)
"""Whether f32 contractions may round their factors to ten bits, for tensor cores."""

WARP = 32
RESERVED_SHARED_BYTES = 1024
"""What the driver keeps of a multiprocessor's shared memory, for each block."""

MULTIPROCESSORS = {
    "sm_80": 108,
    "sm_86": 82,
    "sm_87": 16,
    "sm_89": 128,
    "sm_90": 132,
    "sm_100": 148,
    "sm_103": 148,
    "sm_120": 170,
    "sm_121": 48,
}
"""Of a large GPU of each architecture."""


@dataclass(frozen=True)
class GpuInstruction(Instruction):
    threads: int = WARP
    """Those that issue it together."""
    widest: int = 0
    """The most columns that it can take at once, if that is more than its shape says."""
    in_flight: int = 0
    """Stages that it may still be reading once the next has begun."""
    rounds: bool = False
    """Whether it takes f32 factors as tf32."""

    @property
    def takes_totals(self) -> bool:
        """Whether one product's totals, once rounded, lie in its registers as a left factor."""
        return self.factors != self.total


_FMA = [
    GpuInstruction("fma", F32, F32, (4, 8, 4), ("k",), 128),
    GpuInstruction("fma", F64, F64, (4, 8, 2), ("k",), 32),
]
_MMA_SYNC = [
    GpuInstruction("mma.sync", F16, F32, (16, 16, 16), ("k", "mn"), 1024),
    GpuInstruction("mma.sync", BF16, F32, (16, 16, 16), ("k", "mn"), 1024),
    GpuInstruction("mma.sync", F32, F32, (16, 16, 8), ("k",), 512, rounds=True),
]
"""Two of NVIDIA's `m16n8` side by side, which one `ldmatrix` feeds."""
_BYTES = [
    GpuInstruction("mma.sync", I8, I32, (16, 16, 32), ("k",), 2048),
    GpuInstruction("mma.sync.u8", U8, I32, (16, 16, 32), ("k",), 2048),
]
"""With both signs, the usual zero points can be 0, which is what copies fill padding with."""
_WGMMA = [
    GpuInstruction("wgmma", F16, F32, (64, 8, 16), ("k", "mn"), 2048, 128, 256, 1),
    GpuInstruction("wgmma", BF16, F32, (64, 8, 16), ("k", "mn"), 2048, 128, 256, 1),
    GpuInstruction("wgmma", F32, F32, (64, 8, 8), ("k",), 1024, 128, 256, 1, rounds=True),
]


@dataclass(frozen=True)
class Family:
    """GPUs that run the same form of a kernel."""

    architecture: str
    """The only one that it is for, or nothing if it suits them all."""
    instructions: Sequence[GpuInstruction]
    block_shared_bytes: int
    multiprocessor_shared_bytes: int

    def instruction_for(self, factors: DType, may_round: bool) -> GpuInstruction | None:
        fitting = (x for x in self.instructions if x.factors == factors)
        return next((x for x in fitting if may_round or not x.rounds), None)


PORTABLE = Family("", [*_MMA_SYNC, *_BYTES, *_FMA], 99 * 1024, 164 * 1024)
"""Its cubin for sm_80 also runs on sm_86, and its PTX on any later GPU, so it has their limit."""
FAMILIES = [Family("sm_90", [*_WGMMA, *_BYTES, *_FMA], 227 * 1024, 228 * 1024), PORTABLE]


def can_multiply(left: DType, right: DType, result: DType) -> bool:
    """Whether every family has an instruction for it. Bytes on the right must be signed."""
    row = PORTABLE.instruction_for(left, may_round=False)
    has_total = row is not None and row.total == arithmetic_type(result)
    return has_total and right == (I8 if left == U8 else left)


def family_of(architecture: str) -> Family:
    return next((x for x in FAMILIES if x.architecture == architecture), PORTABLE)


@dataclass(frozen=True)
class GpuTarget(Target):
    gpus: str = "sm_80"
    """The architectures that get a cubin, with commas between them."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.architectures if name not in MULTIPROCESSORS]:
            raise IllFormed(f"the IR is for {unknown[0]!r}, which is not a known GPU")

    @property
    def name(self) -> str:
        return self.gpus

    @property
    def architectures(self) -> list[str]:
        return self.gpus.split(",")

    @property
    def families(self) -> list[Family]:
        """The portable one is last, and always there, for GPUs that have no cubin."""
        return [x for x in FAMILIES if x.architecture in ("", *self.architectures)]

    @property
    def multiprocessors(self) -> int:
        return max(MULTIPROCESSORS[name] for name in self.architectures)

    def multiprocessors_of(self, family: Family) -> int:
        own = [MULTIPROCESSORS[name] for name in self.architectures if family_of(name) is family]
        return max(own, default=self.multiprocessors)

    @property
    def instructions(self) -> list[GpuInstruction]:
        return [row for family in self.families for row in family.instructions]

    @property
    def activation_levels(self) -> tuple[DType, ...]:
        return tuple(row.factors for row in _BYTES)
