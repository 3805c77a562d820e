"""Lowerings of constants, and of the ops that rearrange or pick elements."""

from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import is_inner_node, parts_of
from terrace_passes.analysis.state import is_state
from terrace_passes.builders import control, index, nest, shaped, values
from terrace_passes.builders.index import Index, Point
from terrace_passes.builders.rewriting import has_one_use
from terrace_passes.builders.scalar import Scalar, storage_array
from terrace_passes.legalize.lowering import Lowering, lowers


@lowers(ops.ConstantOp)
def _constant(to: Lowering, op: ops.ConstantOp) -> ir.Value:
    dense = dtypes.dense_attribute(storage_array(op.elements))
    return bindings.create("arith.constant", [], [dense.type], value=dense).result


@lowers(ops.WeightOp)
@lowers(ops.LayerWeightOp)
def _weight(to: Lowering, op: ops.AnyWeight) -> ir.Value:
    weight = Tensor(op.result).type
    stored = shaped.tensor_type(weight.static_shape, dtypes.to_storage(weight.dtype))
    return op.create([stored], **op.fields()).result


@lowers(ops.SizesOp)
def _sizes(to: Lowering, op: ops.SizesOp) -> ir.Value:
    strides = shaped.row_major_strides(op.tensor.type.static_shape)

    def pick(sizes: dims.Shape, point: Point) -> Scalar:
        flat = sum(i * stride for i, stride in zip(point, strides, strict=True))
        chosen, *others = to.shape(sizes)
        for position, size in enumerate(others, start=1):
            chosen = index.select(index.compare("eq", flat, position), size, chosen)
        return Scalar.from_index(chosen)

    def element(point: Point) -> Scalar:
        if set(op.divisors) <= {1}:
            return pick(op.values, point)
        dividend, divisor = (pick(n, point).cast(op.dtype) for n in (op.values, op.divisors))
        return dividend / divisor

    return to.map(op.tensor.type, element)


@lowers(ops.IotaOp)
def _iota(to: Lowering, op: ops.IotaOp) -> ir.Value:
    return to.map(op.tensor.type, lambda point: Scalar.from_index(point[0]))


@lowers(ops.ReshapeOp)
def _reshape(to: Lowering, op: ops.ReshapeOp) -> ir.Value:
    return shaped.reshape(to.value(op.source), to.shape(op.shape))


@lowers(ops.TransposeOp)
def _transpose(to: Lowering, op: ops.TransposeOp) -> ir.Value:
    inverse = np.argsort(op.permutation)
    return to.move(op.tensor.type, lambda point: to.stored(op.source, [point[i] for i in inverse]))


@lowers(ops.BroadcastOp)
def _broadcast(to: Lowering, op: ops.BroadcastOp) -> ir.Value:
    sizes = zip(op.source.shape, op.shape, strict=True)
    steps = [1 if a == b else to.size(1 - dims.equal(a, 1)) for a, b in sizes]

    def element(point: Point) -> ir.Value:
        return to.stored(op.source, [i * step for i, step in zip(point, steps, strict=True)])

    return to.move(op.tensor.type, element)


@lowers(ops.SliceOp)
def _slice(to: Lowering, op: ops.SliceOp) -> ir.Value:
    def element(point: Point) -> ir.Value:
        axes = zip(to.shape(op.starts), point, to.shape(op.steps), strict=True)
        return to.stored(op.source, [start + i * step for start, i, step in axes])

    return to.move(op.tensor.type, element)


@lowers(ops.ConcatOp)
def _concat(to: Lowering, op: ops.ConcatOp) -> ir.Value:
    """Each part is copied into its slice. Fusion then has its producer write there instead."""
    result, axis = to.empty(op.tensor.type), op.axis
    if is_inner_node(op):
        return result
    offset: dims.Dim = 0
    for part in parts_of(op):
        if part.shape[axis] != 0:
            copy = to.move(part.type, lambda point, part=part: to.stored(part, point))  # type: ignore[misc]
            offsets = to.shape(ops.replaced((0,) * part.rank, axis, offset))
            result = shaped.insert_slice(copy, result, offsets)
            offset += part.shape[axis]
    return result


def _guarded(
    limits: Sequence[tuple[Index, Index]], inside: Callable[[], ir.Value], outside: ir.Value
) -> ir.Value:
    """`inside()` if each position is below its limit and not negative.

    Each axis has a branch of its own, so that only the vectorized one needs a mask.
    """
    if not limits:
        return inside()
    (element,) = control.if_else(
        index.compare("ult", *limits[0]),
        lambda: [_guarded(limits[1:], inside, outside)],
        lambda: [outside],
    )
    return element


def _reflect(position: Index, size: Index) -> Index:
    period = index.maximum(2 * size - 2, 1)
    phase = position % period
    return index.minimum(phase, period - phase)


_BORDERS: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda position, size: index.minimum(index.maximum(position, 0), size - 1),
    "reflect": _reflect,
    "wrap": lambda position, size: position % index.maximum(size, 1),
}


@lowers(ops.PadOp)
def _pad(to: Lowering, op: ops.PadOp) -> ir.Value:
    source, low, sizes = op.source, to.shape(op.low), to.shape(op.source.shape)
    padded = [axis for axis in range(source.rank) if source.shape[axis] != op.tensor.shape[axis]]

    def element(point: Point) -> ir.Value:
        position = [i - amount for i, amount in zip(point, low, strict=True)]
        if op.mode == "constant":
            limits = [(position[axis], sizes[axis]) for axis in padded]
            return _guarded(limits, lambda: to.stored(source, position), to.stored(op.fill, []))
        for axis in padded:
            position[axis] = _BORDERS[op.mode](position[axis], sizes[axis])
        return to.stored(source, position)

    return to.move(op.tensor.type, element)


@lowers(ops.PackOp)
def _pack(to: Lowering, op: ops.PackOp) -> ir.Value:
    source, width, axis = op.source, op.width, op.axis
    columns = source.shape[-1]

    def element(point: Point) -> ir.Value:
        column = point[axis] * width + point[-1]
        position = [*point[:axis], *point[axis + 1 : -1], column]
        limits = [] if columns % width == 0 else [(column, to.size(columns))]
        return _guarded(
            limits,
            lambda: to.stored(source, position),
            values.constant(0, dtypes.to_storage(source.dtype)),
        )

    return to.move(op.tensor.type, element)


def checked_index(given: Index, size: Index, wrap: bool) -> Index:
    """Report an index that is out of range, and give 0 in its place."""
    position = index.select(index.compare("slt", given, 0), given + size, given) if wrap else given
    in_range = index.compare("ult", position, size)
    message = "index {} is out of range for an axis of size {}"
    ops.CheckOp.create(
        condition=in_range, values=[*map(index.value, (given, size))], message=message
    )
    return index.select(in_range, position, 0)


@lowers(ops.GatherOp)
def _gather(to: Lowering, op: ops.GatherOp) -> ir.Value:
    source, indices, axis = op.source, op.indices, op.axis
    end = axis + indices.rank

    def element(point: Point) -> ir.Value:
        given, size = to.read(indices, point[axis:end]), to.size(source.shape[axis])
        if (indices.dtype, size, op.wrap) == (dtypes.I8, 256, True):  # No index is out of range.
            position = given.cast(dtypes.U8).to_index()
        else:
            position = checked_index(given.to_index(), size, op.wrap)
        return to.stored(source, [*point[:axis], position, *point[end:]])

    return to.move(op.tensor.type, element)


def scattered_into(to: Lowering, op: ops.ScatterOp) -> ir.Value:
    """A copy of its source. A loop's body owns what the loop carries, so a stack needs none."""
    block, source = op.source.value.owner, to.value(op.source)
    if is_state(op.source):
        return ops.DuplicateOp.create([source.type], source=source).result
    is_carried = isinstance(block, ir.Block) and block.owner.operation.name == "scf.while"
    is_its_own = is_carried and has_one_use(op.source) and op.operation.block == block
    return source if is_its_own else nest.copy(source)
