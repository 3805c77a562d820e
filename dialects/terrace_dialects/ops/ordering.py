"""Ops in which each step along a row depends on the steps before it."""

import numpy as np

from terrace_dialects import dtypes
from terrace_dialects.definition import PURE, expect
from terrace_dialects.kinds import KINDS
from terrace_dialects.ops.base import TensorOp
from terrace_dialects.ops.movement import broadcast, move_axis, reshape
from terrace_dialects.ops.pointwise import cast, widen
from terrace_dialects.ops.reduction import check_reduction
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim, Shape
from terrace_dialects.tensor import Tensor, TensorType


def _as_rows(source: Tensor, axis: int) -> Tensor:
    moved = move_axis(source, axis, -1)
    return reshape(moved, (dims.product(moved.shape[:-1]), moved.shape[-1]))


def _from_rows(rows: Tensor, like: Tensor, axis: int) -> Tensor:
    axis = like.axis(axis)
    others = like.shape[:axis] + like.shape[axis + 1 :]
    return move_axis(reshape(rows, (*others, rows.shape[1])), -1, axis)


class ScanOp(TensorOp, name="scan", traits=PURE):
    """Each element of a matrix combined, by add, mul, min or max, with all before it in its row.

    `"terrace.scan"(%x) {kind = "add"} : (tensor<2x9xf32>) -> tensor<2x9xf32>`
    """

    source: Tensor
    kind: str

    def infer(self) -> TensorType:
        source = self.source
        check_reduction(self.kind, source)
        expect(source.rank == 2, f"needs a matrix, not {source.type}")
        return source.type

    def evaluate(self, *operands: np.ndarray) -> np.ndarray | None:
        if operands[0].dtype.kind not in "biu":
            return None
        return KINDS[self.kind].on_arrays.accumulate(operands[0], 1)  # type: ignore[attr-defined]


def scan(kind: str, source: Tensor, axis: int) -> Tensor:
    rows = ScanOp.build(source=_as_rows(widen(source), axis), kind=kind)
    return cast(_from_rows(rows, source, axis), source.dtype)


class ArgSortOp(TensorOp, name="argsort", traits=PURE):
    """The positions that sort each row of a matrix. Ties keep their order, and NaN is largest.

    A result with fewer columns has only the first of them.

    `"terrace.argsort"(%x) {descending = false} : (tensor<2x9xf32>) -> tensor<2x9xi64>`
    """

    source: Tensor
    descending: bool
    shape: Shape

    def infer(self) -> TensorType:
        expect(self.source.rank == 2, f"needs a matrix, not {self.source.type}")
        (rows, length), count = self.source.shape, self.shape[-1] if self.shape else 0
        expect(dims.less_equal(count, length) != 0, f"cannot give {count} of {length} positions")
        return TensorType((rows, count), dtypes.I64)


def argsort(
    source: Tensor, axis: int, descending: bool = False, count: Dim | None = None
) -> Tensor:
    """The caller has made sure that `count` elements exist."""
    rows = _as_rows(source, axis)
    shape = (rows.shape[0], rows.shape[1] if count is None else count)
    return _from_rows(
        ArgSortOp.build(source=rows, descending=descending, shape=shape), source, axis
    )


class NmsOp(TensorOp, name="nms", traits=PURE):
    """Greedy non-maximum suppression: which boxes of each row to keep.

    `boxes` is `[rows, n, 4]`, best first, with the two low corners' coordinates before the two
    high ones. A candidate is kept unless `limit` boxes already are, or its intersection over union
    with one of them is above `threshold`. At each of the `restarts`, those are forgotten.

    `"terrace.nms"(%boxes, %candidates, %restarts, %threshold, %limit)
    : (tensor<1x9x4xf32>, tensor<1x9xi1>, tensor<1x9xi1>, tensor<f32>, tensor<i64>)
    -> tensor<1x9xi1>`
    """

    boxes: Tensor
    candidates: Tensor
    restarts: Tensor
    threshold: Tensor
    limit: Tensor

    def infer(self) -> TensorType:
        boxes, candidates = self.boxes, self.candidates
        are_boxes = boxes.rank == 3 and boxes.shape[2] == 4 and dtypes.is_float(boxes.dtype)
        expect(are_boxes, f"needs rows of float boxes, not {boxes.type}")
        flags = TensorType(boxes.shape[:2], dtypes.BOOL)
        expect(candidates.type == flags, f"needs {flags} candidates, not {candidates.type}")
        expect(self.restarts.type == flags, f"needs {flags} restarts, not {self.restarts.type}")
        expect(
            self.threshold.type == boxes.type.with_shape(()), "needs a threshold like a coordinate"
        )
        expect(self.limit.type == TensorType((), dtypes.I64), "needs an int64 scalar limit")
        return flags


def nms(
    boxes: Tensor, candidates: Tensor, restarts: Tensor, threshold: Tensor, limit: Tensor
) -> Tensor:
    return NmsOp.build(
        boxes=boxes,
        candidates=broadcast(candidates, boxes.shape[:2]),
        restarts=broadcast(restarts, boxes.shape[:2]),
        threshold=reshape(cast(threshold, boxes.dtype), ()),
        limit=reshape(cast(limit, dtypes.I64), ()),
    )
