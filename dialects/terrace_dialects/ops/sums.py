"""The last op in the body of a `linalg.generic` that is a special kind of sum.

It does the sum's arithmetic and describes its loops, so that what `legalize` knew reaches the
emitters, whatever is fused into the body on the way.
"""

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.definition import PURE, Ints, Names, Op, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.ops.attention import check_zeros


def _reduced_loops(op: Op) -> list[bool]:
    """For each loop of the enclosing nest, whose total `op` must be the one to update."""
    nest = op.operation.parent
    expect(nest.name == "linalg.generic", "must stand in the body of a linalg.generic")
    body = bindings.body_of(nest)
    is_last = list(bindings.terminator(body).operands) == [op.result]
    expect(is_last and op.total == list(body.arguments)[-1], "must take and yield the total")
    expect(op.total.type == op.result.type, "must keep the type of the total")
    return ["reduction" in str(kind) for kind in nest.attributes["iterator_types"]]


def _loops_in(expression: ir.AffineExpr) -> set[int]:
    expression = expression.maybe_downcast()
    if isinstance(expression, ir.AffineDimExpr):
        return {expression.position}
    is_leaf = not hasattr(expression, "lhs")
    return set() if is_leaf else _loops_in(expression.lhs) | _loops_in(expression.rhs)


class ContractOp(Op, name="contract", traits=PURE):
    """`total + left * right`, as in `result[batch, m, n] = sum over k of left * right`.

    The factors come as they are stored, and are multiplied in the total's type. `loops` gives the
    role of each of the nest's: `right` is the same along an `m`, and `left` along the one `n`.
    With a `group`, only that many neighbouring columns share `left`. With a `panel`, `right` is
    laid out as `terrace.pack` leaves it, at that width. With several `terms`, the last loop runs
    over as many, which lie side by side in each column of the panel. A `bound` other than 0 is at
    least the magnitude of every element of `right`.

    `"terrace.contract"(%a, %b, %sum) {left_type = f16, right_type = f16, loops = ["m", "n", "k"],
    group = 0, panel = 0, terms = 1, bound = 0} : (f16, f16, f32) -> f32`
    """

    left: ir.Value
    right: ir.Value
    total: ir.Value
    left_type: DType
    right_type: DType
    loops: Names
    group: int
    panel: int
    terms: int
    bound: int

    def check(self) -> None:
        reduced, loops = _reduced_loops(self), self.loops
        rank = reduced.count(False)
        is_sound = set(loops[: rank - 1]) <= {"batch", "m"}
        is_sound &= rank > 0 and loops[rank - 1 :] == ("n", *["k"] * reduced.count(True))
        expect(is_sound, "needs batch and m loops, then one n, then a k for each reduced loop")
        expect(self.group >= 0 and self.panel >= 0, "needs a group and a panel of 0 or more")
        has_terms = self.terms == 1 or (self.terms > 1 and self.panel > 1 and any(reduced))
        expect(has_terms and self.bound >= 0, "needs panels for its terms, and no negative bound")
        self._check_factor(self.left, self.left_type, "left", None if self.group else "n")
        self._check_factor(self.right, self.right_type, "right", "m")

    def _check_factor(self, factor: ir.Value, dtype: DType, side: str, shared: str | None) -> None:
        stored = dtypes.to_storage(dtype)
        expect(factor.type == stored, f"needs a {side} factor of {stored}, not {factor.type}")
        total = dtypes.from_mlir(self.total.type)
        fits = dtypes.is_float(dtype) == dtypes.is_float(total) and dtype.itemsize <= total.itemsize
        expect(fits and dtype != dtypes.BOOL, f"cannot sum products of {dtype} in {total}")
        if factor.owner in {self.operation.block}:
            maps = self.operation.parent.attributes["indexing_maps"]
            used = set().union(*map(_loops_in, maps[factor.arg_number].value.results))
            roles = {self.loops[loop] for loop in used}
            expect(shared not in roles, f"has a {side} factor that changes along {shared}")


class ContractBlocksOp(Op, name="contract_blocks", traits=PURE):
    """`total + scale * (left * right + start / size)`, for blocks of `size` terms.

    The last two loops run over a block, along which `scale` and `start` stay the same, and its sum
    is taken in i32. The other fields are those of `terrace.contract`.

    `"terrace.contract_blocks"(%a, %b, %scale, %start, %sum) {left_type = i8, right_type = ui4,
    loops = ["m", "n", "k", "k", "k"], panel = 32, terms = 4} : (i8, i8, f32, i32, f32) -> f32`
    """

    left: ir.Value
    right: ir.Value
    scale: ir.Value
    start: ir.Value
    total: ir.Value
    left_type: DType
    right_type: DType
    loops: Names
    panel: int
    terms: int
    group = bound = 0

    def check(self) -> None:
        reduced = _reduced_loops(self)
        has_blocks = len(self.loops) == len(reduced) and reduced.count(True) >= 2
        expect(has_blocks and self.panel > 1 and self.terms > 1, "needs blocks, in panels")
        types = str(self.start.type), str(self.scale.type), str(self.total.type)
        expect(types == ("i32", "f32", "f32"), "needs an i32 start, and an f32 scale and total")


class TransformOp(Op, name="transform", traits=PURE):
    """`total + term * weight`, in a sum that a constant matrix can do in a pass for each axis.

    The weight is `matrix[a % rows, i] * matrix[b % rows, j]`, for the two `loops` a and b and the
    reduced loops i and j. The term follows only `a // rows` and `b // rows` of those two. A lone
    loop may have a `step`: then `a // step` stands for a, and the term also follows `a % step`.

    `"terrace.transform"(%x, %w, %sum) {matrix = dense<...>, loops = [0, 1], step = 1}
    : (f32, f32, f32) -> f32`
    """

    term: ir.Value
    weight: ir.Value
    total: ir.Value
    matrix: np.ndarray
    loops: Ints
    step: int

    def check(self) -> None:
        reduced, loops = _reduced_loops(self), self.loops
        are_results = list(loops) == [i for i in range(reduced.count(False)) if i in loops]
        are_paired = reduced.count(True) == len(loops) in (1, 2)
        expect(are_results and are_paired, "needs one or two loops of each kind")
        expect(self.step == 1 or (self.step > 1 and len(loops) == 1), "cannot have that step")
        expect(self.matrix.ndim == 2, "needs a matrix")


class AttendOp(Op, name="attend", traits=PURE):
    """`total + value * weight`, whose weights are the softmax of `scale * score` along the sum.

    The loop `rows` runs over the queries. With a `limit`, only the terms below it count. `zeros`
    is as for `terrace.attention`.

    With `parts`, the nest's first loop shares out the terms, and its second gives three things for
    each share: the sum with weights of `exp(scale * (score - largest))`, `scale * largest`, and the
    sum of those weights.

    `"terrace.attend"(%score, %v, %sum, %limit) {value_type = f16, scale = 0.125, rows = 1,
    zeros = "never", parts = false} : (f32, f16, f32, index) -> f32`
    """

    score: ir.Value
    value: ir.Value
    total: ir.Value
    limit: list[ir.Value]
    value_type: DType
    scale: float
    rows: int
    zeros: str
    parts: bool

    def check(self) -> None:
        reduced, dtype = _reduced_loops(self), self.value_type
        has_rows = 2 * self.parts <= self.rows < reduced.count(False) - 1
        expect(has_rows and reduced.count(True) == 1, "needs rows, columns and one reduced loop")
        wide = dtypes.to_storage(dtypes.arithmetic_type(dtype))
        fits = self.value.type == dtypes.to_storage(dtype) and dtypes.is_float(dtype)
        expect(fits and self.score.type == self.total.type == wide, f"cannot weigh {dtype} so")
        is_index = [isinstance(x.type, ir.IndexType) for x in self.limit] in ([], [True])
        expect(is_index and self.scale > 0, "needs a positive scale, and at most one limit")
        check_zeros(self.zeros)
