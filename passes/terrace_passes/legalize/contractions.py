"""Lowerings of matmul and convolution, as sums that end in a `terrace.contract`."""

from collections.abc import Callable

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.definition import Names
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders import index
from terrace_passes.builders.index import Point
from terrace_passes.legalize.arithmetic import window_position
from terrace_passes.legalize.lowering import Lowering, lowers, repeated


def adding_product(
    left: ir.Value, right: ir.Value, dtype: DType, loops: Names, group: int = 0, panel: int = 0
) -> Callable[[ir.Value], ir.Value]:
    """What takes two factors of `dtype` into a total."""
    fields = {
        "left_type": dtype,
        "right_type": dtype,
        "loops": loops,
        "group": group,
        "panel": panel,
    }

    def update(total: ir.Value) -> ir.Value:
        return ops.ContractOp.create(
            [total.type], left=left, right=right, total=total, **fields
        ).result

    return update


def _contract(
    to: Lowering,
    op: ops.MatmulOp | ops.ConvOp,
    extents: Shape,
    left_position: Callable[[Point, Point], Point],
    batch_rank: int = 0,
    group: int = 0,
) -> ir.Value:
    left, right = map(Tensor, op.operands)
    result, width = op.tensor.type, to.size(right.shape[-1]) if op.packed else 0
    assert isinstance(width, int)

    def body(point: Point, inner: Point) -> Callable[[ir.Value], ir.Value]:
        column = point[-1]
        within = [column // width, *inner, column % width] if width else [*inner, column]
        position = repeated(right, point[:batch_rank] + within)
        a, b = to.stored(left, left_position(point, inner)), to.stored(right, position)
        changing = index.loops_in(*position)
        outer = ["batch" if loop in changing else "m" for loop in range(len(point) - 1)]
        loops = (*outer, "n", *["k"] * len(index.loops_in(*inner)))
        return adding_product(a, b, left.dtype, loops, group, panel=0 if column == 0 else width)

    return to.accumulate(result, extents, 0, dtypes.arithmetic_type(result.dtype), body)


@lowers(ops.MatmulOp)
def _matmul(to: Lowering, op: ops.MatmulOp) -> ir.Value:
    left = op.left

    def position(point: Point, inner: Point) -> Point:
        return repeated(left, point[:-1] + inner)

    return _contract(to, op, left.shape[-1:], position, batch_rank=left.rank - 2)


@lowers(ops.ConvOp)
def _conv(to: Lowering, op: ops.ConvOp) -> ir.Value:
    extents, groups = op.weights.shape[op.packed : -1], op.groups
    depth, filters = to.size(extents[-1]), to.size(op.shape[-1] // groups)

    def position(point: Point, inner: Point) -> Point:
        channel = inner[-1] + (0 if groups == 1 else point[-1] // filters * depth)
        return [point[0], *window_position(op, point, inner), channel]

    # Where the number of filters is symbolic, all that is known is that each has its own factor.
    group = 0 if groups == 1 else filters if isinstance(filters, int) else 1
    return _contract(to, op, extents, position, group=group)
