import math

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def _bits(weight: ops.WeightOp) -> np.ndarray:
    array = np.asarray(ops.known_value(Tensor(weight.result)))
    return array.view(f"u{array.dtype.itemsize}")


def _holds(panels: ops.WeightOp, table: np.ndarray) -> tuple[int, ...] | None:
    """Its shape without a matmul's leading axes, if its columns are the rows of `table`."""
    bits = _bits(panels)
    for rank in (3, 4):
        if bits.ndim >= rank and math.prod(shape := bits.shape[-rank:]) == bits.size:
            count, words, width, terms = (*shape, 1)[:4]
            if (count, words) != (-(-len(table) // width), -(-table.shape[1] // terms)):
                continue
            columns = bits.reshape(count, words, width, terms).swapaxes(1, 2)
            rows = columns.reshape(count * width, words * terms)
            if np.array_equal(rows[: len(table), : table.shape[1]], table):
                return shape
    return None


@module_pass
def share_weights(module: ir.Module) -> None:
    """Store a tied weight once: an embedding is looked up in the panels of its output layer."""
    weights = [op for op in bindings.walk(module.operation) if isinstance(op, ops.WeightOp)]
    in_panels = [op for op in weights if op.result.type.rank >= 3 and not bindings.is_unused(op)]

    def look_up_in_panels(op: ops.GatherOp) -> Tensor | None:
        """gather(w, i) -> gather_columns(pack(transpose(w)), i)"""
        if not isinstance(op.source.producer, ops.WeightOp) or (op.axis, op.source.rank) != (0, 2):
            return None
        table = _bits(op.source.producer)
        for weight in in_panels:
            if Tensor(weight.result).dtype == op.source.dtype and (shape := _holds(weight, table)):
                array = np.asarray(ops.known_value(Tensor(weight.result))).reshape(shape)
                panels = ops.constant(array, name=ops.weight_name(op.source))
                fields = {"indices": op.indices, "count": len(table), "wrap": op.wrap}
                return ops.GatherColumnsOp.build(source=panels, shape=op.tensor.shape, **fields)
        return None

    rewrite(module, {ops.GatherOp: look_up_in_panels})
    program.drop_unused_weights(module)
