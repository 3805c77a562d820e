"""Lowerings of Winograd's transforms, as sums that end in a `terrace.transform`."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.ops.winograd import (
    WinogradInput1dOp,
    WinogradInputOp,
    WinogradOutput1dOp,
    WinogradOutputOp,
    line_matrices,
    matrices,
)
from terrace_passes.builders.index import Point
from terrace_passes.legalize.lowering import Lowering, lowers


def _transform(
    to: Lowering,
    op: WinogradInputOp | WinogradOutputOp | WinogradInput1dOp | WinogradOutput1dOp,
    matrix: np.ndarray,
    loops: tuple[int, ...],
    position: Callable[[Point, Point], Point],
    step: int = 1,
) -> ir.Value:
    dtype = op.source.dtype
    matrix = matrix.astype(dtype)
    dense = dtypes.dense_attribute(matrix.repeat(step, 0))
    table = bindings.create("arith.constant", [], [dense.type], value=dense).result
    rows, columns = matrix.shape

    def body(point: Point, inner: Point) -> Callable[[ir.Value], ir.Value]:
        factors = (
            to.load(table, dtype, [point[loop] % (rows * step), i])
            for loop, i in zip(loops, inner, strict=True)
        )
        weight = reduce(operator.mul, factors).value
        fields = {"term": to.stored(op.source, position(point, inner)), "weight": weight}
        fields |= {"matrix": matrix, "loops": loops, "step": step}
        return lambda total: ops.TransformOp.create([total.type], total=total, **fields).result

    return to.accumulate(op.tensor.type, [columns] * len(loops), 0, dtype, body)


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


@lowers(WinogradInput1dOp)
def _input_1d(to: Lowering, op: WinogradInput1dOp) -> ir.Value:
    own, channels, dilation = line_matrices(op.taps), *to.shape((op.source.shape[2], op.shape[3]))
    is_whole = op.shape[4] == op.source.shape[2]

    def position(point: Point, inner: Point) -> Point:
        _, signal, tile, phase, term = point
        piece, channel = (0, term) if is_whole else (term // channels, term % channels)
        first = tile * len(own.result) + piece * op.taps
        return [signal, (first + inner[0]) * dilation + phase, channel]

    return _transform(to, op, own.source, (0,), position)


@lowers(WinogradOutput1dOp)
def _output_1d(to: Lowering, op: WinogradOutput1dOp) -> ir.Value:
    matrix, dilation = line_matrices(op.taps).result, to.size(op.source.shape[3])
    assert isinstance(dilation, int)

    def position(point: Point, inner: Point) -> Point:
        signal, time, channel = point
        return [*inner, signal, time // (len(matrix) * dilation), time % dilation, channel]

    return _transform(to, op, matrix, (1,), position, dilation)
