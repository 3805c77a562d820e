from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass

_READERS = ops.ElementwiseOp | ops.CastOp | ops.SliceOp | ops.ReduceOp


@module_pass
def repeat_slices(module: ir.Module) -> None:
    """Give each user of a slice one of its own, so that each can read the source in place."""
    for op in reversed(bindings.walk(module.operation)):
        users = (
            list(dict.fromkeys(bindings.users(op.result))) if isinstance(op, ops.SliceOp) else []
        )
        if all(isinstance(user, _READERS) for user in users):
            for user in users[1:]:
                with before(op):
                    bindings.substitute(user, {op.result: bindings.clone(op, {}).result})
