from torch_mlir import ir

from terrace_dialects import composites, ops
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass


def _stabilize(op: ops.UnaryOp) -> Tensor | None:
    """log(sum(exp(x - max(x)))) -> log1p(the same sum without one largest element's term)"""
    total = op.source.producer
    if op.kind != "log" or not isinstance(total, ops.ReduceOp) or total.kind != "add":
        return None
    terms = total.source.producer
    if not isinstance(terms, ops.UnaryOp) or terms.kind != "exp":
        return None
    shifted = terms.source.producer
    if not isinstance(shifted, ops.BinaryOp) or shifted.kind != "sub":
        return None
    largest = shifted.right.producer
    if not isinstance(largest, ops.ReduceOp) or largest.kind != "max":
        return None
    if largest.source != shifted.left or largest.axes != total.axes:
        return None
    return ops.cast(
        composites.log_of_shifted_sum(ops.widen(shifted.tensor), total.axes), op.tensor.dtype
    )


@module_pass
def stabilize_log_sums(module: ir.Module) -> None:
    """Give a log-softmax that an exporter has decomposed the accuracy of the whole op.

    As written, the log-probability of a class that is nearly certain rounds to zero.
    """
    rewrite(module, {ops.UnaryOp: _stabilize})
