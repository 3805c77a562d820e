"""What the tuner needs of schedules: others to try, and whether a stored one can be used.

No alternative changes the order of any sum, so each gives the same bits.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import attributes, bindings
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step, steps_in
from terrace_passes.backend import Choice, Tunable, Tuning, to_choice
from terrace_passes.cpu import chain_costs
from terrace_passes.cpu.choose_tiles import choose_schedules, schedule_chain
from terrace_passes.cpu.schedule import SCHEDULE, Schedule
from terrace_passes.cpu.steps import kind_of
from terrace_passes.cpu.target import CpuTarget

Schedules = tuple[Schedule, ...]
"""One for each step of a kernel."""


def _are_valid(
    steps: Sequence[Step], schedules: Schedules, default: Schedules, target: CpuTarget
) -> bool:
    last, step = schedules[-1], steps[-1]
    if len(schedules) != len(steps) or len(last.tile) != step.first.rank:
        return False
    for own, schedule, usual in zip(steps, schedules, default, strict=True):
        if schedule.vector_loop != usual.vector_loop or not 1 <= schedule.unroll <= 8:
            return False
        if not kind_of(own, target).accepts(schedule, usual):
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


def _retiled(steps: Sequence[Step], current: Schedules, target: CpuTarget) -> Iterator[Schedules]:
    step, last = steps[-1], current[-1]
    if len(steps) == 1:
        for loop in range(step.first.rank):
            yield from ((replace(last, tile=tile),) for tile in _resized(step, last, loop))
        yield from ((replace(last, order=order),) for order in kind_of(step, target).orders(last))
        return
    for loop, options in enumerate(chain_costs.tile_options(step)):
        place = options.index(last.tile[loop]) if last.tile[loop] in options else 0
        for size in options[max(place - 2, 0) : place + 3]:
            tile = [*last.tile[:loop], size, *last.tile[loop + 1 :]]
            if Chain(steps).typical_sizes(tile):
                yield tuple(schedule_chain(list(steps), tile, target))


def neighbours(steps: Sequence[Step], current: Schedules, target: CpuTarget) -> list[Schedules]:
    """Those that differ from `current` in one choice."""
    found = list(_retiled(steps, current, target))
    for number, step in enumerate(steps):
        for schedule in kind_of(step, target).variations(current[number]):
            found.append((*current[:number], schedule, *current[number + 1 :]))
    return [
        n for n in dict.fromkeys(found) if n != current and _are_valid(steps, n, current, target)
    ]


def _from_choice(choice: Choice) -> Schedules:
    return tuple(attributes.convert(json.loads(choice), list[Schedule]))


class _Family:
    def __init__(self, loose_key: str, target: CpuTarget) -> None:
        self.loose_key = loose_key
        self.kernels: dict[str, list[Step]] = {}
        self._target = target

    @property
    def _steps(self) -> list[Step]:
        return next(iter(self.kernels.values()))

    @cached_property
    def default(self) -> Choice:
        return to_choice(choose_schedules(self._steps, self._target))

    def neighbours(self, current: Choice) -> list[Choice]:
        found = neighbours(self._steps, _from_choice(current), self._target)
        return list(filter(self.accepts, map(to_choice, found)))

    def accepts(self, stored: Choice) -> bool:
        try:
            schedules, usual = _from_choice(stored), _from_choice(self.default)
        except TypeError:
            return False
        members = self.kernels.values()
        return bool(schedules) and all(
            _are_valid(x, schedules, usual, self._target) for x in members
        )

    def apply(self, choice: Choice) -> None:
        for steps in self.kernels.values():
            for step, schedule in zip(steps, _from_choice(choice), strict=True):
                SCHEDULE.set(step.first.op, schedule)


def _machine(module: ir.Module) -> str:
    target = CpuTarget.of(module)
    return f"{target.name}-{8 * target.vector_bytes}bit-{target.l2_bytes // 1024}k"


def _key(kernel: func.FuncOp, loops: str, target: CpuTarget) -> str:
    """A schedule's bits were checked only for the instructions that these facts lead to."""
    ops = [
        [bindings.op_name(op), *(str(value.type) for value in op.operands)]
        for op in bindings.walk(kernel)
    ]
    return hashlib.sha256(json.dumps([loops, ops, target.features]).encode()).hexdigest()[:32]


def _families(module: ir.Module) -> dict[str, Tunable]:
    found, target = dict[str, _Family](), CpuTarget.of(module)
    for kernel in host.kernels(module):
        if (steps := steps_in(kernel.entry_block)) and not Attending.of(steps[-1].first):
            loops = Chain(steps).signature
            family = found.setdefault(_key(kernel, loops, target), _Family(loops, target))
            family.kernels[kernel.sym_name.value] = steps
    return dict(found)


TUNING = Tuning(_machine, _families)
