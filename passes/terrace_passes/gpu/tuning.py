"""What the tuner needs of contractions and attention: other tiles and stages to try.

None changes the order of any sum, so each gives the same bits.
"""

import hashlib
from functools import cached_property
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects.attributes import Attribute
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.step import Step, steps_in
from terrace_passes.backend import Choice, Tunable, Tuning, to_choice
from terrace_passes.gpu.choose_block_tiles import calls_by_kernel, choose_schedule
from terrace_passes.gpu.emitters import FORMS
from terrace_passes.gpu.steps.attention_schedule import alternatives_to
from terrace_passes.gpu.steps.block_schedule import planners
from terrace_passes.gpu.target import TF32, GpuTarget
from terrace_passes.gpu.thread import leading_steps

Knobs = tuple[int, ...]


class _Kernel:
    """Only one of its forms runs on any GPU, so each alternative turns the same knobs in all."""

    loose_key = None

    def __init__(
        self,
        name: str,
        steps: list[Step],
        attribute: Attribute[Any],
        forms: list[Any],
        module: ir.Module,
    ) -> None:
        self.kernels, self.default = [name], to_choice(forms)
        self._steps, self._attribute, self._forms = steps, attribute, forms
        self._target, self._may_round = GpuTarget.of(module), bool(TF32.get(module))

    def _alternatives(self) -> list[dict[Knobs, Any]]:
        if attending := Attending.of(self._steps[-1].first):
            return [alternatives_to(x, attending.value.dtype, self._may_round) for x in self._forms]
        own = planners(self._steps[0], self._target, self._may_round)
        return [planner.alternatives(x) for planner, x in zip(own, self._forms, strict=True)]

    @cached_property
    def _choices(self) -> dict[Choice, list[Any]]:
        tables = self._alternatives()
        found = [
            [table.get(knobs, usual) for table, usual in zip(tables, self._forms, strict=True)]
            for knobs in {knobs for table in tables for knobs in table}
        ]
        return {to_choice(forms): forms for forms in [self._forms, *found]}

    def neighbours(self, current: Choice) -> list[Choice]:
        def sides(choice: Choice) -> tuple[int, int]:
            form = self._choices[choice][0]
            tile = getattr(form, "tile", form)
            return tile.rows, tile.columns

        def is_near(choice: Choice) -> bool:
            return all(
                a <= 2 * b <= 4 * a for a, b in zip(sides(choice), sides(current), strict=True)
            )

        return sorted(x for x in self._choices if x != current and is_near(x))

    def accepts(self, stored: Choice) -> bool:
        return stored in self._choices

    def apply(self, choice: Choice) -> None:
        for step in self._steps:
            self._attribute.set(step.first.op, self._choices[choice])


def _key(kernel: func.FuncOp) -> str:
    return hashlib.sha256(host.nameless_text(kernel).encode()).hexdigest()[:32]


def _machine(module: ir.Module) -> str:
    return GpuTarget.of(module).gpus.replace(",", "-") + "-tf32" * bool(TF32.get(module))


def _tunables(module: ir.Module) -> dict[str, Tunable]:
    target, may_round, calls = GpuTarget.of(module), bool(TF32.get(module)), calls_by_kernel(module)
    found = dict[str, Tunable]()
    for kernel in host.kernels(module):
        name, steps = kernel.sym_name.value, leading_steps(steps_in(kernel.entry_block))
        attribute, forms = (
            choose_schedule(steps, calls[name], target, may_round) if steps else (None, None)
        )
        if attribute in FORMS:
            found[_key(kernel)] = _Kernel(name, steps, attribute, forms, module)  # type: ignore[arg-type]
    return found


TUNING = Tuning(_machine, _tunables)
