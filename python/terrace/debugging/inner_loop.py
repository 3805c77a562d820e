"""A kernel's busiest loop, and how much of it is arithmetic."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from terrace_passes.gpu.target import WARP

_WARPS_IN_A_GROUP = 4
_MULTIPLY_ADDS = {
    "HMMA.16816": 16 * 8 * 16,
    "HMMA": 16 * 8 * 8,
    "IMMA.16832": 16 * 8 * 32,
    "FFMA": WARP,
    "DFMA": WARP,
}
_MEMORY_MULTIPLY_OR_BARRIER = re.compile("LD|ST|HG?MMA|IMMA|[FD]FMA|BAR")


@dataclass(frozen=True)
class InnerLoop:
    instructions: int
    multiply_adds_each: int
    """For each instruction that a warp issues. It bounds the speed, and is no measurement of it."""
    mix: dict[str, int]
    """How often each memory, multiply and barrier instruction occurs, the commonest first."""
    is_unrolled: bool = False
    """Whether this is the whole kernel, since its tensor-core instructions are in no loop."""


def _multiply_adds(opcode: str) -> int:
    """Those of one warp."""
    if shape := re.match(r"HGMMA\.(\d+)x(\d+)x(\d+)", opcode):
        return math.prod(map(int, shape.groups())) // _WARPS_IN_A_GROUP
    return next((count for start, count in _MULTIPLY_ADDS.items() if opcode.startswith(start)), 0)


def _mix(loop: Sequence[str]) -> Counter[str]:
    return Counter(filter(_MEMORY_MULTIPLY_OR_BARRIER.match, loop))


def _density(loop: Sequence[str]) -> float:
    return sum(map(_multiply_adds, loop)) / len(loop)


def _uses_tensor_cores(opcodes: Sequence[str]) -> bool:
    return any(opcode.startswith(("HMMA", "HGMMA", "IMMA")) for opcode in opcodes)


def inner_loop(kernel: Sequence[str], loops: Sequence[Sequence[str]]) -> InnerLoop | None:
    """The densest in multiply-adds or, where there are none, the one that most uses memory."""
    # A short sum is unrolled whole, and a loop that remains only stores its results.
    if is_unrolled := _uses_tensor_cores(kernel) and not any(map(_uses_tensor_cores, loops)):
        loops = [kernel]
    if not loops:
        return None
    loop = max(loops, key=lambda loop: (_density(loop), _mix(loop).total()))
    return InnerLoop(len(loop), int(_density(loop)), dict(_mix(loop).most_common()), is_unrolled)
