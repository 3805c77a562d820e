"""How many of a kernel's blocks fit on one multiprocessor at once."""

import math
from dataclasses import dataclass

from terrace_passes.gpu.target import RESERVED_SHARED_BYTES, WARP

_SCHEDULERS, _SCHEDULER_REGISTERS = 4, 16384
"""A warp's registers all come from those of its own scheduler."""
_REGISTER_UNIT, _SHARED_UNIT = 256, 128


@dataclass(frozen=True)
class _Multiprocessor:
    warps: int
    blocks: int
    shared_kilobytes: int


_MULTIPROCESSORS = {
    "sm_80": _Multiprocessor(64, 32, 164),
    "sm_86": _Multiprocessor(48, 16, 100),
    "sm_87": _Multiprocessor(48, 16, 164),
    "sm_89": _Multiprocessor(48, 24, 100),
    "sm_90": _Multiprocessor(64, 32, 228),
    "sm_100": _Multiprocessor(64, 32, 228),
    "sm_103": _Multiprocessor(64, 32, 228),
    "sm_120": _Multiprocessor(48, 24, 100),
    "sm_121": _Multiprocessor(48, 24, 100),
}


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    warps: int
    most_warps: int
    limited_by: list[str]
    """Of "registers", "shared memory", "warps" and "blocks", each that allows no further block."""


def _round_up(size: int, unit: int) -> int:
    return math.ceil(size / unit) * unit


def occupancy(architecture: str, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    room, warps = _MULTIPROCESSORS[architecture], math.ceil(threads / WARP)
    warp_registers = _round_up(registers * WARP, _REGISTER_UNIT)
    block_bytes = _round_up(shared_bytes + RESERVED_SHARED_BYTES, _SHARED_UNIT)
    allowed = {
        "registers": _SCHEDULER_REGISTERS // warp_registers * _SCHEDULERS // warps,
        "shared memory": room.shared_kilobytes * 1024 // block_bytes,
        "warps": room.warps // warps,
        "blocks": room.blocks,
    }
    blocks = min(allowed.values())
    limits = [name for name, count in allowed.items() if count == blocks]
    return Occupancy(blocks, blocks * warps, room.warps, limits)
