"""A concatenation of many parts, which the dialect spells as a tree of pairs."""

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use


def parts_of(op: ops.ConcatOp) -> list[Tensor]:
    """The leaves of a tree of concatenations. Its inner nodes are left unused."""
    parts, pending = [], [op.right, op.left]
    while pending:
        part = pending.pop()
        inner = part.value.owner
        if is_inner_node(inner):
            pending += [inner.right, inner.left]
        else:
            parts.append(part)
    return parts


def is_inner_node(op: ir.OpView | ir.Block) -> bool:
    if not isinstance(op, ops.ConcatOp) or not has_one_use(op.tensor):
        return False
    (user,) = bindings.users(op.result)
    is_alike = isinstance(user, ops.ConcatOp) and user.axis == op.axis
    return is_alike and user.operation.block == op.operation.block
