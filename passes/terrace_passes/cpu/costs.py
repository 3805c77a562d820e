"""Estimates of time, in cycles of one core. Only their ratios decide anything.

A cycle is as long as two vector FMAs take to start. Where that is two clocks, loads and stores
are as much slower, but weights that are fetched ahead arrive twice as fast.
"""

import math

from terrace_dialects.dtypes import F32
from terrace_passes.cpu.target import CpuTarget

_MEMORY_CYCLES_PER_BYTE = 0.25
_SHARED_CACHE_CYCLES_PER_BYTE = 0.1
SHARED_CACHE_BYTES = 4 * 2**20
"""What a model's activations can count on of the last cache, which weights pass through too."""
ROW_CYCLES = 4
"""To start and finish one row of a register tile."""
TRANSFORM_CYCLES = 10
"""For one vector into, or out of, Winograd's domain."""
LINE_TRANSFORM_CYCLES = 4
"""The same along one axis."""
LAUNCH_CYCLES = 5000
TASK_CYCLES = 200
IDLE_TASKS = 1.0
"""At the end of a kernel, threads wait for about this many tasks' time in all."""


def rows_cycles(count: int, rows: int, target: CpuTarget) -> float:
    """For `count` points to take in one row of a panel, `rows` at a time.

    A register tile of under four rows waits for the FMA's latency.
    """
    multiplying = rows * target.panel_width(F32) / target.instruction_for(F32).throughput
    return math.ceil(count / rows) * (max(multiplying, 4) + 0.6)


def reading_cycles(size: int, target: CpuTarget) -> float:
    """For weights, which come from memory."""
    return size * _MEMORY_CYCLES_PER_BYTE / target.clocks_per_cycle


def round_trip_cycles(size: int, working_set: int, target: CpuTarget) -> float:
    """To write `size` bytes and read them back, with `working_set` bytes touched in between."""
    beyond_own = max(1 - target.l2_bytes / 2 / max(working_set, 1), 0)
    beyond_shared = max(1 - SHARED_CACHE_BYTES / max(working_set, 1), 0)
    per_byte = beyond_own * _SHARED_CACHE_CYCLES_PER_BYTE + beyond_shared * _MEMORY_CYCLES_PER_BYTE
    return 2 * size * per_byte


def kernel_cycles(work: float, tasks: int) -> float:
    return LAUNCH_CYCLES + tasks * TASK_CYCLES + work * (1 + IDLE_TASKS / tasks)
