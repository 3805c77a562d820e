"""Choosing a kernel's tiles, from nothing but its loops, its reads and the target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from terrace_dialects.attributes import Attribute
from terrace_passes.analysis.extents import Extent
from terrace_passes.builders.nest import NEST
from terrace_passes.cpu import costs
from terrace_passes.cpu.target import CpuTarget

TAIL = Attribute("tail", int, NEST)
"""On a tiled nest: how many lanes its partial vector has, in the tasks that have one."""

# A task should take 10 to 30 microseconds: long enough to repay handing it to another thread,
# and short enough that threads finish together.
_TASK_MULTIPLY_ADDS = 2**20
_TASK_ELEMENTS = 2**15
_LEAST_TASKS = 32
"""A small contraction has shorter tasks, down to a quarter, to make up this many."""


@dataclass(frozen=True)
class Schedule:
    tile: Sequence[int]
    """A task's extent along each loop of the result, or 0 for all of it."""
    order: Sequence[int]
    """Those loops, from the one that changes slowest between tasks to the fastest."""
    vector_loop: int = 0
    width: int = 1
    """Lanes along `vector_loop`. A width of several registers gives independent chains."""
    rows: int = 1
    """Points that are accumulated side by side, so that they share each load of a panel."""
    prefetch: bool = False
    """Whether to fetch the next panel into cache while this one is in use."""
    unroll: int = 1
    """The most steps of a contraction's innermost loop to take in one trip."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile", tuple(self.tile))
        object.__setattr__(self, "order", tuple(self.order))


SCHEDULE = Attribute("schedule", Schedule, NEST)
"""On the first nest of each step."""


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _even_tile(extent: Extent, wanted: int, multiple: int = 1) -> int:
    """A tile near `wanted` that splits the loop evenly, if there is one."""
    step = math.lcm(extent.step, multiple)
    wanted = _round_up(max(wanted, 1), step)
    if not extent.is_fixed:
        return wanted
    if wanted >= extent.size:
        return extent.size
    near = range(_round_up(wanted // 2 + 1, step), 2 * wanted + 1, step)
    even = [size for size in near if extent.size % size == 0]
    return min(even, key=lambda size: abs(size - wanted), default=wanted)


def tile_from_inside(
    result: Sequence[Extent], points: int, vector_loop: int, width: int
) -> list[int]:
    """A tile of about that many points, which is filled from the innermost loop outward."""
    tile = []
    points //= math.prod(extent.step for extent in result)
    for loop, extent in reversed(list(enumerate(result))):
        tile.append(_even_tile(extent, points * extent.step, width if loop == vector_loop else 1))
        points //= -(-min(tile[-1], extent.size) // extent.step)
    return tile[::-1]


def schedule_map(result: Sequence[Extent], work: int, vector_loop: int, width: int) -> Schedule:
    """Each point of the result reads `work` elements."""
    tile = tile_from_inside(result, max(_TASK_ELEMENTS // max(work, 1), 1), vector_loop, width)
    return Schedule(tile, range(len(result)), vector_loop, width)


def _rows_cost(count: int, rows: int, target: CpuTarget) -> float:
    """Time for a tile of `count` points. The constant stands for fetching a panel into cache."""
    return costs.rows_cycles(count, rows, target) + 2


def most_rows(width: int, element_bytes: int, target: CpuTarget) -> int:
    """Their totals fill at most three quarters of the registers."""
    registers = -(-width // target.lanes(element_bytes))
    return min(6 if registers > 1 else 8, max(target.vector_registers * 3 // 4 // registers, 3))


def best_rows(count: int, width: int, element_bytes: int, target: CpuTarget) -> int:
    choices = range(1, most_rows(width, element_bytes, target) + 1)
    return min(choices, key=lambda rows: _rows_cost(count, rows, target))


def _tile_rows(
    extents: Sequence[Extent], wanted: int, most: int, target: CpuTarget
) -> tuple[list[int], int]:
    """Tiles for the loops that share a panel, and how many of their points to take at a time.

    Those points are numbered in one sequence, so a register tile may span image rows and images.
    """
    tile, inner = [1] * len(extents), 1
    choices = range(most, 0, -1)
    for loop, extent in reversed(list(enumerate(extents))):
        fitting = max(wanted // inner, 1)
        if not extent.is_fixed:
            tile[loop] = _round_up(fitting, most) if inner == 1 else fitting
            inner *= min(tile[loop], max(extent.size, most if inner == 1 else 1))
        elif extent.size <= fitting:
            tile[loop] = extent.size
            inner *= extent.size
        else:
            times = {
                (size, rows): extent.size // size * _rows_cost(size * inner, rows, target)
                + (
                    _rows_cost(extent.size % size * inner, rows, target)
                    if extent.size % size
                    else 0
                )
                for size in range(fitting // 2 + 1, min(2 * fitting, extent.size) + 1)
                for rows in choices
            }
            tile[loop], rows = min(times, key=times.__getitem__)
            return tile, rows
    return tile, min(choices, key=lambda rows: (_rows_cost(inner, rows, target), rows))


def schedule_contraction(
    result: Sequence[Extent],
    reduced: Sequence[Extent],
    row_loops: Sequence[int],
    width: int,
    element_bytes: int,
    target: CpuTarget,
) -> Schedule:
    """A task's rows stay in the L2 cache while panels of `width` columns pass over them."""
    columns = len(result) - 1
    depth = math.prod(extent.size for extent in reduced)
    row_bytes = element_bytes * (reduced[-1].size if reduced else 1)
    wanted = min(max(target.l2_bytes // 4 // row_bytes, 48), 192)
    most = most_rows(width, element_bytes, target)
    row_tiles, rows = _tile_rows([result[loop] for loop in row_loops], wanted, most, target)

    tile = [1] * len(result)
    for loop, size in zip(row_loops, row_tiles, strict=True):
        tile[loop] = size
    points = math.prod(min(tile[loop], result[loop].size) for loop in row_loops)
    share = math.prod(extent.size for extent in result) * depth // _LEAST_TASKS
    work = min(max(share, _TASK_MULTIPLY_ADDS // 4), _TASK_MULTIPLY_ADDS)
    # With few rows, the time goes into reading the weights and not into multiplying.
    wanted = work // (max(points, 8) * depth)
    tile[columns] = _even_tile(result[columns], wanted, width)

    # Threads take neighbouring tasks. Have them split the larger operand, and share the smaller.
    batch = [loop for loop in range(columns) if loop not in row_loops]
    all_rows = math.prod(result[loop].size for loop in row_loops)
    weights_are_larger = depth * result[columns].size * element_bytes > all_rows * row_bytes
    order = [*batch, columns, *row_loops] if weights_are_larger else [*batch, *row_loops, columns]
    batches = math.prod(result[loop].size for loop in batch)
    prefetch = batches * depth * result[columns].size * element_bytes > target.l2_bytes // 2
    is_long = batches * all_rows * depth * result[columns].size >= _TASK_MULTIPLY_ADDS
    unroll = 4 if is_long else 1
    return Schedule(tile, order, columns, width, rows, prefetch, unroll)
