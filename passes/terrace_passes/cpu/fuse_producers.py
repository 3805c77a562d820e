from torch_mlir import ir

from terrace_passes.analysis.contraction import panel_of
from terrace_passes.builders import index
from terrace_passes.builders.nest import Nest, bare_loop
from terrace_passes.framework import module_pass
from terrace_passes.fuse.inlining import inline_producers

_SHORT_ROW = 4
"""An image's channels. A first layer reads them well enough where they are."""


def _moves_whole_rows(nest: Nest) -> bool:
    """Whether it is a transpose or broadcast that keeps the last axis, or has short rows."""
    if len(nest.body_ops) > 1 or len(nest.reads) != 1 or not nest.reads[0].position:
        return False
    position = nest.reads[0].position
    are_bare = all(i == 0 or bare_loop(i) is not None for i in position)
    if nest.rank and 0 < nest.static_extents()[-1] <= _SHORT_ROW:
        return are_bare
    return are_bare and position[-1] == index.loop(nest.rank - 1)


def _admits(root: Nest, producer: Nest) -> bool | None:
    """A contraction reads each operand many times, and wants its panels and its rows in memory."""
    panel = panel_of(root)
    return (
        None
        if panel is None
        else panel.source != producer.op.result and _moves_whole_rows(producer)
    )


@module_pass
def fuse_producers(module: ir.Module) -> None:
    """Compute elementwise and data-movement nests inside the one nest that uses them."""
    inline_producers(module, _admits)
