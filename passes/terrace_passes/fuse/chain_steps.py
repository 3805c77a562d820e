import math
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import host
from terrace_passes.emit import index
from terrace_passes.emit.nest import TYPICAL, Nest
from terrace_passes.emit.step import Step, steps_in
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import enclosing_nest
from terrace_passes.rewriting import before
from terrace_passes.target import Target
from terrace_passes.tile import chain_costs
from terrace_passes.tile.chain import Chain, is_monotonic

LOCAL = "terrace.local"
"""On a nest whose result stays in the scratch of the kernel that uses it."""
MOST_STEPS = 8
LEAST_POINTS = 2**13
"""A smaller step is not worth the search, nor losing the chance to share its code."""


@dataclass
class _Kernel:
    steps: list[Step]
    cycles: float | None = None


def record_typical_extents(nest: Nest) -> None:
    """A kernel cannot see the host's sizes, so note what its loops are expected to be."""
    if bindings.DYNAMIC in nest.static_extents():
        with before(nest.op):
            sizes = [n if isinstance(n, int) else index.value(n).owner for n in nest.extents()]
        typical = [
            n if isinstance(n, int) else bindings.get_attribute(n, TYPICAL, 1) for n in sizes
        ]
        bindings.set_attribute(nest.op, TYPICAL, typical)


def _is_read_in_boxes(step: Step, users: list[Step]) -> bool:
    result = step.last.op.result
    return all(
        nest.destination != result
        and not (nest.panel and nest.panel.source == result)
        and all(
            is_monotonic(nest.loaded_position(x)) for x in nest.loads if x.operands[0] == result
        )
        for user in users
        for nest in user.nests
    )


def _joins(step: Step, kernel: _Kernel, target: Target, known: dict[str, float]) -> bool:
    if len(kernel.steps) >= MOST_STEPS or math.prod(step.typical_extents) < LEAST_POINTS:
        return False
    if 0 in step.first.static_extents() or not _is_read_in_boxes(step, kernel.steps):
        return False
    apart = kernel.cycles or chain_costs.lone_cycles(kernel.steps[-1], target)
    apart += chain_costs.lone_cycles(step, target) + chain_costs.storing_cycles(step, target)
    chain = Chain([step, *kernel.steps])
    key = f"{chain.signature} {[len(s.last.body_ops) for s in chain.steps]}"
    if key not in known:  # A network repeats its layers, and the search takes time.
        known[key] = chain_costs.best_tile(chain, target)[1]
    if (together := known[key]) >= apart:
        return False
    kernel.steps, kernel.cycles = [step, *kernel.steps], together
    return True


@module_pass
def chain_steps(module: ir.Module) -> None:
    """Mark the results that are cheaper to compute tile by tile, in the kernel that uses them.

    They then stay in cache. That fuses softmax, norms and attention however they were written,
    Winograd's three steps, and a convolution with the next, at the price of any overlap of windows.
    """
    target, known = Target.of(module), dict[str, float]()
    for block in host.host_blocks(module):
        kernels: dict[ir.OpView | None, _Kernel] = {}
        for step in reversed(steps_in(block)):
            record_typical_extents(step.first)
            users = {enclosing_nest(user, block) for user in bindings.users(step.last.op.result)}
            found = [kernels.get(user) for user in users]
            kernel = found[0] if len(set(map(id, found))) == 1 else None
            if kernel and _joins(step, kernel, target, known):
                step.last.op.attributes[LOCAL] = ir.UnitAttr.get()
            else:
                kernel = _Kernel([step])
            kernels.update((nest.op, kernel) for nest in step.nests)
