from dataclasses import dataclass
from functools import partial, reduce

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.bindings import DYNAMIC
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.analysis.attention import is_in_attention
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, rewriting, shaped, totals, values
from terrace_passes.builders.index import Point, placed
from terrace_passes.builders.nest import LABEL, TYPICAL, Nest, NestBuilder, Slice, fill, is_nest
from terrace_passes.builders.replay import Rebuilder
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass
from terrace_passes.fuse.chaining import record_typical_extents
from terrace_passes.fuse.inlining import fuse_with_epilogue
from terrace_passes.gpu.steps.block_schedule import is_tiled, planners
from terrace_passes.gpu.steps.points import points_parallelism, schedule_points
from terrace_passes.gpu.steps.rows import rows_parallelism, schedule_rows
from terrace_passes.gpu.steps.vectors import runs_along_the_sum
from terrace_passes.gpu.target import TF32, GpuTarget

_MOST_PARTS = 32
_LEAST_GAIN = 1.25
"""Less would be within the error of the estimates."""
_PART_MULTIPLE = 64
"""Of the terms in a part of an innermost loop: whole stages, and whole vectors."""
_LEAST_STEPS = 16
"""That each thread should still take along its part of a long reduction."""
_BLOCKS_PER_MULTIPROCESSOR = 4


@dataclass(frozen=True)
class _Split:
    loop: int
    size: int
    """Of each part."""


def _split_contraction(step: Step, target: GpuTarget, may_round: bool) -> _Split | None:
    nest, extents = step.first, step.first.static_extents()
    own = planners(step, target, may_round)
    if any(planner.fills_the_gpu for planner in own):
        return None
    options: dict[_Split | None, int] = {None: 1}
    for loop in range(nest.rank, nest.loop_count):
        multiple = _PART_MULTIPLE if loop == nest.loop_count - 1 else 1
        for wanted in range(2, _MOST_PARTS + 1) if extents[loop] != DYNAMIC else ():
            size = -(-extents[loop] // (wanted * multiple)) * multiple
            options.setdefault(_Split(loop, size), -(-extents[loop] // size))
    costs = {parts: sum(x.cycles(parts) for x in own) for parts in set(options.values())}

    def cost(split: _Split | None) -> float:
        """A last part that is not whole wastes what it lacks."""
        covered = options[split] * split.size / extents[split.loop] if split else 1 / _LEAST_GAIN
        return costs[options[split]] * covered

    return min(options, key=cost)


def _split_reduction(step: Step, target: GpuTarget) -> _Split | None:
    nest, sizes = step.first, step.typical_extents
    if runs_along_the_sum(step):
        blocks, steps = rows_parallelism(step, schedule_rows([step], target))
    else:
        blocks, steps = points_parallelism(step, schedule_points(step, target))
    parts = min(
        _BLOCKS_PER_MULTIPROCESSOR * target.multiprocessors // blocks, steps // _LEAST_STEPS
    )
    if blocks >= target.multiprocessors or parts < 4:
        return None
    loops = range(nest.rank, nest.loop_count)
    loop = max(loops, key=lambda loop: min(sizes[loop], parts))
    multiple = _PART_MULTIPLE if loop == loops[-1] else 1
    size = -(-sizes[loop] // (parts * multiple)) * multiple
    even = (n for n in range(size, 2 * size, multiple) if nest.static_extents()[loop] % n == 0)
    return _Split(loop, next(even, size))


class _Splitter(Rebuilder):
    def term(
        self, part: Slice, point: Point, exists: ir.Value | None, otherwise: ir.Value
    ) -> ir.Value:
        if exists is None:
            return self.evaluate(part, point)
        return control.if_else(exists, lambda: [self.evaluate(part, point)], lambda: [otherwise])[0]


def _partial_totals(step: Step, split: _Split) -> ir.Value:
    """The same nest, with a first loop over the parts."""
    nest, op, start = step.first, step.first.accumulator, step.first.destination.owner.operands[0]
    assert op
    extents, rank = nest.extents(), nest.rank
    extent = extents[split.loop]
    parts = index.computed(index.ceildiv(extent, split.size))
    if not isinstance(parts, int):
        TYPICAL.set(index.value(parts).owner, -(-step.typical_extents[split.loop] // split.size))
    shape = [parts, *extents[:rank]]
    destination = fill(start, shaped.empty(shape, start.type))
    builder = NestBuilder(shape, placed(extents, [split.loop], [split.size])[rank:])
    part, *point = builder.point
    point[split.loop] += part * split.size
    splitter, is_contraction = _Splitter(builder), isinstance(op, ops.ContractOp)
    with ir.InsertionPoint(builder.block):
        is_even = extent % split.size == 0
        exists = None if is_even else index.compare("ult", point[split.loop], extent)
        terms = {
            x: splitter.term(
                Slice(nest, x),
                point,
                exists,
                values.constant(0, x.type) if is_contraction else start,
            )
            for x in op.operands
            if x != list(nest.body.arguments)[-1]
        }
    attributes = {name: op.attributes[name] for name in op.attributes}
    if is_contraction:
        reduced = len(index.loops_in(*builder.point[rank + 1 :]))
        attributes["loops"] = ["batch", *op.loops[:rank], *["k"] * reduced]

    def update(total: ir.Value) -> ir.Value:
        operands = [terms.get(x, total) for x in op.operands]
        return bindings.create(bindings.op_name(op), operands, [total.type], **attributes).result

    return builder.finish(destination, update)


def _combined(parts: ir.Value, kind: str, start: ir.Value) -> ir.Value:
    """A few parts are added by a map, which a norm's kernel can take in."""
    (count, *shape), add = shaped.shape_of(parts), partial(totals.combine, kind)
    if isinstance(count, int) and count <= _MOST_PARTS:
        destination, builder = shaped.empty(shape, start.type.element_type), NestBuilder(shape)
        with ir.InsertionPoint(builder.block):
            total = reduce(add, (builder.read(parts, [i, *builder.point]) for i in range(count)))
        return builder.finish(destination, lambda _: total)
    builder = NestBuilder(shape, [count])
    with ir.InsertionPoint(builder.block):
        part = builder.read(parts, [builder.point[-1], *builder.point[:-1]])
    return builder.finish(start, partial(add, part))


def _apply(step: Step, split: _Split) -> None:
    nest, kind = step.first, totals.kind_of(step.first)
    with before(nest.op):
        parts = _partial_totals(step, split)
        whole = _combined(parts, kind, nest.destination)
    LABEL.set(parts.owner, LABEL.get(nest.op) or kind)
    LABEL.set(whole.owner, "combine")
    rewriting.replace(nest.op, [whole])
    if not Nest(whole.owner).is_reduction:
        fuse_with_epilogue(whole)


def _can_split(nest: Nest) -> bool:
    """A reduction of bools tests its total first, and so has no term that stands by itself."""
    op = nest.accumulator
    is_direct = op is not None and list(bindings.terminator(nest.body).operands) == [op.result]
    has_terms = nest.loop_count > nest.rank and 0 not in nest.static_extents()
    return is_direct and has_terms and not is_in_attention(nest)


@module_pass
def split_sums(module: ir.Module) -> None:
    """Share a sum among several blocks, where its result is too small to fill the GPU.

    A second kernel adds the parts in a fixed order and does the epilogue, so results repeat.
    """
    target, may_round = GpuTarget.of(module), bool(TF32.get(module))
    for block in host.host_blocks(module):
        nests = filter(is_nest, block.operations)
        for op in focus.each([op for op in nests if Nest(op).is_reduction]):
            if _can_split(nest := Nest(op)):
                record_typical_extents(nest)
                step = Step([nest])
                split = (
                    _split_contraction(step, target, may_round)
                    if is_tiled(nest)
                    else _split_reduction(step, target)
                )
                if split and split.size < step.typical_extents[split.loop]:
                    _apply(step, split)
