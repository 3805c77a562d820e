"""How long a chain of steps takes, and the tile that makes that least."""

import math
from collections.abc import Sequence

from terrace_dialects import bindings
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step
from terrace_passes.builders import shaped
from terrace_passes.cpu import costs
from terrace_passes.target import Target

_LONE_TASK_CYCLES = 30_000
_MOST_SCRATCH_BYTES = 8 * 2**20
_ROW_CYCLES, _SCATTERED_ROW_CYCLES = 4, 24
"""To start and finish one row of a register tile, by whether rows follow each other in memory."""
_PANEL_CYCLES = 1.5
"""To bring one row of a panel into the first cache."""
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192, 384)


def step_cycles(step: Step, sizes: Sequence[int], target: Target) -> float:
    nest, lanes = step.first, target.lanes(4)
    if nest.rank and sizes[last := nest.rank - 1] < step.typical_extents[last]:
        # A part of a row costs as much as the vectors and cache lines that it touches.
        sizes = [*sizes[:last], sizes[last] + -sizes[last] % (4 * lanes), *sizes[last + 1 :]]
    points, depth = math.prod(sizes[: nest.rank]), math.prod(sizes[nest.rank :])
    cycles = points / lanes * (1 + len(step.epilogue.body_ops) / 3 if step.epilogue else 1)
    if nest.separable:
        rows, columns = nest.separable.matrix.shape
        return cycles + points / lanes * costs.TRANSFORM_CYCLES * (columns / rows) ** 2
    if not nest.panel:
        return cycles + (points * depth / lanes * 1.5 if step.reduction else 0)
    rows, width = (
        math.prod(sizes[loop] for loop in nest.row_loops),
        nest.panel.source.type.shape[-1],
    )
    panels = points // rows // sizes[nest.rank - 1] * -(-sizes[nest.rank - 1] // width)
    whole = math.prod(step.typical_extents)
    whole //= math.prod(step.typical_extents[loop] for loop in nest.row_loops)
    fetching = costs.round_trip_cycles(4 * width, 4 * whole, target) / 4
    blocks = min(costs.rows_cycles(rows, count, target) for count in (4, 5, 6))
    moving = [loop for loop in nest.row_loops if sizes[loop] > 1]
    is_one_run = all(sizes[loop] == step.typical_extents[loop] for loop in moving[1:])
    finding = _ROW_CYCLES if is_one_run else _SCATTERED_ROW_CYCLES
    return cycles + panels * (depth * (blocks + fetching + _PANEL_CYCLES) + finding * rows)


def _result_bytes(step: Step, sizes: Sequence[int]) -> int:
    return math.prod(sizes[: step.first.rank]) * shaped.element_bytes(step.last.destination.type)


def lone_cycles(step: Step, target: Target) -> float:
    work = step_cycles(step, step.typical_extents, target)
    return costs.kernel_cycles(work, max(int(work) // _LONE_TASK_CYCLES, 1))


def storing_cycles(step: Step, target: Target) -> float:
    """To pass its whole result to another kernel."""
    size = _result_bytes(step, step.typical_extents)
    return costs.round_trip_cycles(size, 2 * size + target.l2_bytes // 2, target)


def chain_cycles(chain: Chain, tile: Sequence[int], target: Target) -> float:
    sizes = chain.typical_sizes(tile)
    if sizes is None:
        return math.inf
    pairs = zip(chain.steps[-1].typical_extents, tile, strict=False)
    tasks = math.prod(-(-extent // size) for extent, size in pairs if size)
    scratch = sum(map(_result_bytes, chain.steps[:-1], sizes))
    work = costs.round_trip_cycles(scratch, scratch, target)
    work += sum(step_cycles(s, n, target) for s, n in zip(chain.steps, sizes, strict=True))
    return costs.kernel_cycles(work * tasks, tasks) * max(scratch / _MOST_SCRATCH_BYTES, 1)


def tile_options(step: Step) -> list[list[int]]:
    """For each loop of the result, ascending. 0 is the whole loop, as the last always is."""
    options = []
    for loop, fixed in enumerate(step.first.static_extents()[: step.first.rank - 1]):
        granule = step.granules[loop]
        count = -(-step.typical_extents[loop] // granule)
        if fixed == bindings.DYNAMIC:  # Then scratch stays bounded, however long the loop is.
            sizes = {size for size in _SIZES if size <= count}
            options.append([size * granule for size in sorted(sizes)])
        else:
            even = {-(-count // -(-count // size)) for size in _SIZES}
            options.append([*(size * granule for size in sorted(even - {count})), 0])
    return [*options, [0]][: step.first.rank]


def best_tile(chain: Chain, target: Target) -> tuple[list[int], float]:
    """Improve one loop at a time, from the smallest tile and from one that splits a single loop."""
    options = tile_options(chain.steps[-1])
    known: dict[tuple[int, ...], float] = {}

    def cycles(tile: list[int]) -> float:
        if tuple(tile) not in known:
            known[tuple(tile)] = chain_cycles(chain, tile, target)
        return known[tuple(tile)]

    def descend(tile: list[int], loops: Sequence[int]) -> list[int]:
        for loop in [*loops, *loops]:
            tile = min(([*tile[:loop], n, *tile[loop + 1 :]] for n in options[loop]), key=cycles)
        return tile

    loops = range(len(options))
    middle = [sizes[len(sizes) // 2] for sizes in options]
    best = min(descend(middle, loops[::-1]), descend([s[-1] for s in options], loops), key=cycles)
    return best, cycles(best)
