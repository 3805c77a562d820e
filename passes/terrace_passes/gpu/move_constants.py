from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.workspace import Workspace
from terrace_passes.analysis import host
from terrace_passes.builders import shaped
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass


@module_pass
def move_constants(module: ir.Module) -> None:
    """Make weights of the small constant tensors, since a GPU cannot read the library's data."""
    keys: dict[ir.Attribute, str] = {}
    for op in (op for function in host.hosts(module) for op in bindings.walk(function)):
        if bindings.op_name(op) == "arith.constant" and shaped.is_tensor(op.result):
            value = op.attributes["value"]
            if value not in keys:
                keys[value] = Workspace.current().weights.add("constant", dtypes.dense_array(value))
            with before(op):
                weight = ops.WeightOp.create([op.result.type], key=keys[value])
            replace(op, weight.results)
