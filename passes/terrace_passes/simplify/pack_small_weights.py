import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def _pack(op: ops.WeightOp) -> Tensor | None:
    """w -> unpack(bytes of w), along an axis before the last, so that vectors stay whole"""
    weight = Tensor(op.result)
    users = bindings.users(op.result)
    has_terms = any(isinstance(x, ops.BlockMatmulOp | ops.GatherColumnsOp) for x in users)
    outer = weight.shape[:2] if has_terms else weight.shape[:-1]
    axes = [axis for axis, size in enumerate(outer) if size != 1]
    if dtypes.bits(weight.dtype) >= 8 or not axes:
        return None
    packed = ops.packed_bytes(np.asarray(ops.known_value(weight)), axes[-1])
    source = ops.constant(packed, name=ops.weight_name(weight))
    return ops.UnpackOp.build(source=source, axis=axes[-1], shape=weight.shape, dtype=weight.dtype)


@module_pass
def pack_small_weights(module: ir.Module) -> None:
    """Store weights of 4 or 2 bits several to a byte, for their readers to unpack in registers."""
    rewrite(module, {ops.WeightOp: _pack})
    program.drop_unused_weights(module)
