from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, locations, ops
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_finite
from terrace_passes.builders.rewriting import has_one_use, rewrite
from terrace_passes.framework import module_pass

_SWAMPING = 128
"""Adding a number that is so many times as large costs a sum its last seven bits."""


@dataclass(frozen=True)
class _Layer:
    """A contraction with constant weights, and the bias that is added to it, if any."""

    op: ops.ConvOp | ops.MatmulOp
    weights_field: str
    bias: Tensor | None = None


def _split_per_channel(op: ops.ElementwiseOp) -> tuple[Tensor, Tensor] | None:
    """The other operand, and a finite constant that varies along the last axis only."""
    for other, factor in (op.inputs, reversed(op.inputs)):
        if ops.is_constant(factor) and all(size == 1 for size in factor.shape[:-1]):
            return (other, factor) if is_finite(factor) and other.shape == op.tensor.shape else None
    return None


def _match_layer(tensor: Tensor, with_bias: bool = True) -> _Layer | None:
    op = tensor.producer
    if not has_one_use(tensor) or tensor.dtype not in (dtypes.F32, dtypes.F64):
        return None
    if isinstance(op, ops.ConvOp | ops.MatmulOp) and not op.packed:
        field = "weights" if isinstance(op, ops.ConvOp) else "right"
        return _Layer(op, field) if ops.is_constant(getattr(op, field)) else None
    if not (with_bias and isinstance(op, ops.ElementwiseOp) and op.kind == "add"):
        return None
    split = _split_per_channel(op)
    layer = split and _match_layer(split[0], with_bias=False)
    return _Layer(layer.op, layer.weights_field, split[1]) if split and layer else None


def _fold_into_layer(op: ops.ElementwiseOp) -> Tensor | None:
    """(conv(x, w) + b) * s -> conv(x, w * s) + b * s, and (conv + b) + t -> conv + (b + t)"""
    split = _split_per_channel(op) if op.kind in ("mul", "add") else None
    layer = split and _match_layer(split[0])
    if not split or not layer:
        return None
    factor, given = split[1], getattr(layer.op, layer.weights_field)
    if layer.bias is not None and _in_any_layer(_swamps, layer.bias, given):
        return None
    if op.kind == "add":
        return None if layer.bias is None else layer.op.tensor + _folded("add", layer.bias, factor)
    if any(_in_any_layer(_leaves_range, x, factor) for x in (given, layer.bias) if x is not None):
        return None
    with locations.merge([layer.op.location, op.location]):
        product = layer.op.rebuild(**{layer.weights_field: _folded("mul", given, factor)})
    return product if layer.bias is None else product + _folded("mul", layer.bias, factor)


def _in_any_layer(holds: Callable[..., bool], *constants: Tensor) -> bool:
    return any(holds(*arrays) for arrays in ops.by_layer(*map(ops.layer_values, constants)))


def _sizes(array: np.ndarray) -> np.ndarray:
    """As a matrix with a column for each channel."""
    array = np.abs(np.atleast_1d(array))
    return array.reshape(-1, array.shape[-1]) if array.size else np.zeros((1, 1))


def _swamps(bias: np.ndarray, weights: np.ndarray) -> bool:
    """Then later steps must see how it rounds the sums, as in `(x + 2**23) - 2**23`."""
    largest = float(_sizes(bias).max()) / _SWAMPING
    if largest <= np.abs(weights.flat[:1024]).max(initial=0):
        return False  # A few weights settle it for most layers.
    return largest > _sizes(weights).sum(0, np.float64).max()


def _leaves_range(constant: np.ndarray, factor: np.ndarray) -> bool:
    """Whether the largest product is near an end of its type, as no trained layer's is."""
    limit = float(np.finfo(constant.dtype).max) ** 0.5
    with np.errstate(over="ignore"):
        largest = (_sizes(constant).max(0).astype(np.float64) * _sizes(factor)).max()
    return not (largest == 0 or 1 / limit < largest < limit)


def _folded(kind: str, left: Tensor, right: Tensor) -> Tensor:
    """Compute now, so that the next op of a chain sees a layer with constant operands again."""
    return ops.derived(ops.KINDS[kind].on_arrays, left, right)


@module_pass
def fold_batch_norm(module: ir.Module) -> None:
    """Fold a per-channel scale and shift into the convolution or matmul before it.

    Batch norm arrives as that product and sum. Constants so extreme that folding them would change
    the result, by overflowing or by undoing a rounding, are left alone. Expects folded constants
    and channels-last layouts.
    """
    rewrite(module, {ops.ElementwiseOp: _fold_into_layer})
