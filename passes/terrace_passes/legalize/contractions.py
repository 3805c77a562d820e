"""Lowerings of matmul and convolution, as sums that end in a `terrace.contract`."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.definition import Names
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import bound_of
from terrace_passes.builders import index
from terrace_passes.builders.index import Point
from terrace_passes.legalize.arithmetic import window_position
from terrace_passes.legalize.lowering import Lowering, lowers, repeated


def adding_product(
    left: ir.Value, right: ir.Value, types: Sequence[DType], loops: Names, **layout: int
) -> Callable[[ir.Value], ir.Value]:
    """What takes two factors of those types into a total."""
    fields = {"left_type": types[0], "right_type": types[1], "loops": loops}
    fields |= {"group": 0, "panel": 0, "terms": 1, "bound": 0} | layout

    def update(total: ir.Value) -> ir.Value:
        return ops.ContractOp.create(
            [total.type], left=left, right=right, total=total, **fields
        ).result

    return update


def _contract(
    to: Lowering,
    op: ops.MatmulOp | ops.ConvOp,
    left_position: Callable[[Point, Point], Point],
    batch_rank: int = 0,
    group: int = 0,
) -> ir.Value:
    (left, right), result = map(Tensor, op.operands), op.tensor.type
    rank = len(result.shape)
    width = to.size(right.shape[rank]) if op.packed else 0
    assert isinstance(width, int)
    terms = ops.packed_terms(right, rank)
    extents = (*right.shape[batch_rank + op.packed : rank - 1 + op.packed], terms)

    def body(point: Point, loops: Point) -> Callable[[ir.Value], ir.Value]:
        column, (*inner, term) = point[-1], loops
        within = [column // width, *inner, column % width, term] if width else [*inner, column]
        position = repeated(right, point[:batch_rank] + within)
        a = to.stored(left, left_position(point, [*inner[:-1], inner[-1] * terms + term]))
        changing = index.loops_in(*position)
        outer = ["batch" if loop in changing else "m" for loop in range(rank - 1)]
        roles = (*outer, "n", *["k"] * len(index.loops_in(*loops)))
        layout = {"group": group, "bound": bound_of(right)}
        layout |= {} if column == 0 else {"panel": width, "terms": terms}
        types = left.dtype, right.dtype
        return adding_product(a, to.stored(right, position), types, roles, **layout)

    return to.accumulate(result, extents, 0, dtypes.arithmetic_type(result.dtype), body)


@lowers(ops.MatmulOp)
def _matmul(to: Lowering, op: ops.MatmulOp) -> ir.Value:
    left = op.left

    def position(point: Point, inner: Point) -> Point:
        return repeated(left, point[:-1] + inner)

    return _contract(to, op, position, batch_rank=left.rank - 2)


@lowers(ops.ConvOp)
def _conv(to: Lowering, op: ops.ConvOp) -> ir.Value:
    groups = op.groups
    depth, filters = (to.size(x.shape[-1] // groups) for x in (op.source, op.tensor))

    def position(point: Point, inner: Point) -> Point:
        channel = inner[-1] + (0 if groups == 1 else point[-1] // filters * depth)
        return [point[0], *window_position(op, point, inner), channel]

    # Where the number of filters is symbolic, all that is known is that each has its own factor.
    group = 0 if groups == 1 else filters if isinstance(filters, int) else 1
    return _contract(to, op, position, group=group)


@lowers(ops.BlockMatmulOp)
def _block_matmul(to: Lowering, op: ops.BlockMatmulOp) -> ir.Value:
    *_, blocks, size = op.left.shape
    _, _, width, terms = op.right.type.static_shape
    words = to.size(size // terms)

    def body(point: Point, inner: Point) -> Callable[[ir.Value], ir.Value]:
        (*row, column), (block, word, term) = point, inner
        panel, within = column // width, column % width
        fields = {
            "left": to.stored(op.left, [*row, block, word * terms + term]),
            "right": to.stored(op.right, [panel, block * words + word, within, term]),
            "scale": (
                to.read(op.left_scales, [*row, block, 0])
                * to.read(op.right_scales, [panel, block, within])
            ).value,
            "start": to.read_repeated(op.starts, [*row, block, 0]).value,
            "left_type": op.left.dtype,
            "right_type": op.right.dtype,
            "loops": (*["m"] * len(row), "n", *["k"] * len(index.loops_in(*inner))),
        }
        return lambda total: (
            ops.ContractBlocksOp.create(
                [total.type], total=total, panel=width, terms=terms, **fields
            ).result
        )

    return to.accumulate(op.tensor.type, (blocks, size // terms, terms), 0, dtypes.F32, body)
