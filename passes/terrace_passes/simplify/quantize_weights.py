from typing import Any, Literal

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import F16, F32, DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import decoded, is_known, stored_form
from terrace_passes.builders import layers
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import target_pass
from terrace_passes.simplify.sink_conversions import sink_conversions
from terrace_passes.target import Target

_NAMES: Any = Literal["int8", "int4"]
WEIGHTS: Attribute[str] = Attribute("weights", _NAMES, MODULE)
_LAST_WEIGHTS = Attribute("last_weights", str, MODULE)
"""The key of the last layer's, since `skip-unread-rows` may move another product behind it."""
BLOCK = 32
_LEAST_ELEMENTS = 4096
_BLOCKS_AT_ONCE = 2048
"""So that the search for scales stays in cache."""
_REACHES = {8: (-128, -127, -126, -125), 4: (-9, -8.5, -8, -7.5, -7, 7, 7.5)}
"""The levels at which a block's largest weight is tried. A scale may be negative."""


def _best_scales(blocks: np.ndarray, bits: int) -> np.ndarray:
    """For each column, the scale with the least squared error that the search finds."""
    high, low = blocks.max(0), blocks.min(0)
    largest = np.where(high > -low, high, low)
    unit = blocks / np.where(largest == 0, 1, largest)
    best, most = np.zeros_like(largest), np.zeros_like(largest)
    for reach in _REACHES[bits]:
        levels = np.clip(np.rint(unit * np.float32(reach)), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        size = np.maximum(np.einsum("kb,kb->b", levels, levels), 1)
        scale = np.einsum("kb,kb->b", levels, unit) / size
        gain = -np.square(unit - levels * scale).sum(0) + BLOCK
        best, most = np.where(gain > most, scale, best), np.maximum(gain, most)
    return best * largest


def quantized_rows(rows: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Signed levels, and a scale for each block of a row, which f16 holds if its range allows."""
    count, length = rows.shape
    blocks = np.pad(rows.astype(F32), [(0, 0), (0, -length % BLOCK)]).reshape(-1, BLOCK)
    parts = np.split(blocks, range(_BLOCKS_AT_ONCE, len(blocks), _BLOCKS_AT_ONCE))
    scales = np.concatenate([_best_scales(part.T.copy(), bits) for part in parts])
    if 2**-14 < np.median(np.abs(scales)) <= np.abs(scales).max() < np.finfo(F16).max:
        scales = scales.astype(F16).astype(F32)
    blocks /= np.where(scales == 0, 1, scales)[:, None]
    levels = np.clip(
        np.rint(blocks, out=blocks), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, out=blocks
    )
    return levels.astype(np.int8).reshape(count, -1)[:, :length], scales.reshape(count, -1)


def _matrix_of(weights: Tensor) -> np.ndarray | None:
    """If it is one large, finite matrix of floats that has not been quantized already."""
    stored = stored_form(weights) if is_known(weights) and not ops.is_constant(weights) else weights
    if stored is None or not ops.is_constant(stored) or stored.dtype not in (F32, F16, dtypes.BF16):
        return None
    (array,) = decoded(weights) or []
    if array.size < _LEAST_ELEMENTS or array.size != np.prod(array.shape[-2:]) or array.ndim < 2:
        return None
    return array.reshape(array.shape[-2:]) if np.isfinite(array).all() else None


def _in_blocks(weights: Tensor, matrix: np.ndarray, axis: int, dtype: DType) -> Tensor:
    """`axis`, which is -1 or -2, is the one that is cut into blocks."""
    bits, name = dtypes.bits(dtype), _name_of(weights)
    levels, scales = quantized_rows(matrix if axis == -1 else matrix.T, bits)
    zero = 2 ** (bits - 1) + dtypes.lowest(dtype)
    levels = (levels.view(np.uint8) + np.uint8(zero)).view(dtype)
    source, scale = (
        ops.constant((x if axis == -1 else x.T)[(None,) * (weights.rank - 2)], name=name)
        for x in (levels, scales)
    )
    places = ops.constant(np.arange(matrix.shape[axis]) // BLOCK)
    spread = ops.gather(scale, places, axis, wrap=False)
    return ops.dequantize(source, spread, ops.constant(zero, dtype))


def _is_an_embedding(table: Tensor) -> bool:
    """Tables of sines and of masks are looked up too, but their rows are few or short."""
    rows, length = table.shape
    return isinstance(rows, int) and isinstance(length, int) and 256 <= length <= rows / 8


def _name_of(weights: Tensor) -> str:
    return ops.weight_name(weights if (stored := stored_form(weights)) is None else stored)


def _key_of(weights: Tensor) -> str:
    stored = stored_form(weights)
    return "" if stored is None else stored.value.owner.key


def last_layer(module: ir.Module) -> list[ir.Value]:
    """The result of the last matmul with weights, if there is one."""
    products = (op for op in bindings.walk(module.operation) if isinstance(op, ops.MatmulOp))
    key, known = _LAST_WEIGHTS.get(module), [op for op in products if is_known(op.right)]
    return [op.result for op in known if key in (None, _key_of(op.right))][-1:]


@target_pass
def quantize_weights(module: ir.Module, target: Target) -> None:
    """Store the weights of matmuls and embeddings in blocks with scales, if the module asks for it.

    `Options(weights=...)` asks for it. Embeddings and the last layer keep 8 bits, since their
    errors reach the result undiluted.
    """
    if not (wanted := WEIGHTS.get(module)):
        return
    layers.unroll(module)
    byte = target.weight_levels
    usual = byte if wanted == "int8" else dtypes.U4
    last = last_layer(module)

    def in_a_product(op: ops.MatmulOp) -> Tensor | None:
        """matmul(x, w) -> matmul(x, dequantize(levels of w))"""
        if op.packed or (matrix := _matrix_of(op.right)) is None:
            return None
        right = _in_blocks(op.right, matrix, -2, byte if op.result in last else usual)
        return ops.cast(op.rebuild(left=ops.widen(op.left), right=right, dtype=F32), op.dtype)

    def in_an_embedding(op: ops.GatherOp) -> Tensor | None:
        """gather(w, i) -> gather(dequantize(levels of w), i)"""
        table = op.source
        is_a_lookup = (op.axis, table.rank) == (0, 2) and not ops.is_constant(op.indices)
        if not is_a_lookup or not _is_an_embedding(table):
            return None
        if (matrix := _matrix_of(table)) is None:
            return None
        return ops.cast(op.rebuild(source=_in_blocks(table, matrix, -1, byte)), table.dtype)

    rewrite(module, {ops.MatmulOp: in_a_product, ops.GatherOp: in_an_embedding})
    sink_conversions.apply(module)
    for result in last_layer(module):
        _LAST_WEIGHTS.set(module, _key_of(result.owner.right))
