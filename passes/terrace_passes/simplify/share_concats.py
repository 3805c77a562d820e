from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import is_inner_node, parts_of
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


@module_pass
def share_concats(module: ir.Module) -> None:
    """Extend an earlier concatenation, in place of joining all of its parts again.

    A network that joins a growing list of features would need a kernel for every pair of layers.
    """
    joined: dict[tuple[ir.Block, int, tuple[ir.Value, ...]], Tensor] = {}

    def extend(op: ops.ConcatOp) -> Tensor | None:
        """concat(a, b, c) -> concat(ab, c), where ab is an earlier concat(a, b)"""
        if is_inner_node(op):
            return None
        parts, place = parts_of(op), (op.operation.block, op.axis)
        values = tuple(part.value for part in parts)
        earlier = joined.get((*place, values[:-1]))
        result = None if earlier is None else op.rebuild(left=earlier, right=parts[-1])
        joined[*place, values] = op.tensor if result is None else result
        return result

    rewrite(module, {ops.ConcatOp: extend})
