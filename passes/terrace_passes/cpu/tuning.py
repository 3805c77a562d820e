"""What the tuner needs of schedules: others to try, and whether a stored one can be used.

No alternative changes the order of any sum, so each gives the same bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step
from terrace_passes.cpu import chain_costs
from terrace_passes.cpu.choose_tiles import schedule_chain
from terrace_passes.cpu.schedule import Schedule, most_rows
from terrace_passes.target import Target

Schedules = tuple[Schedule, ...]
"""One for each step of a kernel."""


def are_valid(steps: Sequence[Step], schedules: Schedules, default: Schedules) -> bool:
    last, step = schedules[-1], steps[-1]
    if len(schedules) != len(steps) or len(last.tile) != step.first.rank:
        return False
    for own, schedule, usual in zip(steps, schedules, default, strict=True):
        is_free = not own.first.panel and usual.vector_loop < own.first.rank
        if schedule.width not in ((4, 8, 16, 32, 64, usual.width) if is_free else [usual.width]):
            return False
        if schedule.vector_loop != usual.vector_loop:
            return False
        if not (1 <= schedule.rows <= (16 if own.first.panel else 1) and 1 <= schedule.unroll <= 8):
            return False
    sizes = zip(last.tile, step.first.static_extents(), strict=False)
    tile = [0 if 0 <= extent <= size else size for size, extent in sizes]
    is_an_order = sorted(last.order) == list(range(step.first.rank))
    return is_an_order and min(last.tile, default=0) >= 0 and bool(Chain(steps).typical_sizes(tile))


def _resized(step: Step, schedule: Schedule, loop: int) -> Iterator[list[int]]:
    extent, size = step.typical_extents[loop], schedule.tile[loop]
    granule = step.granules[loop]
    if loop == schedule.vector_loop:
        granule = max(granule, schedule.width)
    count = -(-extent // (min(size, extent) or extent))
    for parts in {
        count * 4,
        count * 2,
        count + 1,
        max(count - 1, 1),
        -(-count // 2),
        -(-count // 4),
    }:
        new = -(-extent // (parts * granule)) * granule
        yield [*schedule.tile[:loop], new, *schedule.tile[loop + 1 :]]


def _retiled(steps: Sequence[Step], current: Schedules, target: Target) -> Iterator[Schedules]:
    step, last = steps[-1], current[-1]
    if len(steps) == 1:
        for loop in range(step.first.rank):
            yield from ((replace(last, tile=tile),) for tile in _resized(step, last, loop))
        if step.first.panel:
            columns, order = step.first.rank - 1, list(last.order)
            place = 0 if order[-1] == columns else len(order)
            order.remove(columns)
            yield (replace(last, order=[*order[:place], columns, *order[place:]]),)
        return
    for loop, options in enumerate(chain_costs.tile_options(step)):
        place = options.index(last.tile[loop]) if last.tile[loop] in options else 0
        for size in options[max(place - 2, 0) : place + 3]:
            tile = [*last.tile[:loop], size, *last.tile[loop + 1 :]]
            if Chain(steps).typical_sizes(tile):
                yield tuple(schedule_chain(list(steps), tile, target))


def _in_registers(step: Step, schedule: Schedule, target: Target) -> Iterator[Schedule]:
    if step.first.panel:
        most = most_rows(schedule.width, 4, target)
        yield from (replace(schedule, rows=rows) for rows in range(most - 2, most + 1))
        yield replace(schedule, prefetch=not schedule.prefetch)
        yield from (replace(schedule, unroll=unroll) for unroll in (4, 8))
    elif schedule.vector_loop < step.first.rank:
        yield from (replace(schedule, width=w) for w in (schedule.width // 2, schedule.width * 2))


def neighbours(steps: Sequence[Step], current: Schedules, target: Target) -> list[Schedules]:
    """Those that differ from `current` in one choice."""
    found = list(_retiled(steps, current, target))
    for number, step in enumerate(steps):
        for schedule in _in_registers(step, current[number], target):
            found.append((*current[:number], schedule, *current[number + 1 :]))
    return [n for n in dict.fromkeys(found) if n != current and are_valid(steps, n, current)]
