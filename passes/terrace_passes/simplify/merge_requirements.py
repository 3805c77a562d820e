from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.shapes.dims import Dim
from terrace_passes.framework import module_pass


@module_pass
def merge_requirements(module: ir.Module) -> None:
    """Drop each `terrace.require` whose condition an earlier one in its block has checked."""
    checked: set[tuple[ir.Block, Dim]] = set()
    for op in bindings.walk(module.operation):
        if isinstance(op, ops.RequireOp):
            key = (op.operation.block, op.condition)
            if key in checked:
                op.erase()
            checked.add(key)
