from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.analysis import host
from terrace_passes.bufferize.lifetimes import Timeline
from terrace_passes.framework import module_pass


def _owned_values(op: ir.OpView) -> list[ir.Value]:
    if isinstance(op, ops.AllocOp):
        return [op.result]
    if bindings.op_name(op) not in host.CONTROL_FLOW:
        return []
    arguments = [argument for block in bindings.blocks_in(op) for argument in block.arguments]
    return [value for value in [*arguments, *op.results] if isinstance(value.type, ir.MemRefType)]


@module_pass
def free_buffers(module: ir.Module) -> None:
    """Free each allocated buffer after its last use.

    Passing a buffer into a loop, or yielding it, hands over the duty to free it.
    """
    for function in host.hosts(module):
        timeline = Timeline(function)
        owned = [
            (value, timeline.lifetime(value)) for op in timeline.ops for value in _owned_values(op)
        ]
        for value, lifetime in owned:
            if lifetime.is_given_away:
                continue
            last = lifetime.last_user
            with (
                ir.InsertionPoint.after(last)
                if last
                else ir.InsertionPoint.at_block_begin(value.owner)
            ):
                ops.FreeOp.create(buffer=value)
