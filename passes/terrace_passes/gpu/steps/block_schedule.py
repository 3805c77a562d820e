"""How a block computes its tile of a contraction, and the estimates that choose among the ways."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from terrace_dialects.attributes import Attribute
from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.ops import PIECE
from terrace_passes.analysis.contraction import Contraction, Factor
from terrace_passes.analysis.extents import extents_of
from terrace_passes.analysis.step import Step
from terrace_passes.builders.nest import NEST, Nest
from terrace_passes.gpu.steps.copy_choice import Copy, choose_copy
from terrace_passes.gpu.steps.epilogues import staged_rows
from terrace_passes.gpu.steps.vectors import power_above
from terrace_passes.gpu.target import (
    RESERVED_SHARED_BYTES,
    WARP,
    Family,
    GpuInstruction,
    GpuTarget,
    can_multiply,
)

LEAST_GROUP = 8
"""Filters. A smaller group would fill too little of any tile."""
_LEAST_SIDE = 4
_TILES = [(rows, columns) for rows in (128, 64, 32) for columns in (256, 128, 64, 32, 16)]
_LARGE_TILE = 128 * 128
"""The most totals that a block can have and still share its multiprocessor with another."""
_MOST_STAGES = 8
_LEAST_DEPTH_BYTES, _MOST_DEPTH_BYTES = 32, 128

# Estimates, in cycles of one multiprocessor, from NVIDIA's published rates. None was measured.
_BYTES_PER_CYCLE = 48
_SHARED_BYTES_PER_CYCLE = 128
_RESULT_CYCLES = 0.15
_LATENCY_CYCLES = 1200
_LAUNCH_CYCLES = 5000
_REGISTER_COPY_COST, _COMPUTED_COPY_COST = 4, 16
"""As multiples of an asynchronous copy's."""


@dataclass(frozen=True)
class BlockSchedule:
    architecture: str
    """That of the family of GPUs that it is for."""
    instruction: str
    rows: int
    columns: int
    grid: tuple[int, int]
    """The warps or warpgroups, down and across."""
    threads: int
    depth: int
    """The terms in a stage."""
    stages: int
    in_flight: int
    left: Copy
    right: Copy
    staged_rows: int
    """How many rows of totals leave through shared memory at a time."""


BLOCKS = Attribute("blocks", list[BlockSchedule], NEST)
"""With a schedule for each form of the kernel, the portable one last."""


def is_tiled(nest: Nest) -> bool:
    """Whether it is a contraction that would use tiles in shared memory often enough."""
    contraction = Contraction.of(nest)
    if contraction is None or not contraction.loops("k"):
        return False
    sizes = [_LEAST_SIDE if size == DYNAMIC else size for size in nest.static_extents()]
    sides = (math.prod(sizes[loop] for loop in contraction.loops(role)) for role in "mn")
    types = contraction.left.dtype, contraction.right.dtype, contraction.total_type
    is_wide = min(sides) >= _LEAST_SIDE and not 0 < contraction.op.group < LEAST_GROUP
    return is_wide and can_multiply(*types)


def _copy_for(contraction: Contraction, role: str, instruction: GpuInstruction) -> Copy:
    extents = contraction.nest.static_extents()
    own = [loop for loop in contraction.loops(role) if extents[loop] != 1][-1]
    factor, group = (
        (contraction.left, 0) if role == "m" else (contraction.right, contraction.op.group)
    )
    return choose_copy(factor, own, contraction.loops("k"), instruction, group)


def _cost_of(copy: Copy, factor: Factor) -> int:
    if copy.method == "async":
        return 1
    return _REGISTER_COPY_COST if factor.access else _COMPUTED_COPY_COST


def _grid_for(
    rows: int, columns: int, threads: int, instruction: GpuInstruction
) -> tuple[int, int] | None:
    """The one that issues the fewest instructions, and then reads the least shared memory."""
    count = threads // instruction.threads
    m, n, _ = instruction.shape
    grids = [(down, count // down) for down in (1, 2, 4, 8) if down <= count]

    def cost(grid: tuple[int, int]) -> tuple[int, float]:
        height, width = rows // grid[0], columns // grid[1]
        return height * -(-width // max(instruction.widest, n)), height / m + width / n

    fitting = (g for g in grids if rows % (g[0] * m) == 0 and columns % (g[1] * n) == 0)
    return min(fitting, key=cost, default=None)


class Planner:
    """The schedules of one contraction, on one family of GPUs."""

    def __init__(self, step: Step, family: Family, multiprocessors: int, may_round: bool) -> None:
        contraction = Contraction.of(step.first)
        assert contraction
        instruction = family.instruction_for(contraction.left.dtype, may_round)
        assert instruction
        self.instruction, self._family, self._multiprocessors = instruction, family, multiprocessors
        self._copies = [_copy_for(contraction, role, instruction) for role in "mn"]
        factors = contraction.left, contraction.right
        self._copy_costs = list(map(_cost_of, self._copies, factors))
        extents = extents_of(step)
        self._batch, self._rows, self._columns, self._terms = (
            math.prod(extents[loop].size for loop in contraction.loops(role))
            for role in ("batch", "m", "n", "k")
        )
        if group := contraction.op.group:
            self._batch, self._columns = self._batch * self._columns // group, group
        terms = [extents[loop] for loop in contraction.loops("k")]
        self._has_fixed_terms = all(extent.is_fixed for extent in terms)
        count = PIECE // instruction.factors.itemsize
        self._terms = self._terms // terms[-1].size * -(-terms[-1].size // count) * count

    @property
    def _is_all_async(self) -> bool:
        return all(copy.method == "async" for copy in self._copies)

    def _tiles(self) -> Iterator[tuple[int, int, tuple[int, int]]]:
        """Those whose totals leave enough of a thread's 255 registers for the rest."""
        uses_few = self._is_all_async and self.instruction.name != "fma"
        most_bytes = 4 * (128 if uses_few else 64)
        for rows, columns in _TILES:
            threads = self._threads(rows, columns)
            grid = _grid_for(rows, columns, threads, self.instruction)
            if grid and rows * columns * self.instruction.total.itemsize <= most_bytes * threads:
                yield rows, columns, grid

    def _has_company(self, rows: int, columns: int, parts: int = 1) -> bool:
        """Whether two blocks share a multiprocessor, and hide each other's start and finish."""
        return (
            rows * columns <= _LARGE_TILE
            and self._blocks(rows, columns) * parts > self._multiprocessors
        )

    def _threads(self, rows: int, columns: int) -> int:
        """Two blocks of 256 have room only if their factors need no registers."""
        is_crowded = self._has_company(rows, columns) and not self.instruction.in_flight
        return 256 if rows * columns >= _LARGE_TILE and not is_crowded else 128

    def _blocks(self, rows: int, columns: int) -> int:
        return self._batch * -(-self._rows // rows) * -(-self._columns // columns)

    def _term_cycles(self, rows: int, columns: int) -> float:
        multiplying = rows * columns / self.instruction.throughput
        left, right = self._copy_costs
        copying = (
            (rows * left + columns * right) * self.instruction.factors.itemsize / _BYTES_PER_CYCLE
        )
        if not self.instruction.in_flight:  # Warps fetch their factors, fewer for a larger share.
            warps = self._threads(rows, columns) // WARP
            fetched = 2 * math.sqrt(rows * columns * warps) * self.instruction.factors.itemsize
            copying += fetched / _SHARED_BYTES_PER_CYCLE
        return max(multiplying, copying) + min(multiplying, copying) / 2

    def _tile_cycles(self, rows: int, columns: int, parts: int = 1) -> float:
        turns = -(-self._blocks(rows, columns) * parts // self._multiprocessors)
        ends = 2 * _LATENCY_CYCLES + rows * columns * _RESULT_CYCLES
        ends /= 2 if self._has_company(rows, columns, parts) else 1
        return turns * (self._terms / parts * self._term_cycles(rows, columns) + ends)

    @property
    def fills_the_gpu(self) -> bool:
        return self._blocks(128, 128) >= self._multiprocessors

    def cycles(self, parts: int) -> float:
        """With the sum split into that many, and a second kernel to add them."""
        best = min(self._tile_cycles(rows, columns, parts) for rows, columns, _ in self._tiles())
        partial_totals = self._batch * self._rows * self._columns * parts
        adding = _LAUNCH_CYCLES + 2 * partial_totals * _RESULT_CYCLES / self._multiprocessors
        return best + (adding if parts > 1 else 0)

    def _pipeline(self, rows: int, columns: int, room: int) -> tuple[int, int]:
        """The depth of a stage, and enough stages to cover the latency of a busy memory."""
        size, in_flight = self.instruction.factors.itemsize, self.instruction.in_flight
        is_deep = self._is_all_async and 3 * (rows + columns) * _MOST_DEPTH_BYTES <= room
        depth = _MOST_DEPTH_BYTES // size // (1 if is_deep else 2)
        if self._has_fixed_terms:
            depth = min(depth, max(power_above(self._terms), _LEAST_DEPTH_BYTES // size))
        ahead = 1 + math.ceil(2 * _LATENCY_CYCLES / (depth * self._term_cycles(rows, columns)))
        stages = min(ahead + 1 + in_flight, room // ((rows + columns) * depth * size), _MOST_STAGES)
        return depth, min(stages, -(-self._terms // depth)) if self._has_fixed_terms else stages

    def schedule(self, are_rounded: Sequence[bool]) -> BlockSchedule:
        """`are_rounded` says of each factor whether it is known to be exact as a tf32."""
        best = min(self._tiles(), key=lambda tile: self._tile_cycles(*tile[:2]))
        return self._schedule(*best, are_rounded)

    def alternatives(self, usual: BlockSchedule) -> dict[tuple[int, ...], BlockSchedule]:
        """By their rows, their columns, and how many stages they have beyond the estimate."""
        found: dict[tuple[int, ...], BlockSchedule] = {}
        are_rounded = [not copy.rounds for copy in (usual.left, usual.right)]
        for rows, columns, grid in self._tiles():
            own = found[rows, columns, 0] = self._schedule(rows, columns, grid, are_rounded)
            stage_bytes = (rows + columns) * own.depth * self.instruction.factors.itemsize
            for more in (-2, -1, 1, 2):
                most = min(self._family.block_shared_bytes // stage_bytes, _MOST_STAGES)
                if 2 + own.in_flight <= own.stages + more <= most:
                    found[rows, columns, more] = replace(own, stages=own.stages + more)
        return found

    def _schedule(
        self, rows: int, columns: int, grid: tuple[int, int], are_rounded: Sequence[bool]
    ) -> BlockSchedule:
        instruction, family = self.instruction, self._family
        room = family.block_shared_bytes
        if self._has_company(rows, columns):
            room = min(room, family.multiprocessor_shared_bytes // 2 - RESERVED_SHARED_BYTES)
        depth, stages = self._pipeline(rows, columns, room)
        left, right = (
            replace(copy, rounds=instruction.rounds and not is_rounded)
            for copy, is_rounded in zip(self._copies, are_rounded, strict=True)
        )
        return BlockSchedule(
            family.architecture,
            instruction.name,
            rows,
            columns,
            grid,
            math.prod(grid) * instruction.threads,
            depth,
            stages,
            instruction.in_flight,
            left,
            right,
            staged_rows(rows, columns, instruction.total, room),
        )


def planners(step: Step, target: GpuTarget, may_round: bool) -> list[Planner]:
    """A family needs its own form of a kernel only if it has its own instruction for it."""
    *others, portable = (
        Planner(step, x, target.multiprocessors_of(x), may_round) for x in target.families
    )
    return [*(x for x in others if x.instruction != portable.instruction), portable]
