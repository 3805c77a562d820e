"""Attention as two products around a softmax."""

import math
from typing import NamedTuple

from terrace_dialects import ops
from terrace_dialects.composites.formulas import is_nan, softmax
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor


class Stages(NamedTuple):
    products: Tensor
    capped: Tensor
    scores: Tensor
    weights: Tensor
    result: Tensor


def bias_of(visible: Tensor, dtype: DType) -> Tensor:
    return ops.select(visible, ops.constant(0, dtype), -math.inf)


def spell_out(
    op: ops.AttentionOp, softmax_type: DType | None = None, rounds_weights: bool = False
) -> Stages:
    """Heads that share a key get an axis of their own, so that nothing is repeated."""
    heads, shared = op.query.shape[-3], op.key.shape[-3]
    is_grouped = shared not in (1, heads)

    def grouped(x: Tensor) -> Tensor:
        if not is_grouped:
            return x
        own = (shared, heads // shared) if x.shape[-3] == heads else (x.shape[-3], 1)
        return ops.reshape(x, (*x.shape[:-3], *own, *x.shape[-2:]))

    query, key, value = (ops.widen(grouped(x)) for x in (op.query, op.key, op.value))
    products = ops.matmul(query, ops.move_axis(key, -1, -2)) * op.scale
    scores = capped = ops.elementwise("tanh", products / op.cap) * op.cap if op.cap else products
    if not ops.known_number(op.visible):
        scores = ops.select(grouped(op.visible), scores, op.hidden)
    if op.causal:
        rows, columns = map(ops.iota, scores.shape[-2:])
        last = rows if op.past == 0 else rows + op.past
        scores = ops.select(columns <= ops.unsqueeze(last, [1]), scores, -math.inf)
    if ops.known_number(op.bias) != 0:
        scores = ops.widen(ops.cast(scores + ops.widen(grouped(op.bias)), op.bias.dtype))
    weights = ops.cast(softmax(ops.cast(scores, softmax_type or scores.dtype), [-1]), scores.dtype)
    if op.zeros == "nan":
        weights = ops.select(is_nan(weights), 0, weights)
    elif op.zeros == "empty":
        weights = ops.select(ops.equal(ops.reduce("max", scores, [-1]), -math.inf), 0, weights)
    if rounds_weights:
        weights = ops.widen(ops.cast(weights, op.value.dtype))
    *stages, result = (
        ops.reshape(x, (*op.query.shape[:-1], x.shape[-1]))
        for x in (products, capped, scores, weights, ops.matmul(weights, value))
    )
    return Stages._make([*stages, ops.transpose(ops.cast(result, op.dtype), op.order)])
