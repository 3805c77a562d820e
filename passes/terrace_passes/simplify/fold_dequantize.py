from dataclasses import dataclass
from functools import partial

import numpy as np
from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import I8, I32, U8, DType
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import folded, rewrite
from terrace_passes.framework import target_pass
from terrace_passes.simplify.choose_signs import sign_for, with_sign
from terrace_passes.target import Target

Product = ops.MatmulOp | ops.ConvOp


@dataclass(frozen=True)
class _Factor:
    levels: Tensor
    scale: Tensor
    zero_point: Tensor

    @staticmethod
    def of(tensor: Tensor, summed: list[int]) -> "_Factor | None":
        """If it is dequantized from 8 bits, in a way that is the same all along the sum."""
        op = tensor.producer
        if not isinstance(op, ops.DequantizeOp) or op.source.dtype not in (U8, I8):
            return None
        varies = any(x.shape[axis] != 1 for x in op.inputs[1:] if x.rank for axis in summed)
        return None if varies or op.source.shape != tensor.shape else _Factor(*op.inputs)

    def with_sign(self, dtype: DType) -> "_Factor":
        return _Factor(with_sign(self.levels, dtype), self.scale, with_sign(self.zero_point, dtype))

    @property
    def centred(self) -> np.ndarray | None:
        """The levels of a constant, less their zero point."""
        levels, zero_point = ops.known_value(self.levels), ops.known_value(self.zero_point)
        return (
            None if levels is None or zero_point is None else levels.astype(np.int16) - zero_point
        )


def _summed_axes(op: Product) -> tuple[list[int], list[int]]:
    rank = len(op.shape)
    if isinstance(op, ops.MatmulOp):
        return [rank - 1], [rank - 2]
    return list(range(1, rank)), list(range(rank - 1))


def _product(op: Product, left: Tensor, right: Tensor) -> Tensor:
    fields = dict(zip(op.FIELDS, (left, right), strict=False))
    return op.rebuild(**fields, dtype=I32)


def _sums_of_rows(op: Product, left: Tensor, right: Tensor) -> Tensor:
    """What the product would be if every weight were 1."""
    if isinstance(op, ops.MatmulOp):
        return ops.reduce("add", ops.cast(left, I32), [-1])
    columns = 1 if op.groups == 1 else right.shape[-1]
    return _product(
        op, left, folded(ops.broadcast(ops.constant(1, I8), (*right.shape[:-1], columns)))
    )


def _largest_total(weights: np.ndarray, summed: list[int]) -> int:
    return 255 * np.abs(weights).sum(tuple(summed)).max(initial=0)


def _fold(op: Product, signs: tuple[DType, ...]) -> Tensor | None:
    """matmul(dequantize(a), dequantize(b)) -> dequantize(matmul(a, b))

    The sum of `(a - za) * (b - zb)` is that of `a * b`, less `za * sum(b - zb) + zb * sum(a)`. That
    is the zero point of the totals. They may wrap on the way, since only the difference counts.
    """
    summed = _summed_axes(op)
    left, right = map(_Factor.of, map(Tensor, op.operands), summed)
    if op.packed or not left or not right:
        return None
    weights = right.centred
    # Between two activations, packing and summing them would cost what the integers save.
    is_safe = weights is not None and _largest_total(weights, summed[1]) < 2**31
    if dtypes.is_float(op.dtype) and not is_safe:
        return None
    left, name = left.with_sign(sign_for(left.zero_point, signs)), ops.weight_name(right.levels)
    if weights is not None and (weights == weights.astype(I8)).all():
        right = _Factor(ops.constant(weights, I8, name), right.scale, ops.constant(0, I8))
    right = right.with_sign(I8)

    zero_point = ops.constant(0, I32)
    if ops.known_number(left.zero_point) != 0:
        if weights is None:
            centred = ops.dequantize(right.levels, ops.constant(1, I32), right.zero_point)
            columns = ops.reduce("add", centred, summed[1])
        else:
            columns = ops.constant(weights.sum(tuple(summed[1]), I32, keepdims=True), name=name)
        zero_point = folded(ops.cast(left.zero_point, I32) * columns)
    if ops.known_number(right.zero_point) != 0:
        rows = _sums_of_rows(op, left.levels, right.levels)
        zero_point += folded(ops.cast(right.zero_point, I32)) * rows
    totals = _product(op, left.levels, right.levels)
    return ops.dequantize(totals, folded(left.scale * right.scale), zero_point)


@target_pass
def fold_dequantize(module: ir.Module, target: Target) -> None:
    """Multiply 8-bit factors as integers, and dequantize their exact totals."""
    if signs := target.activation_levels:
        rewrite(module, dict.fromkeys([ops.MatmulOp, ops.ConvOp], partial(_fold, signs=signs)))
