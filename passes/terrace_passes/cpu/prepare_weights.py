import math

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, ops
from terrace_passes.analysis import host
from terrace_passes.bufferize.lifetimes import Timeline, origin_of, users_through_aliases
from terrace_passes.bufferize.plan_arena import ALIGNMENT
from terrace_passes.builders import control, shaped, values
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass


def _calls_on_weights(function: func.FuncOp) -> dict[ir.Value, func.CallOp]:
    """By the buffer that each one fills, and that nothing else writes."""
    found, timeline = dict[ir.Value, func.CallOp](), Timeline(function)
    for call in function.entry_block.operations:
        if not isinstance(call, func.CallOp):
            continue
        *sources, result = map(origin_of, call.operands)
        are_weights = [x in found or isinstance(x.owner, ops.WeightOp) for x in sources]
        are_small = [bindings.producer_name(x) == "memref.get_global" for x in sources]
        if not any(are_weights) or not all(map(max, are_weights, are_small)):
            continue
        if not isinstance(result.owner, ops.AllocOp) or result.owner.sizes:
            continue
        calls = (op for op in users_through_aliases(result) if isinstance(op, func.CallOp))
        writers = [op for op in calls if origin_of(list(op.operands)[-1]) == result]
        if writers == [call] and not timeline.lifetime(result).is_given_away:
            found[result] = call
    return found


def _prepare(function: func.FuncOp) -> None:
    calls = _calls_on_weights(function)
    if not calls:
        return
    offsets, end, once = {}, 0, set(calls.values())
    for buffer in calls:
        if not once.issuperset(users_through_aliases(buffer)):
            offsets[buffer] = end + -end % ALIGNMENT
            end = offsets[buffer] + math.prod(buffer.type.shape) * shaped.element_bytes(buffer.type)
    with ir.InsertionPoint.at_block_begin(function.entry_block):
        block = ops.PreparedOp.create([ir.MemRefType.get([end], values.integer(8))]).result
        is_first = ops.UnpreparedOp.create([values.integer(1)]).result
    for call in calls.values():
        with ir.InsertionPoint.after(call), call.location:
            control.when(is_first, lambda call=call: control.current_block().append(call))  # type: ignore[misc]
    for buffer, offset in offsets.items():
        with before(buffer.owner):
            view = shaped.view(block, offset, buffer.type, [])
        replace(buffer.owner, [view])


@module_pass
def prepare_weights(module: ir.Module) -> None:
    """Run the kernels that read only weights in the first call alone, and keep their results.

    So a model in half precision is saved small, though Winograd's method needs larger weights.
    """
    for function in host.hosts(module):
        _prepare(function)
