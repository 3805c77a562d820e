"""How long each of the host's buffers is needed."""

from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings

_ALIASES = ("memref.reinterpret_cast", "memref.cast")
_TAKE_OWNERSHIP = ("scf.while", "scf.yield", "scf.condition")


def aliases_of(buffer: ir.Value) -> list[ir.Value]:
    """Itself, and its reshapes."""
    found = [buffer]
    for alias in found:
        found += [op.result for op in bindings.users(alias) if bindings.op_name(op) in _ALIASES]
    return found


def users_through_aliases(buffer: ir.Value) -> list[ir.OpView]:
    users = (user for alias in aliases_of(buffer) for user in bindings.users(alias))
    return [op for op in users if bindings.op_name(op) not in _ALIASES]


def origin_of(buffer: ir.Value) -> ir.Value:
    while bindings.producer_name(buffer) in _ALIASES:
        buffer = buffer.owner.operands[0]
    return buffer


@dataclass(frozen=True)
class Lifetime:
    last_user: ir.OpView | None
    """The last op of the buffer's own block that uses it, or that holds one which does."""
    is_given_away: bool


class Timeline:
    """A function's ops, numbered in program order."""

    def __init__(self, function: ir.OpView) -> None:
        self.ops = bindings.walk(function)
        self.start = {op: time for time, op in enumerate(self.ops)}

    def end(self, op: ir.OpView) -> int:
        """When an op has finished, together with all that is nested in it."""
        blocks = list(bindings.blocks_in(op))
        return self.end(bindings.terminator(blocks[-1])) if blocks else self.start[op]

    def lifetime(self, buffer: ir.Value) -> Lifetime:
        op = bindings.producer(buffer)
        block = op.operation.block if op else buffer.owner
        users = [user for alias in aliases_of(buffer) for user in bindings.users(alias)]
        is_given_away = any(bindings.op_name(user) in _TAKE_OWNERSHIP for user in users)
        holders = (bindings.ancestor_in(block, user) for user in users)
        return Lifetime(max(holders, key=self.start.__getitem__, default=op), is_given_away)
