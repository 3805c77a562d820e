"""Lowerings of Winograd's transforms, as plain sums that are marked as separable."""

from collections.abc import Callable

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes
from terrace_dialects.ops.winograd import WinogradInputOp, WinogradOutputOp, matrices
from terrace_passes.builders.nest import SEPARABLE
from terrace_passes.builders.scalar import Scalar
from terrace_passes.legalize.lowering import Lowering, Point, lowers


def _transform(
    to: Lowering,
    op: WinogradInputOp | WinogradOutputOp,
    matrix: np.ndarray,
    loops: tuple[int, int],
    position: Callable[[Point, Point], Point],
) -> ir.Value:
    dense = dtypes.dense_attribute(matrix.astype(dtypes.F32))
    table = bindings.create("arith.constant", [], [dense.type], value=dense).result
    rows, columns = matrix.shape

    def factors(point: Point, inner: Point) -> list[Scalar]:
        first, second = (
            to.load(table, dtypes.F32, [point[loop] % rows, i])
            for loop, i in zip(loops, inner, strict=True)
        )
        return [to.read(op.source, position(point, inner)), first * second]

    result = to.reduce(op.tensor.type, (columns, columns), 0, factors, Scalar.multiply_add)
    bindings.set_attribute(result.owner, SEPARABLE, {"matrix": dense, "loops": loops})
    return result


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
