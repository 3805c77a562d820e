import numpy as np
from torch_mlir import ir

from terrace_dialects import ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.framework import module_pass
from terrace_passes.rewriting import rewrite

# An op such as a broadcast is cheaper to run than its result is to store and read back.
_FREE_ELEMENTS = 65536
_MAX_GROWTH = 16


def _fold(op: ops.TensorOp) -> Tensor | None:
    """op(constants) -> constant"""
    operands = [Tensor(operand) for operand in op.operands]
    if isinstance(op, ops.ConstantOp) or not all(map(ops.is_constant, operands)):
        return None
    result = op.tensor.type
    if not result.is_static:
        return None
    given = sum(np.prod(operand.type.static_shape) for operand in operands)
    if np.prod(result.static_shape, dtype=float) > max(_FREE_ELEMENTS, _MAX_GROWTH * given):
        return None
    folded = ops.fold(op, [ops.known_value(operand) for operand in operands])
    if folded is None:
        return None
    return ops.constant(folded, result.dtype, ops.weight_name(*operands))


@module_pass
def fold_constants(module: ir.Module) -> None:
    """Compute at compile time the ops whose operands are all constants.

    A large result becomes a new weight, named after the weight that it came from.
    """
    rewrite(module, {ops.TensorOp: _fold})
    program.drop_unused_weights(module)
