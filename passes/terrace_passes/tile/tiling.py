"""Splitting a kernel into independent tasks, each of which computes a box of its result.

Upstream's tiling assumes that every indexing map is monotonic, which a packed operand's
`column mod width` is not. Ours only ever starts a tile at a multiple of such a divisor.
"""

from collections.abc import Mapping, Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis.chain import FAR, Box, Chain
from terrace_passes.analysis.step import Step
from terrace_passes.builders import control, index, nest, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LOADS, Nest, Read
from terrace_passes.builders.rewriting import before

Parts = Mapping[ir.Value, tuple[ir.Value, Box]]
"""For each result that the task has computed a part of, that part and its place."""


def _operand(read: Read, box: Box, shape: Sequence[Index]) -> ir.Value:
    part = box.read_by(read, shape)
    if all(offset == 0 for offset in part.offsets):
        return read.source
    return shaped.extract_slice(read.source, part.offsets, part.sizes)


def _restrict(whole: Nest, box: Box, operands: list[ir.Value], parts: Parts) -> ir.Value:
    """A copy of a nest that computes only a box."""
    op = whole.op.operation.clone()
    for position, operand in enumerate(operands):
        op.operands[position] = operand
    op.result.set_type(operands[-1].type)
    for inner in bindings.walk(op):
        name = bindings.op_name(inner)
        if name == "linalg.index":
            loop = bindings.get_attribute(inner, "dim")
            with before(inner):
                inner.result.replace_all_uses_with(
                    index.value(index.loop(loop) + box.offsets[loop])
                )
            inner.erase()
        elif name in LOADS and inner.operands[0] in parts:
            inner.operands[0], place = parts[inner.operands[0]]
            with before(inner):
                for axis in range(1, len(inner.operands)):
                    within = index.of(inner.operands[axis]) - place.offsets[axis - 1]
                    inner.operands[axis] = index.value(within)
    return op.result


def _box_at(task: dict[int, Index], extents: list[Index], tile: Sequence[int]) -> Box:
    offsets: list[Index] = [0] * len(extents)
    sizes = list(extents)
    for loop, position in task.items():
        step, extent = tile[loop], extents[loop]
        offsets[loop] = position * step
        is_even = step == 1 or (isinstance(extent, int) and extent % step == 0)
        sizes[loop] = step if is_even else index.minimum(extent - offsets[loop], step)
    return Box(offsets, sizes)


def _scratch(step: Step, sizes: list[Index], most: list[Index]) -> ir.Value:
    """Room for the largest tile, so that it is the same for every task."""
    room = shaped.empty(most, step.last.destination.type.element_type)
    return room if sizes == most else shaped.extract_slice(room, [0] * len(sizes), sizes)


def tiled(
    steps: list[Step], tile: Sequence[int], order: Sequence[int], result: ir.Value
) -> ir.Value:
    """`result` again, from an `scf.forall`. What passes between the steps is one tile."""
    chain, rank = Chain(steps), steps[-1].first.rank
    extents = {step.first.op: step.first.extents() for step in steps}
    own = extents[steps[-1].first.op]
    shapes = {x: shaped.shape_of(x) for step in steps for n in step.nests for x in n.inputs}
    counts = {i: index.ceildiv(own[i], tile[i]) for i in order if tile[i]}
    counts = {loop: count for loop, count in counts.items() if count != 1}
    corner: Sequence[Index] = [0] * rank
    if bindings.op_name(result.owner) == "tensor.insert_slice":
        corner = shaped.mixed(list(result.owner.static_offsets), result.owner.offsets)

    def extents_of(step: Step) -> list[Index]:
        return extents[step.first.op]

    full = Box(
        [tile[loop] * FAR if loop in counts else 0 for loop in range(len(own))],
        [tile[loop] if loop in counts else size for loop, size in enumerate(own)],
    )
    largest = chain.boxes(full, extents_of)

    def task(positions: list[Index], shared: control.State) -> list[control.Tile]:
        last = _box_at(dict(zip(counts, positions, strict=False)), own, tile)
        offsets = [a + b for a, b in zip(corner, last.offsets, strict=False)]
        parts: dict[ir.Value, tuple[ir.Value, Box]] = {}
        for step, box, most in zip(
            steps, chain.boxes(last, extents_of, True), largest, strict=True
        ):
            sizes = box.sizes[: step.first.rank]
            for stage in step.nests:
                operands = [
                    parts[r.source][0] if r.source in parts else _operand(r, box, shapes[r.source])
                    for r in stage.reads
                ]
                if stage is not step.last:
                    destination = shaped.empty(sizes, stage.destination.type.element_type)
                elif step is not steps[-1]:
                    destination = _scratch(step, sizes, most.sizes[: len(sizes)])
                else:
                    destination = shaped.extract_slice(shared[0], offsets, sizes)
                if step.fill and stage.is_reduction:
                    destination = nest.fill(step.fill.operands[0], destination)
                parts[stage.op.result] = _restrict(stage, box, [*operands, destination], parts), box
        return [(parts[steps[-1].last.op.result][0], offsets, last.sizes[:rank])]

    return control.forall(list(counts.values()) or [1], [shaped.storage_of(result)], task)[0]
