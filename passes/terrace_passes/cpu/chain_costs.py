"""How long a chain of steps takes, and the tile that makes that least."""

import math
from collections.abc import Sequence

from terrace_dialects import bindings
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step
from terrace_passes.builders import shaped
from terrace_passes.cpu import costs
from terrace_passes.cpu.steps import kind_of
from terrace_passes.cpu.steps.maps import Map
from terrace_passes.cpu.target import CpuTarget

_LONE_TASK_CYCLES = 30_000
_MOST_SCRATCH_BYTES = 8 * 2**20
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192, 384)


def _result_bytes(step: Step, sizes: Sequence[int]) -> int:
    return math.prod(sizes[: step.first.rank]) * shaped.element_bytes(step.last.destination.type)


def lone_cycles(step: Step, target: CpuTarget) -> float:
    work = kind_of(step, target).cycles(step.typical_extents)
    return costs.kernel_cycles(work, max(int(work) // _LONE_TASK_CYCLES, 1))


def storing_cycles(step: Step, target: CpuTarget) -> float:
    """To pass its whole result to another kernel."""
    size = _result_bytes(step, step.typical_extents)
    return costs.round_trip_cycles(size, 2 * size + target.l2_bytes // 2, target)


def _chain_cycles(chain: Chain, kinds: list[Map], tile: Sequence[int], target: CpuTarget) -> float:
    sizes = chain.typical_sizes(tile)
    if sizes is None:
        return math.inf
    pairs = zip(chain.steps[-1].typical_extents, tile, strict=False)
    tasks = math.prod(-(-extent // size) for extent, size in pairs if size)
    scratch = sum(map(_result_bytes, chain.steps[:-1], sizes))
    work = costs.round_trip_cycles(scratch, scratch, target)
    work += sum(kind.cycles(own) for kind, own in zip(kinds, sizes, strict=True))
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


def best_tile(chain: Chain, target: CpuTarget) -> tuple[list[int], float]:
    """Improve one loop at a time, from the smallest tile and from one that splits a single loop."""
    options = tile_options(chain.steps[-1])
    kinds = [kind_of(step, target) for step in chain.steps]
    known: dict[tuple[int, ...], float] = {}

    def cycles(tile: list[int]) -> float:
        if tuple(tile) not in known:
            known[tuple(tile)] = _chain_cycles(chain, kinds, tile, target)
        return known[tuple(tile)]

    def descend(tile: list[int], loops: Sequence[int]) -> list[int]:
        for loop in [*loops, *loops]:
            tile = min(([*tile[:loop], n, *tile[loop + 1 :]] for n in options[loop]), key=cycles)
        return tile

    loops = range(len(options))
    middle = [sizes[len(sizes) // 2] for sizes in options]
    best = min(descend(middle, loops[::-1]), descend([s[-1] for s in options], loops), key=cycles)
    return best, cycles(best)
