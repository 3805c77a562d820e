"""Spelling out the layers of a `terrace.repeat`."""

from torch_mlir import ir

from terrace_dialects import bindings, locations, ops
from terrace_passes.builders.rewriting import replace


def _unroll(op: ops.RepeatOp) -> None:
    *body, end = op.block.operations
    keys = {inner: inner.keys for inner in body if isinstance(inner, ops.LayerWeightOp)}
    passed = op.operands[0]
    with ir.InsertionPoint(op):
        for number, names in enumerate(op.renamings()):
            values = {op.block.arguments[0]: passed}
            for inner in body:
                if inner in keys:
                    copy = ops.WeightOp.create([inner.result.type], key=keys[inner][number])
                    values[inner.result] = copy.result
                else:
                    copy = bindings.clone(inner, values)
                copy.operation.location = locations.renamed(inner.location, names)
            passed = values.get(end.operands[0], end.operands[0])
    replace(op, [passed])


def unroll(module: ir.Module) -> None:
    for op in bindings.ops_of(ops.RepeatOp, module.operation):
        _unroll(op)
