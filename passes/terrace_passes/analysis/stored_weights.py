"""Weights that stay in the narrow type in which they came, and are decoded where they are used."""

import numpy as np

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.tensor import Tensor

_MOST_CONVERSIONS = 3


def _is_a_matrix(tensor: Tensor) -> bool:
    return sum(size != 1 for size in tensor.shape) > 1


def _is_only_a_parameter(tensor: Tensor) -> bool:
    users = bindings.users(tensor.value)
    return all(isinstance(op, ops.DequantizeOp) and op.source != tensor for op in users)


def is_spread(tensor: Tensor) -> bool:
    """Whether it repeats the scales or zero points of blocks, once for each of their elements."""
    op = tensor.producer
    if not isinstance(op, ops.GatherOp) or not (op.indices.rank == 1 and _is_a_matrix(tensor)):
        return False
    return all(map(ops.is_constant, (op.source, op.indices))) and _is_only_a_parameter(tensor)


def _scales_blocks(tensor: Tensor) -> bool:
    gathers = [op for op in bindings.users(tensor.value) if isinstance(op, ops.GatherOp)]
    return any(op.source == tensor and _is_only_a_parameter(op.tensor) for op in gathers)


def stored_form(tensor: Tensor) -> Tensor | None:
    """The weight, if `tensor` is only a wider form of one. A vector is not worth keeping so."""
    stored, is_quantized = tensor, False
    for _ in range(_MOST_CONVERSIONS):
        op = stored.producer
        if not isinstance(op, ops.CastOp | ops.DequantizeOp):
            break
        if not all(ops.is_constant(x) or is_spread(x) for x in map(Tensor, op.operands[1:])):
            return None
        stored, is_quantized = op.source, is_quantized or isinstance(op, ops.DequantizeOp)
    is_narrower = stored.dtype.itemsize < tensor.dtype.itemsize
    is_large = isinstance(stored.producer, ops.AnyWeight) and (is_quantized or _is_a_matrix(stored))
    return stored if is_narrower and is_large and not _scales_blocks(tensor) else None


def is_known(tensor: Tensor) -> bool:
    return ops.is_constant(tensor) or stored_form(tensor) is not None


def decoded(tensor: Tensor) -> list[np.ndarray] | None:
    """The elements of a tensor that `is_known`, by layer, or None if converting has to wait."""
    if ops.is_constant(tensor):
        return ops.layer_values(tensor)
    op = tensor.producer
    assert isinstance(op, ops.TensorOp)
    return ops.fold_layers(op, [decoded(Tensor(operand)) for operand in op.operands])


def is_finite(tensor: Tensor) -> bool:
    """Whether it is known, and has no infinity or NaN in any layer."""
    arrays = decoded(tensor) if is_known(tensor) else None
    return arrays is not None and all(np.isfinite(array).all() for array in arrays)


def bound_of(weights: Tensor) -> int:
    """64 for a constant of signed bytes that is no larger, as seven bits give, and otherwise 0."""
    array = ops.known_value(weights) if weights.dtype == dtypes.I8 else None
    return (
        64 if array is not None and -64 <= array.min(initial=0) <= array.max(initial=0) <= 64 else 0
    )
