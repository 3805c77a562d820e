"""Lowerings of Winograd's transforms, as sums that end in a `terrace.transform`."""

from collections.abc import Callable

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.ops.winograd import WinogradInputOp, WinogradOutputOp, matrices
from terrace_passes.builders.index import Point
from terrace_passes.legalize.lowering import Lowering, lowers


def _transform(
    to: Lowering,
    op: WinogradInputOp | WinogradOutputOp,
    matrix: np.ndarray,
    loops: tuple[int, int],
    position: Callable[[Point, Point], Point],
) -> ir.Value:
    dtype = op.source.dtype
    matrix = matrix.astype(dtype)
    dense = dtypes.dense_attribute(matrix)
    table = bindings.create("arith.constant", [], [dense.type], value=dense).result
    rows, columns = matrix.shape

    def body(point: Point, inner: Point) -> Callable[[ir.Value], ir.Value]:
        first, second = (
            to.load(table, dtype, [point[loop] % rows, i])
            for loop, i in zip(loops, inner, strict=True)
        )
        term, weight = to.stored(op.source, position(point, inner)), (first * second).value
        return lambda total: (
            ops.TransformOp.create(
                [total.type], term=term, weight=weight, total=total, matrix=matrix, loops=loops
            ).result
        )

    return to.accumulate(op.tensor.type, (columns, columns), 0, dtype, body)


@lowers(WinogradInputOp)
def _input(to: Lowering, op: WinogradInputOp) -> ir.Value:
    def position(point: Point, inner: Point) -> Point:
        _, _, image, row, column, channel = point
        return [image, row * op.tile + inner[0], column * op.tile + inner[1], channel]

    return _transform(to, op, matrices(op.tile).source, (0, 1), position)


@lowers(WinogradOutputOp)
def _output(to: Lowering, op: WinogradOutputOp) -> ir.Value:
    def position(point: Point, inner: Point) -> Point:
        image, y, x, channel = point
        return [*inner, image, y // op.tile, x // op.tile, channel]

    return _transform(to, op, matrices(op.tile).result, (1, 2), position)
