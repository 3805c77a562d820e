"""Growing each kernel backward from its last step, for as long as a target finds that it pays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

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

LOCAL = Flag("local", NEST)
"""On a nest that is computed in the kernel of its first user."""
KEPT = Flag("kept", NEST)
"""On such a nest, if that kernel also stores it, for users that come later."""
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


def first_user(op: ir.OpView) -> ir.OpView:
    """Among the ops of its own block."""
    users = (bindings.ancestor_in(op.operation.block, x) for x in bindings.users(op.result))
    return reduce(lambda a, b: a if a.operation.is_before_in_block(b) else b, users)


def _can_wait(user: ir.OpView, kernel: Kernel) -> bool:
    """Whether it comes after the kernel. Neither result may be part of a concatenation."""
    end = kernel.steps[-1].last.op
    names = map(bindings.op_name, [user, *bindings.users(end.result)])
    return end.operation.is_before_in_block(user) and "tensor.insert_slice" not in names


Joins = Callable[[Step, Kernel], bool]


def mark_chains(module: ir.Module, joins: Joins, joins_as_a_result: Joins | None = None) -> None:
    """The second test is for a step that has users outside the kernel too."""
    for block in host.host_blocks(module):
        kernels: dict[ir.OpView, Kernel] = {}
        for step in reversed(steps_in(block)):
            record_typical_extents(step.first)
            users = {bindings.ancestor_in(block, x) for x in bindings.users(step.last.op.result)}
            kernel = kernels.get(first_user(step.last.op)) if users else None
            others = [user for user in users if kernels.get(user) is not kernel]
            test = joins_as_a_result if others else joins
            with focus.on(step.first.op.location):
                is_local = (
                    kernel
                    and test
                    and all(_can_wait(user, kernel) for user in others)
                    and _can_join(step, kernel)
                    and test(step, kernel)
                )
            if kernel and is_local:
                for flag in [LOCAL, KEPT] if others else [LOCAL]:
                    flag.put_on(step.last.op)
                kernel.steps.insert(0, step)
            else:
                kernel = Kernel([step])
            kernels.update((nest.op, kernel) for nest in step.nests)
