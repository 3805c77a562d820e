import itertools
import math
import operator
from collections.abc import Callable

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import is_spread, stored_form
from terrace_passes.builders.rewriting import before, folded, rewrite
from terrace_passes.framework import module_pass

Conversion = ops.DequantizeOp | ops.CastOp
Move = Callable[[Tensor], Tensor]


def _conversion_of(tensor: Tensor) -> Conversion | None:
    op = tensor.producer
    is_one = isinstance(op, ops.DequantizeOp) and op.source.shape == tensor.shape
    return op if is_one or stored_form(tensor) is not None else None


def _parameters(op: Conversion) -> list[Tensor]:
    """Those that differ between elements, in it or in the conversions before it."""
    own = [x for x in map(Tensor, op.operands[1:]) if x.rank]
    inner = _conversion_of(op.source) if isinstance(op, ops.CastOp) else None
    return own + (_parameters(inner) if inner else [])


def _converted(op: Conversion, move: Move, move_parameter: Move | None = None) -> Tensor:
    if isinstance(op, ops.CastOp):
        inner = _conversion_of(op.source)
        source = _converted(inner, move, move_parameter) if inner else folded(move(op.source))
        return ops.cast(source, op.dtype)
    moved = ((move_parameter or move)(x) if x.rank else x for x in op.inputs[1:])
    parameters = (x if is_spread(x) else folded(x) for x in moved)
    return op.applied_to(folded(move(op.source)), *parameters)


def _within_blocks(parameter: Tensor, move: Move, new_axis: Callable[[int], int]) -> Tensor:
    """Moves the parameters of blocks while there is still one for each block."""
    if not is_spread(parameter):
        return move(parameter)
    op = parameter.producer
    assert isinstance(op, ops.GatherOp)
    return op.rebuild(source=folded(move(op.source)), axis=new_axis(op.axis))


def _transpose(op: ops.TransposeOp, conversion: Conversion) -> Tensor:
    def move(x: Tensor) -> Tensor:
        return op.rebuild(source=x)

    return _converted(conversion, move, lambda x: _within_blocks(x, move, op.permutation.index))


def _matching_axes(old: Shape, new: Shape) -> dict[int, int]:
    """The axes that a reshape leaves whole, and their new places."""
    ends = (list(itertools.accumulate(shape, operator.mul)) for shape in (old, new))
    before, after = (
        {key: i for i, key in enumerate(zip(shape, own, strict=True))}
        for shape, own in zip((old, new), ends, strict=True)
    )
    return {before[key]: after[key] for key in before.keys() & after.keys()}


def _reshape(op: ops.ReshapeOp, conversion: Conversion) -> Tensor | None:
    places, parameters = _matching_axes(op.source.shape, op.shape), _parameters(conversion)
    if any(n != 1 and i not in places for x in parameters for i, n in enumerate(x.shape)):
        return None

    def move(x: Tensor) -> Tensor:
        sizes = {places[axis]: size for axis, size in enumerate(x.shape) if size != 1}
        return ops.reshape(x, [sizes.get(axis, 1) for axis in range(len(op.shape))])

    return _converted(
        conversion,
        lambda x: op.rebuild(source=x),
        lambda x: _within_blocks(x, move, places.__getitem__),
    )


def _slice(op: ops.SliceOp, conversion: Conversion) -> Tensor:
    def move_parameter(x: Tensor) -> Tensor:
        for axis, part in enumerate(zip(op.starts, op.shape, op.steps, strict=True)):
            blocks = x.producer
            if not is_spread(x) or not isinstance(blocks, ops.GatherOp):
                x = x if x.shape[axis] == 1 else folded(ops.narrow(x, axis, *part))
            elif axis == blocks.axis:
                x = blocks.rebuild(indices=folded(ops.narrow(blocks.indices, 0, *part)))
            else:
                x = blocks.rebuild(source=folded(ops.narrow(blocks.source, axis, *part)))
        return x

    return _converted(conversion, lambda x: op.rebuild(source=x), move_parameter)


def _gather(op: ops.GatherOp, conversion: Conversion) -> Tensor:
    axis, added = op.axis, op.indices.rank - 1

    def move(x: Tensor) -> Tensor:
        if x.shape[axis] == op.source.shape[axis]:
            return op.rebuild(source=x)
        return ops.reshape(x, (*x.shape[:axis], *[1] * op.indices.rank, *x.shape[axis + 1 :]))

    def move_parameter(x: Tensor) -> Tensor:
        blocks = x.producer
        if is_spread(x) and isinstance(blocks, ops.GatherOp) and blocks.axis == axis:
            return ops.gather(blocks.source, op.rebuild(source=blocks.indices), axis)
        return _within_blocks(x, move, lambda own: own + added * (own > axis))

    return _converted(conversion, move, move_parameter)


def _pack(op: ops.PackOp, conversion: Conversion) -> Tensor:
    """The columns that fill the last panel are never stored, so their values do not matter."""

    def move(x: Tensor) -> Tensor:
        return op.rebuild(source=folded(ops.broadcast(x, (*x.shape[:-1], op.source.shape[-1]))))

    def move_parameter(x: Tensor) -> Tensor:
        blocks = x.producer
        if x.shape[-1] == 1 and not is_spread(x):  # Every column of every panel shares it.
            return op.rebuild(source=x, width=1)
        if isinstance(blocks, ops.GatherOp) and blocks.axis == x.rank - 1:
            return move(folded(x))
        return _within_blocks(x, move, lambda own: own + (own >= op.axis))

    return _converted(conversion, move, move_parameter)


def _is_uniform(conversion: Conversion) -> bool:
    return isinstance(conversion, ops.DequantizeOp) and not _parameters(conversion)


def _pad(op: ops.PadOp, conversion: Conversion) -> Tensor | None:
    """A real zero is the zero point."""
    is_zero = op.mode != "constant" or ops.known_number(op.fill) == 0
    if not (is_zero and _is_uniform(conversion)):
        return None
    return _converted(conversion, lambda x: op.rebuild(source=x, fill=conversion.zero_point))


_MOVES: dict[type, Callable[..., Tensor | None]] = {
    ops.TransposeOp: _transpose,
    ops.ReshapeOp: _reshape,
    ops.SliceOp: _slice,
    ops.GatherOp: _gather,
    ops.PackOp: _pack,
    ops.PadOp: _pad,
}


def moved_while_narrow(op: ops.TensorOp) -> Tensor | None:
    """move(convert(x)) -> convert(move(x))"""
    conversion = _conversion_of(op.source) if type(op) in _MOVES else None
    return _MOVES[type(op)](op, conversion) if conversion else None


def keeps_order(op: ops.QuantizeOp | ops.DequantizeOp) -> bool:
    is_uniform = not op.scale.rank and not op.zero_point.rank
    can_pool = not dtypes.is_small(op.zero_point.dtype)
    return is_uniform and can_pool and (ops.known_number(op.scale) or 0) > 0


def pooled_image(op: ops.PoolOp) -> tuple[Tensor, Move] | None:
    """What a max pool reads within its padding, and the same pool of that image's levels."""
    pad = op.source.producer
    if op.kind != "max":
        return None
    if not isinstance(pad, ops.PadOp) or ops.known_number(pad.fill) != -math.inf:
        return op.source, lambda x: op.rebuild(source=x)
    sides = zip(pad.low, pad.high, (1, *op.window, 1), strict=True)
    if set(op.dilations) != {1} or any(dims.less(dims.maximum(a, b), n) != 1 for a, b, n in sides):
        return None  # A window might hold nothing but padding.

    def pool(x: Tensor) -> Tensor:
        lowest = ops.constant(ops.identity_of("max", x.dtype), x.dtype)
        return op.rebuild(source=pad.rebuild(source=x, fill=lowest))

    return pad.source, pool


def _sink_through_pool(op: ops.PoolOp) -> Tensor | None:
    """max_pool(dequantize(x)) -> dequantize(max_pool(x))"""
    image, pool = pooled_image(op) or (None, None)
    conversion = image.producer if image is not None else None
    if pool and isinstance(conversion, ops.DequantizeOp) and keeps_order(conversion):
        return _converted(conversion, pool)
    return None


def have_the_same_levels(first: ops.ElementwiseOp, second: ops.ElementwiseOp) -> bool:
    def are_equal(a: Tensor, b: Tensor) -> bool:
        are_known = a.type == b.type and ops.is_constant(a) and ops.is_constant(b)
        return a == b or (are_known and np.array_equal(ops.known_value(a), ops.known_value(b)))  # type: ignore[arg-type]

    return all(map(are_equal, first.inputs[1:], second.inputs[1:]))


def _sink_through_concat(op: ops.ConcatOp) -> Tensor | None:
    """concat(dequantize(x), dequantize(y)) -> dequantize(concat(x, y)), if they have one scale"""
    left, right = _conversion_of(op.left), _conversion_of(op.right)
    if not (left and right and _is_uniform(left) and _is_uniform(right)):
        return None
    if not have_the_same_levels(left, right):
        return None
    return _converted(left, lambda x: op.rebuild(left=x, right=right.source))


def _copy_for_each_user(op: ops.DequantizeOp) -> None:
    """Or the floats would be stored for them to share."""
    for use in list(op.result.uses)[1:] if stored_form(op.tensor) is None else []:
        with before(op):
            use.owner.operands[use.operand_number] = bindings.clone(op, {}).result


@module_pass
def sink_conversions(module: ir.Module) -> None:
    """Move data while it is narrow: dequantize it, or widen a weight, only where it is used."""
    moves = dict.fromkeys(_MOVES, moved_while_narrow)
    rewrite(module, {**moves, ops.PoolOp: _sink_through_pool, ops.ConcatOp: _sink_through_concat})
    rewrite(module, {ops.DequantizeOp: _copy_for_each_user})
