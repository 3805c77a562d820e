"""Scans, sorts, scatters, NMS and `nonzero`, as routines with nests around them."""

import math
from typing import Any

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import I64, DType
from terrace_dialects.ops import routines
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import TensorType
from terrace_passes.builders import control, index, shaped
from terrace_passes.builders.index import Point
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu.routines.scans import must_be_in_order
from terrace_passes.gpu.steps.vectors import power_above
from terrace_passes.legalize.arithmetic import SCALAR_RULES
from terrace_passes.legalize.lowering import Lowering, Rules
from terrace_passes.legalize.movement import checked_index, scattered_into

ROUTINES = Rules()

_PART = 8192
_LONG_ROW, _FEW_ROWS = 4 * _PART, 128
"""A few long rows are scanned in parts, at the cost of a kernel that sums those first."""
_RUN = 2048
"""The most keys that a block sorts."""
_MERGED_BITS = 4
"""A round merges up to two to this power of runs, at the typical length."""
_FEW_UPDATES = 16
"""They are not sorted: the thread of each column applies all of them in turn."""


def _run(to: Lowering, op: type[ops.RoutineOp], destination: ir.Value, **fields: Any) -> ir.Value:
    return to.kernel(op.create([destination.type], destination=destination, **fields).results)[0]


def _part_length(to: Lowering, rows: Dim, length: Dim) -> int:
    is_long = to.size.typical(length) > _LONG_ROW and to.size.typical(rows) < _FEW_ROWS
    return _PART if is_long else 0


def _part_totals(
    to: Lowering, matrix: ir.Value, like: TensorType, kind: str, length: int, total: DType
) -> ir.Value:
    (rows, columns), start = like.shape, ops.identity_of(kind, total)

    def term(point: Point, inner: Point) -> list[Scalar]:
        column = point[1] * length + inner[0]

        def load() -> list[ir.Value]:
            return [to.load(matrix, like.dtype, [point[0], column]).cast(total).value]

        if not length or columns % length == 0:
            return [Scalar(load()[0], total)]
        exists = index.compare("ult", column, to.size(columns))
        return [
            Scalar(
                control.if_else(exists, load, lambda: [Scalar.constant(start, total).value])[0],
                total,
            )
        ]

    parts = TensorType((rows, dims.ceildiv(columns, length) if length else 1), total)
    return to.reduce(parts, [length or columns], start, term, SCALAR_RULES[kind])


@ROUTINES.lowers(ops.ScanOp)
def _scan(to: Lowering, op: ops.ScanOp) -> ir.Value:
    like, source = op.source.type, to.value(op.source)
    is_whole = must_be_in_order(op.kind, like.dtype) or like.dtype.itemsize == 2
    length = 0 if is_whole else _part_length(to, *like.shape)
    totals = _part_totals(to, source, like, op.kind, length, like.dtype) if length else source
    fields = {"kind": op.kind, "element": like.dtype, "length": length}
    return _run(to, routines.ScanPartsOp, to.empty(like), source=source, totals=totals, **fields)


@ROUTINES.lowers(ops.NonZeroOp)
def _nonzero(to: Lowering, op: ops.NonZeroOp) -> ir.Value:
    """Kernels count, the host reads the count and allocates, and a routine writes the positions."""
    mask, rows = op.mask, op.shape[0]
    assert isinstance(rows, dims.Expr)
    row, length = mask.type.with_shape((1, mask.size)), _part_length(to, 1, mask.size)
    flat = shaped.reshape(to.value(mask), to.shape(row.shape))
    total = counts = _part_totals(to, flat, row, "add", length, I64)
    if length:
        parts = TensorType((1, dims.ceildiv(mask.size, length)), I64)
        total = _part_totals(to, counts, parts, "add", 0, I64)
    to.size.bind({rows: to.load(total, I64, [0, 0]).to_index()})
    positions = to.empty(op.tensor.type)
    if mask.rank == 0 or mask.size == 0:
        return positions
    return _run(
        to, routines.CompactOp, positions, mask=to.value(mask), counts=counts, length=length
    )


def _merge_rounds(to: Lowering, length: Dim) -> int:
    """Any number gives the right order. A length that may be far from typical gets two or more."""

    def for_length(size: float) -> int:
        return math.ceil(math.log2(max(size / _RUN, 1)) / _MERGED_BITS)

    longest = min(dims.bounds(length)[1], _RUN * 4**_MERGED_BITS)
    return max(for_length(to.size.typical(length)), for_length(longest))


def _sorted_pairs(
    to: Lowering, keys: ir.Value, like: TensorType, descending: bool = False, count: int = 0
) -> ir.Value:
    pairs, rounds = TensorType((*like.shape, 2), I64), _merge_rounds(to, like.shape[1])
    length = power_above(int(max(min(dims.bounds(like.shape[1])[1], _RUN), 2)))
    fields: dict[str, Any] = {"element": like.dtype, "descending": descending}
    result = _run(to, routines.SortRunsOp, to.empty(pairs), keys=keys, length=length, **fields)
    fields = {"length": length, "rounds": rounds, "count": count}
    for number in range(rounds):
        result = _run(
            to, routines.MergeRunsOp, to.empty(pairs), pairs=result, number=number, **fields
        )
    return result


@ROUTINES.lowers(ops.ArgSortOp)
def _argsort(to: Lowering, op: ops.ArgSortOp) -> ir.Value:
    source, most = op.source, dims.bounds(op.shape[1])[1]
    count = int(most) if op.shape != source.shape and most < 2**62 else 0
    pairs = _sorted_pairs(to, to.value(source), source.type, op.descending, count)
    return to.map(op.tensor.type, lambda point: to.load(pairs, I64, [*point, 1]))


@ROUTINES.lowers(ops.ScatterOp)
def _scatter(to: Lowering, op: ops.ScatterOp) -> ir.Value:
    """Sorting brings the updates of each row together, still in their order."""
    result, targets, count = scattered_into(to, op), to.value(op.indices), op.indices.size
    if 0 in op.updates.shape:
        return result
    if dims.bounds(count)[1] > _FEW_UPDATES:

        def target(point: Point) -> Scalar:
            given = to.read(op.indices, point[1:]).to_index()
            return Scalar.from_index(checked_index(given, to.size(op.source.shape[0]), op.wrap))

        row = TensorType((1, count), dtypes.U64)
        targets = _sorted_pairs(to, to.map(row, target), row)
    fields = {"kind": op.kind, "element": op.source.dtype, "wrap": op.wrap}
    updates = to.value(op.updates)
    return _run(to, routines.UpdateRowsOp, result, targets=targets, updates=updates, **fields)


@ROUTINES.lowers(ops.NmsOp)
def _nms(to: Lowering, op: ops.NmsOp) -> ir.Value:
    operands, dtype = {name: to.value(x) for name, x in op.fields().items()}, op.boxes.dtype
    room = to.empty(TensorType((*op.tensor.shape, 8), dtype))
    found = _run(to, routines.KeepBoxesOp, room, element=dtype, **operands)
    return to.map(op.tensor.type, lambda point: to.load(found, dtype, [*point, 4]).ne(0))
