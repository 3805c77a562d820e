from collections.abc import Iterator

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, locations, program
from terrace_passes import host
from terrace_passes.emit import index, shaped
from terrace_passes.emit.nest import LABEL, Nest, is_nest
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import epilogue_source
from terrace_passes.legalize.sizes import TYPICAL
from terrace_passes.rewriting import before, replace

_LABELS_IN_A_NAME = 4


def _is_reduction_only_for(user: ir.OpView, value: ir.Value) -> bool:
    op = bindings.producer(value)
    if op is None or not is_nest(op) or op.operation.block != user.operation.block:
        return False
    return Nest(op).is_reduction and set(bindings.users(value)) == {user}


def _kernel_ending_in(last: ir.OpView) -> list[ir.OpView]:
    """A forall, or whichever there are of a fill and its reduction, a map, and an insertion."""
    members = [last]
    if bindings.op_name(last) == "tensor.insert_slice":
        members.insert(0, last.operands[0].owner)
    if is_nest(members[0]):
        nest = Nest(members[0])
        fusable = {source for source in nest.inputs if _is_reduction_only_for(nest.op, source)}
        if source := epilogue_source(nest, fusable):
            members.insert(0, source.owner)
        if (first := Nest(members[0])).is_reduction:
            members.insert(0, first.destination.owner)
    return members


def _kernels_in(block: ir.Block) -> Iterator[list[ir.OpView]]:
    """From last to first, which leaves a reduction for its epilogue to claim."""
    claimed: set[ir.OpView] = set()
    for op in reversed(list(block.operations)):
        ends_one = bindings.op_name(op) in ("linalg.generic", "scf.forall", "tensor.insert_slice")
        if ends_one and op not in claimed:
            members = _kernel_ending_in(op)
            claimed.update(members)
            yield members


def _record_typical_extents(op: ir.OpView) -> None:
    """A kernel cannot see the host's sizes, so note what its loops are expected to be."""
    with before(op):
        extents = Nest(op).extents()
        if not all(isinstance(extent, int) for extent in extents):
            typical = [
                n
                if isinstance(n, int)
                else bindings.get_attribute(index.value(n).owner, TYPICAL, 1)
                for n in extents
            ]
            bindings.set_attribute(op, TYPICAL, typical)


def _is_rebuilt_inside(value: ir.Value) -> bool:
    """Scalar constants and tensors with no contents need not be passed."""
    name = bindings.producer_name(value)
    return name == "tensor.empty" or (name == "arith.constant" and not shaped.is_tensor(value))


def _outline(members: list[ir.OpView], number: int, module: ir.Module) -> None:
    last = members[-1]
    labels = [bindings.get_attribute(op, LABEL) for op in members if LABEL in op.attributes]
    name = "_".join([*("_".join(labels) or "kernel").split("_")[:_LABELS_IN_A_NAME], str(number)])
    for op in filter(is_nest, members):
        _record_typical_extents(op)
    destinations = [_destination(result, members) for result in last.results]
    outer = [value for value in bindings.captured_values(members) if value not in destinations]
    rebuilt = [value.owner for value in outer if _is_rebuilt_inside(value)]
    captured = bindings.captured_values(rebuilt + members)
    arguments = [value for value in captured if value not in destinations] + destinations

    with ir.InsertionPoint(module.body):
        kernel = func.FuncOp(name, ([value.type for value in arguments], []), visibility="private")
    kernel.attributes[host.KERNEL] = ir.UnitAttr.get()
    with ir.InsertionPoint(kernel.add_entry_block()):
        inner = dict(zip(arguments, kernel.arguments, strict=True))
        for op in rebuilt + members:
            bindings.clone(op, inner)
        func.ReturnOp([inner[result] for result in last.results])
    program.set_function_type(kernel)
    for op in bindings.walk(kernel):
        op.operation.location = ir.Location.unknown()
        if LABEL in op.attributes:
            del op.attributes[LABEL]

    with before(last, locations.merge(op.location for op in members)):
        call = func.CallOp([result.type for result in last.results], name, arguments)
    replace(last, call.results)
    for op in reversed(members[:-1]):
        op.erase()


def _destination(result: ir.Value, members: list[ir.OpView]) -> ir.Value:
    """The tensor from outside the kernel whose storage `result` takes over."""
    while bindings.producer(result) in set(members):
        result = shaped.destination_of(result)
    return result


@module_pass
def outline_kernels(module: ir.Module) -> None:
    """Move each loop nest into a kernel function, a reduction together with its epilogue.

    A kernel's last arguments are the tensors that its results are written into. Source locations
    stay on the call, so that they remain distinct when kernels merge.
    """
    found = [
        members for block in host.host_blocks(module) for members in [*_kernels_in(block)][::-1]
    ]
    for number, members in enumerate(found):
        _outline(members, number, module)
