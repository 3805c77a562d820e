from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def reshaped(source: Tensor, shape: Shape) -> Tensor:
    if isinstance(source.producer, ops.ReshapeOp):
        source = source.producer.source
    return source if source.shape == shape else ops.ReshapeOp.build(source=source, shape=shape)


def _merge(op: ops.ReshapeOp) -> Tensor | None:
    """reshape(reshape(x)) -> reshape(x), or x when the shape is its own"""
    source = op.source
    if not isinstance(source.producer, ops.ReshapeOp) and source.shape != op.shape:
        return None
    return reshaped(source, op.shape)


def _transpose_of_unit_axes(op: ops.TransposeOp) -> Tensor | None:
    """transpose(x) -> reshape(x), when only axes of size 1 move"""
    shape = op.source.shape
    order = [axis for axis in op.permutation if shape[axis] != 1]
    return reshaped(op.source, op.tensor.shape) if order == sorted(order) else None


@module_pass
def merge_reshapes(module: ir.Module) -> None:
    """Turn chains of reshapes, and transposes that move no data, into at most one reshape."""
    rewrite(module, {ops.ReshapeOp: _merge, ops.TransposeOp: _transpose_of_unit_axes})
