from collections.abc import Iterator

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, locations, ops, program
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.step import steps_in
from terrace_passes.builders import shaped
from terrace_passes.builders.nest import LABEL, Nest, is_nest
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import KEPT, LOCAL, first_user

_LABELS_IN_A_NAME = 4


def _kernels_in(block: ir.Block) -> Iterator[list[ir.OpView]]:
    """From last to first: a forall, a routine, or a step with its local producers and insertion."""
    steps = {step.last.op: step for step in steps_in(block)}
    order = {op: position for position, op in enumerate(steps)}
    inserted: set[ir.OpView] = set()
    for op in reversed(list(block.operations)):
        name = bindings.op_name(op)
        if name == "scf.forall" or isinstance(op, ops.RoutineOp):
            yield [op]
            continue
        insertion = [op] if name == "tensor.insert_slice" else []
        last = op.operands[0].owner if insertion else op
        if last not in steps or last in inserted or LOCAL.is_on(last):
            continue
        inserted.add(last)
        chain = [last]
        for member in chain:
            producers = map(bindings.producer, bindings.captured_values(steps[member].ops))
            own = (p for p in producers if p and LOCAL.is_on(p) and p not in set(chain))
            chain += [p for p in own if first_user(p) in set(steps[member].ops)]
        yield [
            x for end in sorted(chain, key=order.__getitem__) for x in steps[end].ops
        ] + insertion


def _is_rebuilt_inside(value: ir.Value) -> bool:
    """Scalar constants and tensors with no contents need not be passed."""
    name = bindings.producer_name(value)
    return name == "tensor.empty" or (name == "arith.constant" and not shaped.is_tensor(value))


def _name(members: list[ir.OpView]) -> str:
    """By its first ops. Those of attention would only be the transposes of its inputs."""
    if any(Attending.of(Nest(op)) for op in members if is_nest(op)):
        return "attention"
    labels = "_".join(filter(None, map(LABEL.get, members))) or "kernel"
    return "_".join(labels.split("_")[:_LABELS_IN_A_NAME])


def _outline(members: list[ir.OpView], number: int, module: ir.Module) -> None:
    last = members[-1]
    name = f"{_name(members)}_{number}"
    results = [*(op.result for op in members if KEPT.is_on(op)), *last.results]
    destinations = [_destination(result, members) for result in results]
    outer = [value for value in bindings.captured_values(members) if value not in destinations]
    is_routine = isinstance(last, ops.RoutineOp)
    rebuilt = [value.owner for value in outer if _is_rebuilt_inside(value) and not is_routine]
    captured = bindings.captured_values(rebuilt + members)
    arguments = [value for value in captured if value not in destinations] + destinations

    with ir.InsertionPoint(module.body):
        kernel = func.FuncOp(name, ([value.type for value in arguments], []), visibility="private")
    host.KERNEL.put_on(kernel)
    with ir.InsertionPoint(kernel.add_entry_block()):
        inner = dict(zip(arguments, kernel.arguments, strict=True))
        for op in rebuilt + members:
            bindings.clone(op, inner)
        func.ReturnOp([inner[result] for result in results])
    program.set_function_type(kernel)
    for op in bindings.walk(kernel):
        op.operation.location = ir.Location.unknown()
        LABEL.drop(op)
        LOCAL.drop(op)
        KEPT.drop(op)

    kernel.operation.location = locations.merge(op.location for op in members)
    with before(last, kernel.location):
        call = func.CallOp([result.type for result in results], name, arguments)
    for old, new in zip(results, call.results, strict=True):
        old.replace_all_uses_with(new)
    for op in reversed(members):
        op.erase()


def _destination(result: ir.Value, members: list[ir.OpView]) -> ir.Value:
    """The tensor from outside the kernel whose storage `result` takes over."""
    while bindings.producer(result) in set(members):
        result = shaped.destination_of(result)
    return result


@module_pass
def outline_kernels(module: ir.Module) -> None:
    """Move each step into a kernel function, together with those that chaining has made local.

    A kernel's last arguments are the tensors that its results are written into. Source locations
    go on the call, so that they remain distinct when kernels merge.
    """
    found = [
        members for block in host.host_blocks(module) for members in [*_kernels_in(block)][::-1]
    ]
    for number, members in enumerate(found):
        _outline(members, number, module)
