"""Attention after `legalize`: a step that gives scores, and a sum that ends in `terrace.attend`."""

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.analysis.contraction import Factor
from terrace_passes.builders import index
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.nest import Nest, Read, Slice, is_nest


class Attending:
    """The sum of values, weighted by the softmax of scores."""

    def __init__(self, nest: Nest, op: ops.AttendOp) -> None:
        self.nest, self.op = nest, op
        self.value = Factor(nest, op.value, op.value_type)
        self.scores: Read = Slice(nest, op.score).reads[op.score]

    @staticmethod
    def of(nest: Nest) -> "Attending | None":
        op = nest.accumulator
        return Attending(nest, op) if isinstance(op, ops.AttendOp) else None

    @property
    def head_loops(self) -> list[int]:
        return [i for i in range(2 * self.op.parts, self.nest.rank - 1) if i != self.op.rows]

    def score_at(self, point: Point, key: Index) -> Point:
        return [index.at(i, [*point, key]) for i in self.scores.position]

    def limit_at(self, point: Point) -> Index | None:
        limits = [self.nest.position_of(x) for x in self.op.limit]
        return next((index.at(x, point) for x in limits if x is not None), None)


def _sole_nest(value: ir.Value) -> Nest | None:
    user, *others = bindings.users(value) or [None]
    return Nest(user) if not others and is_nest(user) else None


def are_scores(nest: Nest) -> bool:
    """Whether its result, on tensors, is what an attention takes the softmax of."""
    user = _sole_nest(nest.op.result)
    attending = Attending.of(user) if user else None
    return attending is not None and attending.scores.source == nest.op.result


def is_in_attention(nest: Nest) -> bool:
    """Whether it is one of the two sums."""
    if Attending.of(nest) or (nest.is_reduction and are_scores(nest)):
        return True
    user = _sole_nest(nest.op.result) if nest.is_reduction else None
    if user is None or user.is_reduction or not are_scores(user):
        return False
    return user.reads[-1].source == nest.op.result


def is_cheap_for_each_head(mask: Nest) -> bool | None:
    """True for a part of a mask that the scores may as well compute again, and otherwise None."""
    return not any(bindings.op_name(op).startswith("math.") for op in mask.body_ops) or None
