"""A fused module's kernels, grouped as their tuning results are."""

from dataclasses import dataclass, field

from torch_mlir import ir

from terrace.tuning.store import Store
from terrace_passes.analysis import host
from terrace_passes.analysis.chain import Chain
from terrace_passes.analysis.step import Step, steps_in
from terrace_passes.cpu.choose_tiles import choose_schedules
from terrace_passes.cpu.tuning import Schedules, are_valid
from terrace_passes.target import Target


@dataclass
class Family:
    """Kernels that have the same loops, and so share their schedules."""

    members: dict[str, list[Step]] = field(default_factory=dict)

    @property
    def steps(self) -> list[Step]:
        return next(iter(self.members.values()))

    def default(self, target: Target) -> Schedules:
        return tuple(choose_schedules(self.steps, target))

    def attach(self, schedules: Schedules) -> None:
        for steps in self.members.values():
            for step, schedule in zip(steps, schedules, strict=True):
                schedule.attach(step.first.op)

    def accepts(self, schedules: Schedules, default: Schedules) -> bool:
        return all(are_valid(steps, schedules, default) for steps in self.members.values())


def families_of(module: ir.Module) -> dict[str, Family]:
    found: dict[str, Family] = {}
    for kernel in host.kernels(module):
        if steps := steps_in(kernel.entry_block):
            found.setdefault(Chain(steps).signature, Family()).members[kernel.sym_name.value] = (
                steps
            )
    return found


def stored_schedules(families: dict[str, Family], target: Target) -> dict[str, Schedules]:
    store = Store(target)
    found = {key: schedules for key in families if (schedules := store.get(key))}
    return {k: s for k, s in found.items() if families[k].accepts(s, families[k].default(target))}


def use_stored_schedules(module: ir.Module) -> None:
    target = Target.of(module)
    if Store(target):
        families = families_of(module)
        for key, schedules in stored_schedules(families, target).items():
            families[key].attach(schedules)
