"""The scales and zero points of a weight that is quantized in blocks."""

import numpy as np
from torch_mlir import ir

from terrace_dialects import ops
from terrace_passes.analysis.stored_weights import is_spread
from terrace_passes.builders.index import placed
from terrace_passes.legalize.lowering import RULES, Lowering, Rules

SCALES = Rules()


def _block_size(op: ops.GatherOp) -> int:
    """How often it repeats each element in turn, or 0 if it does anything else."""
    if not is_spread(op.tensor):
        return 0
    indices = np.asarray(ops.known_value(op.indices))
    size = int(np.count_nonzero(indices == 0))
    is_in_order = size > 0 and np.array_equal(indices, np.arange(len(indices)) // size)
    return size if is_in_order and indices[-1] < op.source.type.static_shape[op.axis] else 0


@SCALES.lowers(ops.GatherOp)
def _gather(to: Lowering, op: ops.GatherOp) -> ir.Value:
    """A division needs no check of its range, for which each call would wait at its end."""
    if not (size := _block_size(op)):
        return RULES[ops.GatherOp](to, op)
    return to.move(
        op.tensor.type,
        lambda point: to.stored(op.source, placed(point, [op.axis], [point[op.axis] // size])),
    )
