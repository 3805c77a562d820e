from functools import partial

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_known
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.gpu.steps.block_schedule import LEAST_GROUP
from terrace_passes.gpu.target import TF32, can_multiply

_TF32_DROPS = 13


def is_tf32(array: np.ndarray) -> bool:
    return array.dtype == dtypes.F32 and not (array.view(np.uint32) % 2**_TF32_DROPS).any()


def _to_tf32(array: np.ndarray) -> np.ndarray:
    """To nearest, with ties away from zero, as a kernel would."""
    bits = (array.view(np.uint32) + np.uint32(2 ** (_TF32_DROPS - 1))) >> _TF32_DROPS << _TF32_DROPS
    return np.where(np.isnan(array), np.float32("nan"), bits.view(dtypes.F32))


def _pack(op: ops.ConvOp | ops.MatmulOp, may_round: bool) -> Tensor | None:
    """conv(x, w) -> conv(x, pack(w)), and likewise for a matmul's constant right operand"""
    is_conv, (left, weights) = isinstance(op, ops.ConvOp), map(Tensor, op.operands)
    can_tile = can_multiply(left.dtype, weights.dtype, op.dtype)
    if op.packed or not can_tile or not (is_conv or is_known(weights)):
        return None
    if is_conv and op.groups > 1 and dims.bounds(op.shape[-1] // op.groups)[0] < LEAST_GROUP:
        return None  # A thread's lanes run along its filters.
    if may_round and weights.dtype == dtypes.F32 and ops.is_constant(weights):
        rounded = _to_tf32(np.asarray(ops.known_value(weights)))
        weights = ops.constant(rounded, name=ops.weight_name(weights))
    field, axis = ("weights", 0) if is_conv else ("right", weights.rank - 2)
    return op.rebuild(packed=True, **{field: ops.PackOp.build(source=weights, width=1, axis=axis)})


@module_pass
def pack_weights(module: ir.Module) -> None:
    """Lay out weights so that each column's terms are in order, as every instruction takes them.

    Those are panels that are one column wide. Weights for tf32 are rounded here, once.
    """
    pattern = partial(_pack, may_round=bool(TF32.get(module)))
    rewrite(module, {ops.ConvOp: pattern, ops.MatmulOp: pattern})
