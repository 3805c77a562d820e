"""How long each of the host's buffers is needed."""

from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings

_ALIASES = ("memref.reinterpret_cast", "memref.cast")
_TAKE_OWNERSHIP = ("scf.while", "scf.yield", "scf.condition")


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
        aliases, users, is_given_away = [buffer], [], False
        for alias in aliases:
            for user in bindings.users(alias):
                is_given_away |= bindings.op_name(user) in _TAKE_OWNERSHIP
                if bindings.op_name(user) in _ALIASES:
                    aliases.append(user.result)
                users.append(bindings.ancestor_in(block, user))
        return Lifetime(max(users, key=self.start.__getitem__, default=op), is_given_away)
