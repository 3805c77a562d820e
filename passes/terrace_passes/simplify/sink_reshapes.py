from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.merge_reshapes import reshaped


def _shape_before(operand: Tensor, after: Shape, before: Shape) -> Shape | None:
    """The shape in which an operand lines up with the same elements before the reshape."""
    if operand.shape == after:
        return before
    if operand.size == 1:
        return ()
    is_a_row = operand.size == operand.shape[-1] and before[-1:] == after[-1:]
    return (1,) * (len(before) - 1) + before[-1:] if is_a_row else None


@module_pass
def sink_reshapes(module: ir.Module) -> None:
    """Move the elementwise ops that follow a reshaped matmul or convolution ahead of the reshape.

    They can then be its epilogue. Exporters wrap a linear layer in reshapes, for `Gemm`.
    """
    products: dict[ir.Value, int] = {}
    """For each product and what follows it, a number that is higher for a later product."""

    def note(op: ops.MatmulOp | ops.ConvOp) -> None:
        products[op.result] = len(products)

    def sink(op: ops.ElementwiseOp) -> Tensor | None:
        """f(reshape(x), y) -> reshape(f(x, reshape(y)))"""
        inputs, after = op.inputs, op.tensor.shape
        whole = [x for x in inputs if x.shape == after]
        sources = [x.producer.source for x in whole if isinstance(x.producer, ops.ReshapeOp)]
        followed = [x for x in (*whole, *sources) if x.value in products]
        if not followed:
            return None
        source = max(followed, key=lambda x: products[x.value])  # The other is a residual.
        if source in whole:
            products[op.result] = products[source.value]
            return None
        shapes = [_shape_before(x, after, source.shape) for x in inputs]
        if None in shapes:
            return None
        result = op.applied_to(*map(reshaped, inputs, shapes))  # type: ignore[arg-type]
        products[result.value] = products[source.value]
        return reshaped(result, after)

    rewrite(module, {ops.MatmulOp: note, ops.ConvOp: note, ops.ElementwiseOp: sink})
