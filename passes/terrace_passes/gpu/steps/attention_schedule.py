"""How a block computes attention for its queries."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from terrace_dialects.attributes import Attribute
from terrace_dialects.dtypes import DType
from terrace_dialects.ops import PIECE
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.step import Step
from terrace_passes.builders.nest import NEST
from terrace_passes.gpu.steps.copy_choice import Copy, choose_copy
from terrace_passes.gpu.steps.epilogues import staged_rows
from terrace_passes.gpu.target import (
    PORTABLE,
    RESERVED_SHARED_BYTES,
    Family,
    GpuInstruction,
    GpuTarget,
    family_of,
)

_LARGEST_HEAD = 256
_MOST_TOTALS = 160
"""Words of scores and of the result in each thread, which leaves it registers for the rest."""
_BLOCKS = [(128, 128), (128, 256), (64, 128), (32, 128), (32, 64)]
"""Rows and threads, from those that do the most with each key that they fetch."""


@dataclass(frozen=True)
class Tile:
    rows: int
    threads: int
    keys: int
    """Those in a stage."""
    depth: int
    columns: int
    """These two are the sizes of a key and a value, padded for the instruction."""

    def shared_bytes(self, instruction: GpuInstruction, stages: int) -> int:
        weights = 0 if instruction.takes_totals else self.rows * self.keys
        ring = stages * self.keys * (self.depth + self.columns)
        return (self.rows * self.depth + ring + weights) * instruction.factors.itemsize


@dataclass(frozen=True)
class AttentionSchedule:
    architecture: str
    instruction: str
    tile: Tile
    warps: int
    """Or warpgroups. Each has whole rows."""
    stages: int
    holds_weights: bool
    """Whether the softmax's weights go to the second product in registers."""
    query: Copy
    key: Copy
    value: Copy
    staged_rows: int


ATTENTION = Attribute("attention", list[AttentionSchedule], NEST)
"""With a schedule for each form of the kernel, the portable one last."""


def _room(family: Family) -> int:
    """Without a little for votes."""
    return family.block_shared_bytes - RESERVED_SHARED_BYTES


def _tiles(family: Family, instruction: GpuInstruction, depth: int, columns: int) -> Iterator[Tile]:
    unit = 2 * PIECE // instruction.factors.itemsize
    depth, columns = -(-depth // unit) * unit, -(-columns // 16) * 16
    most_bytes = 4 * _MOST_TOTALS // (1 if instruction.takes_totals else 2)
    for keys in (64, 32, 16):
        for rows, threads in _BLOCKS:
            tile, height = Tile(rows, threads, keys, depth, columns), instruction.shape[0]
            own_rows = rows // max(threads // instruction.threads, 1)
            # Several warpgroups take turns on the tensor cores, where one would leave them idle.
            is_whole = own_rows == height if instruction.in_flight else own_rows % height == 0
            totals = rows * (keys + columns) * instruction.total.itemsize
            has_room = totals <= most_bytes * threads
            if is_whole and has_room and tile.shared_bytes(instruction, 2) <= _room(family):
                yield tile


def fits_a_block(dtype: DType, depth: int, columns: int) -> bool:
    instructions = filter(None, (PORTABLE.instruction_for(dtype, x) for x in (False, True)))
    is_small = max(depth, columns) <= _LARGEST_HEAD
    return is_small and all(any(_tiles(PORTABLE, x, depth, columns)) for x in instructions)


def heads_and_rows(step: Step) -> tuple[int, int]:
    """Typical ones, of the step that sums the values."""
    attending, sizes = Attending.of(step.first), step.typical_extents
    assert attending
    parts = sizes[0] if attending.op.parts else 1
    return parts * math.prod(sizes[i] for i in attending.head_loops), sizes[attending.op.rows]


def _schedule(
    steps: Sequence[Step], family: Family, multiprocessors: int, may_round: bool
) -> AttentionSchedule | None:
    scoring, attending = Contraction.of(steps[0].first), Attending.of(steps[1].first)
    assert scoring and attending
    instruction = family.instruction_for(attending.value.dtype, may_round)
    assert instruction
    (heads, rows), last = heads_and_rows(steps[1]), scoring.nest.rank
    depth, (*_, columns, keys) = steps[0].typical_extents[-1], steps[1].typical_extents
    tiles = list(_tiles(family, instruction, depth, columns))
    if not tiles:
        return None

    def is_useful(tile: Tile) -> bool:
        return tile.rows <= 64 or (rows > 64 and heads * -(-rows // tile.rows) >= multiprocessors)

    tile = next(filter(is_useful, tiles), tiles[0])
    half = min(family.multiprocessor_shared_bytes // 2 - 2 * RESERVED_SHARED_BYTES, _room(family))
    is_deep = keys > 2 * tile.keys and tile.shared_bytes(instruction, 3) <= half
    rank = attending.nest.rank
    copies = [
        choose_copy(scoring.left, last - 2, [last], instruction),
        choose_copy(scoring.right, last - 1, [last], instruction),
        choose_copy(attending.value, rank - 1, [rank], instruction),
    ]
    query, key, value = (replace(copy, rounds=instruction.rounds) for copy in copies)
    return AttentionSchedule(
        family.architecture,
        instruction.name,
        tile,
        tile.threads // instruction.threads,
        3 if is_deep else 2,
        instruction.takes_totals,
        query,
        key,
        value,
        staged_rows(tile.rows, tile.columns, instruction.total, _room(family)),
    )


def schedule_attention(
    steps: Sequence[Step], target: GpuTarget, may_round: bool
) -> list[AttentionSchedule]:
    """A family needs its own form of the kernel only if it has its own instruction for it."""
    *others, portable = (
        _schedule(steps, x, target.multiprocessors_of(x), may_round) for x in target.families
    )
    assert portable
    return [*(x for x in others if x and x.instruction != portable.instruction), portable]


def alternatives_to(
    usual: AttentionSchedule, dtype: DType, may_round: bool
) -> dict[tuple[int, ...], AttentionSchedule]:
    """By their rows, threads and stages. The keys of a stage stay, since they set the rounding."""
    family, own = family_of(usual.architecture), usual.tile
    instruction = family.instruction_for(dtype, may_round)
    assert instruction
    return {
        (tile.rows, tile.threads, stages): replace(
            usual,
            tile=tile,
            warps=tile.threads // instruction.threads,
            stages=stages,
            staged_rows=staged_rows(tile.rows, tile.columns, instruction.total, _room(family)),
        )
        for tile in _tiles(family, instruction, own.depth, own.columns)
        for stages in (2, 3, 4)
        if tile.keys == own.keys and tile.shared_bytes(instruction, stages) <= _room(family)
    }
