import math

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, ops, states
from terrace_dialects.definition import expect
from terrace_passes.analysis import host
from terrace_passes.bufferize.convert_to_buffers import reinterpret
from terrace_passes.bufferize.lifetimes import origin_of, users_through_aliases
from terrace_passes.builders import shaped, values
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass


def _copies_behind(last: ops.CopyOp) -> list[ops.CopyOp]:
    """Those that lead from a state to its own new value, if that is the state with changes."""
    found, buffer, block = [], origin_of(last.source), last.operation.block
    while isinstance(buffer.owner, ops.AllocOp):
        copies = (op for op in bindings.users(buffer) if isinstance(op, ops.CopyOp))
        copy = next((op for op in copies if op.destination == buffer), None)
        if copy is None or copy.operation.block != block:
            return []
        found.append(copy)
        buffer = origin_of(copy.source)
    return found[::-1] if buffer == last.destination else []


def _postpone(copy: ops.CopyOp, last: ops.CopyOp, end: ir.OpView) -> None:
    """A change that this call never reads can wait until the old value has been read."""
    users = set(users_through_aliases(copy.destination)) - {copy, last}
    writers = [op for op in copy.operation.block.operations if op in users]
    changes_it = (
        isinstance(op, func.CallOp) and origin_of(list(op.operands)[-1]) == copy.destination
        for op in writers
    )
    if len(writers) == len(users) and all(changes_it):
        for op in [copy, *writers]:
            op.move_before(end)


def _is_last_to_read(copy: ops.CopyOp, last: ops.CopyOp) -> bool:
    others = set(users_through_aliases(origin_of(copy.source))) - {copy, last}
    holders = (bindings.ancestor_in(copy.operation.block, op) for op in others)
    return all(op.operation.is_before_in_block(copy) for op in holders)


def _update_in_place(function: func.FuncOp) -> None:
    copies = (op for op in function.entry_block.operations if isinstance(op, ops.CopyOp))
    assignments = [op for op in copies if isinstance(op.destination.owner, ops.StateOp)]
    chains = {last: _copies_behind(last) for last in assignments}
    for last, chain in chains.items():
        if len(chain) == 1:
            _postpone(chain[0], last, assignments[0])
    writers = list(assignments)
    for last, chain in chains.items():
        if chain and all(_is_last_to_read(copy, last) for copy in chain):
            writers += chain
        else:
            chain.clear()
    if writers:
        first = next(op for op in function.entry_block.operations if op in set(writers))
        with before(first):
            ops.ChangeOp.create()
    for last, chain in chains.items():
        for copy in chain:
            room = copy.destination.owner
            with before(room):
                view = reinterpret(last.destination, room.result.type.shape, room.result.type)
            copy.erase()
            replace(room, [view])
        if chain:
            last.erase()


@module_pass
def place_state(module: ir.Module) -> None:
    """Put the states in the caller's block, and change rows there if nothing reads the old ones.

    Any other new value is copied there at the very end, after all that can fail.
    """
    known = {state.key: state for state in states.states_of(module)}
    for function in host.hosts(module):
        reads = [op for op in bindings.walk(function) if isinstance(op, ops.StateOp)]
        if not reads:
            continue
        _update_in_place(function)
        with ir.InsertionPoint.at_block_begin(function.entry_block):
            whole = ir.MemRefType.get([states.block_bytes(module)], values.integer(8))
            block = ops.StatesOp.create([whole]).result
        for op in reads:
            size = math.prod(op.result.type.shape) * shaped.element_bytes(op.result.type)
            expect(
                op.key in known and known[op.key].bytes == size,
                f"no state {op.key!r} is declared so",
            )
            with before(op):
                view = shaped.view(block, known[op.key].offset, op.result.type, [])
            replace(op, [view])
