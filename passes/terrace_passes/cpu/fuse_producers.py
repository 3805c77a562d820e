from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.dtypes import F32
from terrace_passes.analysis.attention import are_scores, is_cheap_for_each_head, is_in_attention
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.analysis.extents import is_strided
from terrace_passes.builders import index
from terrace_passes.builders.nest import LABEL, Nest, bare_loop, is_nest
from terrace_passes.cpu.steps.depthwise import is_depthwise
from terrace_passes.framework import module_pass
from terrace_passes.fuse.grouping import MAX_EVALUATIONS, is_free
from terrace_passes.fuse.inlining import inline_producers

_DECODING = ("cast", "dequantize", "gather", "unpack")
_SHORT_ROW = 4
"""An image's channels. A first layer reads them well enough where they are."""


def _moves_whole_rows(nest: Nest, may_scatter: bool) -> bool:
    """Whether it is a transpose or broadcast that keeps the last axis, or has short rows."""
    if len(nest.body_ops) > 1 or len(nest.reads) != 1 or not nest.reads[0].position:
        return False
    position = nest.reads[0].position
    are_bare = all(i == 0 or bare_loop(i) is not None for i in position)
    if may_scatter and nest.rank and 0 < nest.static_extents()[-1] <= _SHORT_ROW:
        return are_bare
    return are_bare and position[-1] == index.loop(nest.rank - 1)


def _keeps_rows_whole(nest: Nest) -> bool:
    """Whether it is a slice, a transpose or a broadcast that leaves the last axis in order."""
    reads = nest.known_reads
    if not is_free(nest) or len(reads) != 1 or len(nest.loads) + len(nest.data_reads) != 1:
        return False
    return bool(reads[0].position) and not is_strided(reads[0], nest.rank - 1)


def _decoders(panel: ir.Value) -> set[ir.Value]:
    """The results of the nests that make it from stored weights, if that is all that they do."""
    found, pending = set[ir.Value](), [panel]
    for value in pending:
        op = bindings.producer(value)
        if isinstance(op, ops.AnyWeight) or bindings.producer_name(value) == "arith.constant":
            continue
        if not is_nest(op) or LABEL.get(op) not in _DECODING or len(found) == MAX_EVALUATIONS:
            return set()
        found.add(value)
        pending += [*Nest(op).inputs, *(load.operands[0] for load in Nest(op).loads)]
    return found


def _admits(root: Nest, producer: Nest) -> bool | None:
    """A contraction reads each operand many times, and wants its panels and its rows in memory."""
    if are_scores(root) and not root.is_reduction:
        return is_cheap_for_each_head(producer)
    if is_in_attention(root):
        return _keeps_rows_whole(producer)
    contraction = Contraction.of(root)
    if contraction is None:
        return LABEL.get(producer.op) == "unpack" or None
    if is_depthwise(root):
        return contraction.total_type == F32 and LABEL.get(producer.op) == "pad"
    if any(producer.op.result in _decoders(x.source) for x in contraction.right.reads.values()):
        return contraction.op.terms == 1 or LABEL.get(producer.op) == "unpack"
    if contraction.panel is None:
        return None
    may_scatter = contraction.op.terms == 1
    is_the_panel = contraction.panel.source == producer.op.result
    return not is_the_panel and _moves_whole_rows(producer, may_scatter)


@module_pass
def fuse_producers(module: ir.Module) -> None:
    """Compute elementwise and data-movement nests inside the one nest that uses them."""
    inline_producers(module, _admits)
