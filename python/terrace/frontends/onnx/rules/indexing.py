"""Ops whose positions come from data."""

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor

rule("Gather")(lambda node, x, indices, *, axis=0: ops.gather(x, indices, axis))


@rule("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    return ops.transpose(ops.nonzero(ops.cast(x, dtypes.BOOL)), (1, 0))
