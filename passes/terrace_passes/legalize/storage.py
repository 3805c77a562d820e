"""Lowerings of the ops that read packed weights."""

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_passes.builders.index import Point, placed
from terrace_passes.builders.scalar import Scalar
from terrace_passes.legalize.lowering import Lowering, lowers
from terrace_passes.legalize.movement import checked_index


@lowers(ops.UnpackOp)
def _unpack(to: Lowering, op: ops.UnpackOp) -> ir.Value:
    axis, bits = op.axis, dtypes.bits(op.dtype)

    def element(point: Point) -> ir.Value:
        byte = to.read(op.source, placed(point, [axis], [point[axis] // op.per_byte]))
        shift = Scalar.from_index(point[axis] % op.per_byte * bits).cast(dtypes.U8)
        return (byte.op("arith.shrui", shift) & (2**bits - 1)).value

    return to.move(op.tensor.type, element)


@lowers(ops.GatherColumnsOp)
def _gather_columns(to: Lowering, op: ops.GatherColumnsOp) -> ir.Value:
    _, _, width, terms = (*op.source.type.static_shape, 1)[:4]

    def element(point: Point) -> ir.Value:
        column = checked_index(to.read(op.indices, point[:-1]).to_index(), op.count, op.wrap)
        position = [column // width, point[-1] // terms, column % width, point[-1] % terms]
        return to.stored(op.source, position[: op.source.rank])

    return to.move(op.tensor.type, element)
