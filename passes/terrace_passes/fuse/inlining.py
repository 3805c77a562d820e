"""Computing nests inside the one nest that uses them."""

import itertools
from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import bindings, locations
from terrace_passes.analysis import host
from terrace_passes.analysis.step import epilogue_source
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LABEL, Nest, NestBuilder, is_nest
from terrace_passes.builders.replay import Rebuilder
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.fuse.grouping import Admits, Group, choose_groups


class _Inliner(Rebuilder):
    """A reduction among the producers is unrolled, so it must be short."""

    def __init__(self, group: Group, builder: NestBuilder) -> None:
        super().__init__(builder)
        self._group = group

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        if source not in self._group.inlined:
            return super().load(source, position)
        nest = self._group.inlined[source]
        if not nest.is_reduction:
            return self.elements(nest, position)()
        total = nest.destination.owner.operands[0]
        for inner in itertools.product(*map(range, nest.static_extents()[nest.rank :])):
            total = self.elements(nest, [*position, *inner])(total)
        return total


def fuse(group: Group) -> None:
    root = group.root
    last_to_first = [root.op, *(nest.op for nest in group.inlined.values())]
    labels = [LABEL.get(op) or "map" for op in reversed(last_to_first)]
    with before(root.op, locations.merge(op.location for op in reversed(last_to_first))):
        extents = root.extents()
        builder = NestBuilder(extents[: root.rank], extents[root.rank :])
        with ir.InsertionPoint(builder.block):
            body = _Inliner(group, builder).elements(root, builder.point)
        fused = builder.finish(root.destination, body)
    LABEL.set(fused.owner, "_".join(labels))
    replace(root.op, [fused])
    for op in last_to_first[1:]:
        op.erase()


def inline_producers(module: ir.Module, admits: Admits) -> None:
    """Arithmetic is never repeated for a broadcast or a window.

    A chain that follows a reduction stays a nest of its own, to be that reduction's epilogue.
    """
    for block in host.host_blocks(module):
        # Last to first, so that no group reads a value that an earlier one has replaced.
        for group in choose_groups(block, admits):
            if group.inlined:
                fuse(group)


def fuse_with_epilogue(result: ir.Value) -> None:
    """For a map that has taken the place of a reduction."""
    user, *others = bindings.users(result)
    if not others and is_nest(user) and epilogue_source(Nest(user), {result}):
        fuse(Group(Nest(user), {result: Nest(result.owner)}))
