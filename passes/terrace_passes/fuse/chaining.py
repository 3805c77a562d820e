"""Growing each kernel backward from its last step, for as long as a target finds that it pays."""

from collections.abc import Callable
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.attributes import Flag
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.chain import is_monotonic
from terrace_passes.analysis.step import TYPICAL_EXTENTS, Step, steps_in
from terrace_passes.builders import index
from terrace_passes.builders.nest import NEST, TYPICAL, Nest
from terrace_passes.builders.rewriting import before
from terrace_passes.fuse.grouping import enclosing_nest

LOCAL = Flag("local", NEST)
"""On a nest whose result never leaves the kernel that uses it."""
MOST_STEPS = 8


@dataclass
class Kernel:
    steps: list[Step]
    cycles: float | None = None


def record_typical_extents(nest: Nest) -> None:
    """A kernel cannot see the host's sizes, so note what its loops are expected to be."""
    if bindings.DYNAMIC in nest.static_extents():
        with before(nest.op):
            sizes = [n if isinstance(n, int) else index.value(n).owner for n in nest.extents()]
        typical = [n if isinstance(n, int) else TYPICAL.get(n) or 1 for n in sizes]
        TYPICAL_EXTENTS.set(nest.op, typical)


def _is_read_in_boxes(step: Step, users: list[Step]) -> bool:
    result = step.last.op.result
    return all(
        nest.destination != result
        and all(
            is_monotonic(nest.loaded_position(x)) for x in nest.loads if x.operands[0] == result
        )
        for user in users
        for nest in user.nests
    )


def _can_join(step: Step, kernel: Kernel) -> bool:
    has_room = len(kernel.steps) < MOST_STEPS and 0 not in step.first.static_extents()
    return has_room and _is_read_in_boxes(step, kernel.steps)


def mark_chains(module: ir.Module, joins: Callable[[Step, Kernel], bool]) -> None:
    for block in host.host_blocks(module):
        kernels: dict[ir.OpView | None, Kernel] = {}
        for step in reversed(steps_in(block)):
            record_typical_extents(step.first)
            users = {enclosing_nest(user, block) for user in bindings.users(step.last.op.result)}
            found = [kernels.get(user) for user in users]
            kernel = found[0] if len(set(map(id, found))) == 1 else None
            with focus.on(step.first.op.location):
                is_local = kernel and _can_join(step, kernel) and joins(step, kernel)
            if kernel and is_local:
                LOCAL.put_on(step.last.op)
                kernel.steps.insert(0, step)
            else:
                kernel = Kernel([step])
            kernels.update((nest.op, kernel) for nest in step.nests)
