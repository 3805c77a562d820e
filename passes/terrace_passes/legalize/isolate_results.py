from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis import host
from terrace_passes.builders import nest, shaped
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass


def _own_storage(value: ir.Value, block: ir.Block, is_output: bool) -> ir.Value | None:
    """The storage behind `value`, if `block` has it to give away."""
    # An output's buffer is requested under its final shape, so those sizes must be known by then.
    sizes = shaped.dynamic_sizes(shaped.shape_of(value)) if is_output else []
    storage = shaped.buffer_behind(value)
    op = bindings.producer(storage)
    if op is None:
        return storage if storage.owner == block and not is_output else None
    if op.operation.block != block:
        return None
    if bindings.op_name(op) == "tensor.empty":
        return (
            storage if all(size.owner.operation.is_before_in_block(op) for size in sizes) else None
        )
    return storage if bindings.op_name(op) in host.CONTROL_FLOW and not is_output else None


def _isolate(op: ir.OpView, may_give_away: bool) -> None:
    given: set[ir.Value] = set()
    is_output = bindings.op_name(op) == "func.return"
    for position, value in enumerate(op.operands):
        if not shaped.is_tensor(value):
            continue
        with before(op, value.location):
            storage = _own_storage(value, op.operation.block, is_output) if may_give_away else None
            if storage is None or storage in given:
                op.operands[position] = _copy(value)
            given.add(storage)


def _copy(value: ir.Value) -> ir.Value:
    """Copy under the most static type that is known, and hand over under the original one."""
    shape = shaped.shape_of(value)
    if shaped.static_sizes(shape) == value.type.shape:
        return nest.copy(value)
    return shaped.reshape(nest.copy(shaped.reshape(value, shape)), shape, value.type)


@module_pass
def isolate_results(module: ir.Module) -> None:
    """Give every tensor that leaves a block a buffer of its own, by copying where necessary.

    The model's results then never alias its inputs, its weights or each other, and a loop or a
    branch owns what it carries. Fusion removes most of the copies.
    """
    for block in host.host_blocks(module):
        *body, end = block.operations
        for op in body:
            if bindings.op_name(op) == "scf.while":
                _isolate(op, may_give_away=False)
        _isolate(end, may_give_away=True)
