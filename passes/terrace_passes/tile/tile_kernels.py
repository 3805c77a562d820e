"""Upstream's tiling assumes that every indexing map is monotonic, which a packed operand's
`column mod width` is not. Ours only ever starts a tile at a multiple of such a divisor."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes import host
from terrace_passes.emit import control, index, nest, shaped
from terrace_passes.emit.index import Index, Remainder
from terrace_passes.emit.nest import Nest, Read
from terrace_passes.framework import module_pass
from terrace_passes.rewriting import before
from terrace_passes.tile.schedule import Schedule
from terrace_passes.tile.stages import Stages


@dataclass(frozen=True)
class _Tile:
    """A box within a kernel's loops. Reduced loops are whole."""

    offsets: list[Index]
    sizes: list[Index]

    def slice(self, read: Read, shape: Sequence[Index]) -> ir.Value:
        """The part of an operand that the tile reads, such that the same map reads it."""
        origin, last = [0] * len(self.sizes), [size - 1 for size in self.sizes]
        offsets, sizes = [], []
        for position, size in zip(read.position, shape, strict=True):
            is_whole = all(self.offsets[loop] == 0 for loop in index.loops_in(position))
            is_whole |= any(isinstance(atom, Remainder) for atom in index.atoms(position))
            offsets.append(index.at(position, self.offsets) - index.at(position, origin))
            sizes.append(size if is_whole else index.at(position, last) + 1)
        if all(offset == 0 for offset in offsets):
            return read.source
        return shaped.extract_slice(read.source, offsets, sizes)

    def restrict(self, whole: Nest, inputs: list[ir.Value], destination: ir.Value) -> ir.Value:
        """A copy of a nest that computes only this tile."""
        op = whole.op.operation.clone()
        for position, operand in enumerate([*inputs, destination]):
            op.operands[position] = operand
        op.result.set_type(destination.type)
        for local in bindings.walk(op):
            if bindings.op_name(local) == "linalg.index":
                loop = bindings.get_attribute(local, "dim")
                with before(local):
                    local.result.replace_all_uses_with(
                        index.value(index.loop(loop) + self.offsets[loop])
                    )
                local.erase()
        return op.result


def _tile_at(task: dict[int, Index], extents: list[Index], schedule: Schedule) -> _Tile:
    offsets: list[Index] = [0] * len(extents)
    sizes = list(extents)
    for loop, position in task.items():
        step, extent = schedule.tile[loop], extents[loop]
        offsets[loop] = position * step
        is_even = step == 1 or (isinstance(extent, int) and extent % step == 0)
        sizes[loop] = step if is_even else index.minimum(extent - offsets[loop], step)
    return _Tile(offsets, sizes)


def _tile_kernel(stages: Stages, schedule: Schedule, end: ir.OpView) -> ir.Value:
    result, rank = end.operands[0], stages.first.rank
    extents = stages.first.extents()
    shapes = {source: shaped.shape_of(source) for n in stages.nests for source in n.inputs}
    counts = {loop: index.ceildiv(extents[loop], schedule.tile[loop]) for loop in schedule.order}
    counts = {loop: count for loop, count in counts.items() if count != 1}
    corner: Sequence[Index] = [0] * rank
    if bindings.op_name(result.owner) == "tensor.insert_slice":
        corner = shaped.mixed(list(result.owner.static_offsets), result.owner.offsets)

    def task(positions: list[Index], shared: control.State) -> list[control.Tile]:
        tile = _tile_at(dict(zip(counts, positions, strict=False)), extents, schedule)
        sizes = tile.sizes[:rank]
        offsets = [a + b for a, b in zip(corner, tile.offsets, strict=False)]
        computed: dict[ir.Value, ir.Value] = {}
        for stage in stages.nests:
            inputs = [
                computed.get(r.source) or tile.slice(r, shapes[r.source]) for r in stage.reads
            ]
            if stage is stages.last:
                destination = shaped.extract_slice(shared[0], offsets, sizes)
            else:
                destination = shaped.empty(sizes, stage.destination.type.element_type)
            if stages.fill and stage.is_reduction:
                destination = nest.fill(stages.fill.operands[0], destination)
            computed[stage.op.result] = tile.restrict(stage, inputs, destination)
        return [(computed[stages.last.op.result], offsets, sizes)]

    return control.forall(list(counts.values()) or [1], [shaped.storage_of(result)], task)[0]


@module_pass
def tile_kernels(module: ir.Module) -> None:
    """Split each kernel into independent tasks, as an `scf.forall` over its scheduled tiles.

    A reduction and its epilogue are tiled together, so what passes between them is one tile.
    """
    for kernel in host.kernels(module):
        stages = Stages.of(kernel.entry_block)
        if stages is None or (schedule := Schedule.of(stages.first.op)) is None:
            continue
        *untiled, end = kernel.entry_block.operations
        with before(end):
            end.operands[0] = _tile_kernel(stages, schedule, end)
        for op in reversed(untiled):
            if bindings.is_unused(op):
                op.erase()
