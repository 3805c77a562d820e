from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import F16, F32, I8, I16, I32, DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_spread, stored_form
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.framework import module_pass
from terrace_passes.simplify.quantize_weights import BLOCK, WEIGHTS, last_layer


@dataclass(frozen=True)
class _Weights:
    levels: np.ndarray
    scales: np.ndarray
    """For each `BLOCK` terms, even if the blocks that came were longer."""
    zero_point: int
    name: str

    @staticmethod
    def of(right: Tensor) -> "_Weights | None":
        op, (*batch, depth, columns) = right.producer, right.shape
        if not isinstance(op, ops.DequantizeOp) or stored_form(right) != op.source:
            return None
        levels, zero_point = np.asarray(ops.known_value(op.source)), ops.known_number(op.zero_point)
        if dtypes.is_float(levels.dtype) or dtypes.bits(levels.dtype) not in (4, 8):
            return None
        if zero_point is None or set(batch) - {1} or depth % BLOCK != 0 or columns == 1:
            return None
        if not is_spread(op.scale) or (spread := op.scale.producer).axis != right.rank - 2:  # type: ignore[union-attr]
            return None
        places = np.asarray(ops.known_value(spread.indices)).reshape(-1, BLOCK)  # type: ignore[union-attr]
        if (places != places[:, :1]).any():
            return None
        scales = np.asarray(ops.known_value(spread.source)).reshape(-1, levels.shape[-1])  # type: ignore[union-attr]
        matrix = levels.reshape(levels.shape[-2:])
        return _Weights(matrix, scales[places[:, 0]], int(zero_point), ops.weight_name(op.source))

    def as_type(self, dtype: DType) -> "_Weights":
        shift = int(dtypes.lowest(dtype) - dtypes.lowest(self.levels.dtype))
        levels = (self.levels.astype(I16) + shift).astype(dtype) if shift else self.levels
        return _Weights(levels, self.scales, self.zero_point + shift, self.name)

    def packed(self, width: int, terms: int) -> dict[str, Tensor]:
        def panels(matrix: np.ndarray) -> np.ndarray:
            padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % width)])
            return padded.reshape(len(matrix), -1, width).swapaxes(0, 1)

        with np.errstate(over="ignore"):
            halves = self.scales.astype(F16)
        levels = panels(self.levels)
        words = levels.reshape(len(levels), -1, terms, width).swapaxes(2, 3)
        scales = panels(halves if np.array_equal(halves, self.scales) else self.scales)
        return {
            "right": ops.constant(words, name=self.name),
            "right_scales": ops.constant(scales, name=self.name),
        }


def _in_blocks(left: Tensor) -> tuple[Tensor, Tensor]:
    """Levels and scales. Each block's largest magnitude becomes the level 127."""
    *outer, depth = left.shape
    blocks = ops.reshape(left, (*outer, depth // BLOCK, BLOCK))
    scales = ops.reduce("max", ops.elementwise("abs", blocks), [-1]) * (1 / 127)
    least = float(np.finfo(F32).tiny)
    return ops.quantize(blocks, ops.maximum(scales, least), ops.constant(0, I8)), scales


def _quantized(left: Tensor, dtype: DType, zero_point: int) -> dict[str, Tensor]:
    steps, scales = _in_blocks(left)
    levels, none = ops.cast(steps, dtype), ops.constant(0, I32)
    sums = ops.reduce("add", ops.cast(levels, I32), [-1]) * -zero_point if zero_point else none
    return {"left": levels, "left_scales": scales, "starts": sums}


def _with_remainder(left: Tensor) -> Tensor:
    """Stacked on what rounding will take from it, so that two rows carry 15 bits between them."""
    steps, scales = _in_blocks(left)
    rest = left - ops.reshape(ops.cast(steps, F32) * scales, left.shape)
    return ops.concat([ops.unsqueeze(x, [0]) for x in (left, rest)], 0)


@module_pass
def use_block_products(module: ir.Module) -> None:
    """Quantize the input of a matmul whose weights are in blocks, and sum each block in integers.

    That changes results, so it is only done where the module asks for quantized weights.
    """
    target, lefts = CpuTarget.of(module), dict[tuple[object, ...], dict[str, Tensor]]()
    last = last_layer(module)

    def convert(op: ops.MatmulOp) -> Tensor | None:
        """matmul(x, dequantize(w)) -> block_matmul(quantize(x), pack(w))"""
        weights = None if op.packed or op.dtype != F32 else _Weights.of(op.right)
        row = weights and target.block_product(dtypes.bits(weights.levels.dtype))
        if not weights or not row:
            return None
        is_small = dtypes.is_small(weights.levels.dtype)
        weights = weights.as_type(dtypes.U4 if is_small else target.weight_levels)
        packed = weights.packed(2 * target.integer_lanes, row.terms)
        form = I16 if row.factors == I16 else I8, weights.zero_point
        if op.result in last:
            left = _quantized(_with_remainder(op.left), *form)
            both = ops.BlockMatmulOp.build(**left, **packed, shape=(2, *op.shape))
            return ops.reshape(ops.narrow(both, 0, 0, 1) + ops.narrow(both, 0, 1, 1), op.shape)
        if (key := (op.left.value, op.operation.block, *form)) not in lefts:
            lefts[key] = _quantized(op.left, *form)
        return ops.BlockMatmulOp.build(**lefts[key], **packed, shape=op.shape)

    if WEIGHTS.get(module):
        rewrite(module, {ops.MatmulOp: convert})
