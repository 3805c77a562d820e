from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import bindings, locations
from terrace_passes.analysis import host
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LABEL, SEPARABLE, NestBuilder
from terrace_passes.builders.replay import Replayer
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import Group, choose_groups


class _Inliner(Replayer):
    def __init__(self, group: Group, builder: NestBuilder) -> None:
        super().__init__()
        self._group, self._builder = group, builder

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        if source in self._group.inlined:
            return self.elements(self._group.inlined[source], position)()
        return self._builder.read(source, position)


def _fuse(group: Group) -> None:
    root = group.root
    last_to_first = [root.op, *(nest.op for nest in group.inlined.values())]
    labels = [bindings.get_attribute(op, LABEL, "map") for op in reversed(last_to_first)]
    with before(root.op, locations.merge(op.location for op in reversed(last_to_first))):
        extents = root.extents()
        builder = NestBuilder(extents[: root.rank], extents[root.rank :])
        with ir.InsertionPoint(builder.block):
            body = _Inliner(group, builder).elements(root, builder.point)
        fused = builder.finish(root.destination, body)
    bindings.set_attribute(fused.owner, LABEL, "_".join(labels))
    if root.separable:
        fused.owner.attributes[SEPARABLE] = root.op.attributes[SEPARABLE]
    replace(root.op, [fused])
    for op in last_to_first[1:]:
        op.erase()


@module_pass
def fuse_producers(module: ir.Module) -> None:
    """Compute elementwise and data-movement nests inside the one nest that uses them.

    Arithmetic is never repeated for a broadcast or a window, and a chain that follows a reduction
    stays a nest of its own, for `outline-kernels` to make that reduction's epilogue.
    """
    for block in host.host_blocks(module):
        # Last to first, so that no group reads a value that an earlier step has replaced.
        for group in choose_groups(block):
            if group.inlined:
                _fuse(group)
