import math
from functools import reduce

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.bindings import DYNAMIC
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import Attending
from terrace_passes.analysis.step import Step
from terrace_passes.builders import rewriting, shaped
from terrace_passes.builders.nest import LABEL, Nest, NestBuilder, Slice, fill, is_nest
from terrace_passes.builders.replay import Rebuilder
from terrace_passes.builders.rewriting import before
from terrace_passes.builders.scalar import Scalar
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import record_typical_extents
from terrace_passes.fuse.inlining import fuse_with_epilogue
from terrace_passes.gpu.steps.attention_schedule import heads_and_rows
from terrace_passes.gpu.steps.running_softmax import normalized
from terrace_passes.gpu.target import GpuTarget
from terrace_passes.legalize.arithmetic import SCALAR_RULES

_FEW_ROWS = 16
_MOST_PARTS = 16
_LEAST_KEYS = 128
"""In a part."""


def _is_whole(op: ir.OpView) -> bool:
    attending = Attending.of(Nest(op)) if is_nest(op) else None
    return attending is not None and not attending.op.parts


def _parts_for(attending: Attending, target: GpuTarget) -> int:
    """Keys of symbolic length, for a few queries, are a cache that is going to grow."""
    nest = attending.nest
    record_typical_extents(nest)
    (heads, rows), keys = heads_and_rows(Step([nest])), nest.static_extents()[-1]
    most = _MOST_PARTS if keys == DYNAMIC else min(keys // _LEAST_KEYS, _MOST_PARTS)
    return min(2 * target.multiprocessors // heads, most) if rows <= _FEW_ROWS else 1


def _in_parts(attending: Attending, parts: int) -> ir.Value:
    nest, op = attending.nest, attending.op
    *shape, keys = nest.extents()
    start, builder = nest.destination.owner.operands[0], NestBuilder([parts, 3, *shape], [keys])
    destination = fill(start, shaped.empty([parts, 3, *shape], start.type))
    with ir.InsertionPoint(builder.block):
        score, value, *limit = (
            Rebuilder(builder).evaluate(Slice(nest, x), builder.point[2:])
            for x in (op.score, op.value, *op.limit)
        )
    changes = {"score": score, "value": value, "limit": limit, "rows": op.rows + 2, "parts": True}

    def update(total: ir.Value) -> ir.Value:
        return ops.AttendOp.create([total.type], **op.fields() | changes | {"total": total}).result

    return builder.finish(destination, update)


def _combined(attending: Attending, partial: ir.Value) -> ir.Value:
    *shape, keys = attending.nest.extents()
    element = partial.type.element_type
    destination, builder = shaped.empty(shape, element), NestBuilder(shape)

    def plane(number: int) -> list[Scalar]:
        places = ([part, number, *builder.point] for part in range(partial.type.shape[0]))
        return [Scalar(builder.read(partial, x), dtypes.from_mlir(element)) for x in places]

    with ir.InsertionPoint(builder.block):
        sums, maxima, weights = map(plane, range(3))
        largest = reduce(SCALAR_RULES["max"], maxima)
        largest = largest.eq(-math.inf).select(largest.like(0), largest)
        shares = [SCALAR_RULES["exp"](own - largest) for own in maxima]
        result, weight = (
            reduce(Scalar.__add__, map(Scalar.__mul__, own, shares)) for own in (sums, weights)
        )
        (result,) = normalized([result], weight, attending.op.zeros, keys)
    return builder.finish(destination, lambda _: result.value)


def _split(attending: Attending, parts: int) -> None:
    with before(attending.nest.op):
        partial = _in_parts(attending, parts)
        whole = _combined(attending, partial)
    LABEL.set(partial.owner, "attention")
    LABEL.set(whole.owner, "combine")
    rewriting.replace(attending.nest.op, [whole])
    fuse_with_epilogue(whole)


@module_pass
def split_keys(module: ir.Module) -> None:
    """Share attention's keys among blocks, where it has too few queries to fill the GPU.

    A map then weighs the parts against each other, in a fixed order.
    """
    target = GpuTarget.of(module)
    for block in host.host_blocks(module):
        for op in focus.each([op for op in block.operations if _is_whole(op)]):
            attending = Attending.of(Nest(op))
            if attending and (parts := _parts_for(attending, target)) > 1:
                _split(attending, parts)
