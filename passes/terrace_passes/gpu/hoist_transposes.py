from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.merge_reshapes import reshaped


def _is_a_row(tensor: Tensor) -> bool:
    return set(tensor.shape[:-1]) <= {1}


def _layer_behind(tensor: Tensor) -> list[ops.TensorOp] | None:
    """A matmul by one matrix, and the ops after it that treat all rows alike."""
    layer: list[ops.TensorOp] = []
    while has_one_use(tensor) and isinstance(op := tensor.producer, ops.TensorOp):
        if isinstance(op, ops.MatmulOp):
            is_shared = set(op.right.shape[:-2]) <= {1} and not op.packed
            return [op, *layer] if is_shared else None
        is_alike = isinstance(op, ops.BinaryOp) and _is_a_row(op.right)
        source = Tensor(op.operands[0]) if op.operands else tensor
        if not (is_alike or isinstance(op, ops.CastOp | ops.ReshapeOp)):
            return None
        if source.shape[-1:] != tensor.shape[-1:] or source.size != tensor.size:
            return None
        layer, tensor = [op, *layer], source
    return None


def _hoist(op: ops.TransposeOp) -> Tensor | None:
    """transpose(matmul(x, w) + b) -> matmul(transpose(x), w) + b, where the columns stay last"""
    layer = _layer_behind(op.source) if op.permutation[-1] == op.source.rank - 1 else None
    if layer is None:
        return None
    product, *epilogue = layer
    rank, matrix = op.source.rank, product.right.shape[-2:]
    rows = ops.transpose(reshaped(product.left, (*op.source.shape[:-1], matrix[0])), op.permutation)
    right = reshaped(product.right, (1,) * (rank - 2) + matrix)
    result = product.rebuild(left=rows, right=right, shape=op.tensor.shape)
    for step in epilogue:
        if isinstance(step, ops.BinaryOp):
            result = ops.elementwise(step.kind, result, reshaped(step.right, step.right.shape[-1:]))
        elif isinstance(step, ops.CastOp):
            result = ops.cast(result, step.dtype)
    return result


@module_pass
def hoist_transposes(module: ir.Module) -> None:
    """Reorder the rows of a linear layer's input in place of its result's, which costs nothing.

    `nn.MultiheadAttention` has such a transpose between its last layer and a residual sum.
    """
    rewrite(module, {ops.TransposeOp: _hoist})
