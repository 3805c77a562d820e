"""Attention, as a contraction, a map of its scores, and a sum that ends in `terrace.attend`."""

import math
from collections.abc import Callable

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import TensorType
from terrace_passes.builders import index
from terrace_passes.builders.index import Point
from terrace_passes.builders.scalar import Scalar
from terrace_passes.legalize.arithmetic import SCALAR_RULES
from terrace_passes.legalize.contractions import adding_product
from terrace_passes.legalize.lowering import Lowering, lowers, repeated

Update = Callable[[ir.Value], ir.Value]


def _shared_head(to: Lowering, op: ops.AttentionOp, head: Point) -> Point:
    """The position among keys and values of a position among the queries' heads."""
    heads, shared = op.query.shape[-3], op.key.shape[-3]
    group = 1 if shared in (1, heads) else to.size(heads // shared)
    return [*head[:-1], head[-1] // group]


def _products(to: Lowering, op: ops.AttentionOp, scores: TensorType) -> ir.Value:
    def body(point: Point, inner: Point) -> Update:
        *head, row, key = point
        left = to.stored(op.query, [*head, row, *inner])
        right = to.stored(op.key, repeated(op.key, [*_shared_head(to, op, head), key, *inner]))
        return adding_product(
            left, right, [op.query.dtype] * 2, (*["batch"] * len(head), "m", "n", "k")
        )

    return to.accumulate(scores, op.key.shape[-1:], 0, scores.dtype, body)


def _scores(to: Lowering, op: ops.AttentionOp, scores: TensorType) -> tuple[ir.Value, float]:
    """With the scale that is left for the softmax, which can multiply by it for nothing."""
    products, scale = _products(to, op, scores), ops.known_number(op.scale)
    is_selected, is_biased = not ops.known_number(op.visible), ops.known_number(op.bias) != 0
    if not (is_selected or is_biased or op.cap) and scale is not None and 0 < scale < math.inf:
        return products, scale

    def score(point: Point) -> Scalar:
        """The product is read last, so that it is the reduction whose epilogue this is."""
        visible, bias = (to.read_repeated(x, point) for x in (op.visible, op.bias))
        factor, hidden = (to.read(x, []) for x in (op.scale, op.hidden))
        result = to.load(products, scores.dtype, point) * factor
        if op.cap:
            result = SCALAR_RULES["tanh"](result * (1 / op.cap)) * op.cap
        if is_selected:
            result = visible.select(result, hidden)
        if is_biased:
            result = Scalar.load((result + bias).store(op.bias.dtype), op.bias.dtype)
        return result

    return to.map(scores, score), 1.0


@lowers(ops.AttentionOp)
def _attention(to: Lowering, op: ops.AttentionOp) -> ir.Value:
    wide = dtypes.arithmetic_type(op.dtype)
    scores, scale = _scores(to, op, TensorType(op.scores_shape, wide))
    places, past = [op.order.index(axis) for axis in range(op.query.rank)], to.size(op.past)

    def body(point: Point, inner: Point) -> Update:
        *head, row, column = (point[place] for place in places)
        position = repeated(op.value, [*_shared_head(to, op, head), *inner, column])
        score, value = to.load(scores, wide, [*head, row, *inner]), to.stored(op.value, position)
        limit = [index.value(row + past + 1)] if op.causal else []
        return lambda total: (
            ops.AttendOp.create(
                [total.type],
                score=score.value,
                value=value,
                total=total,
                limit=limit,
                value_type=op.value.dtype,
                scale=scale,
                rows=places[-2],
                zeros=op.zeros,
                parts=False,
            ).result
        )

    return to.accumulate(op.tensor.type, op.key.shape[-2:-1], 0, wide, body)
