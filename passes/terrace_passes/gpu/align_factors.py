import math

from torch_mlir import ir

from terrace_dialects import ops, program
from terrace_dialects.ops import PIECE
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.gpu.target import PORTABLE

_LARGE_PRODUCT = 2**30
"""Multiply-adds. In a smaller matmul, the kernel that pads would cost more than it saves."""


def _padded(tensor: Tensor, axis: int, amount: int) -> Tensor:
    none = (0,) * tensor.rank
    return ops.pad(tensor, none, ops.replaced(none, tensor.axis(axis), amount), 0)


def _missing(tensor: Tensor) -> int:
    """The elements that its last axis lacks of a whole number of pieces."""
    depth, can_tile = tensor.shape[-1], PORTABLE.instruction_for(tensor.dtype, False)
    return -depth % (PIECE // tensor.dtype.itemsize) if can_tile and isinstance(depth, int) else 0


def _align_conv(op: ops.ConvOp) -> Tensor | None:
    """conv(pad(x), w) -> conv(pad(more_channels(x)), more_channels(w))"""
    amount = _missing(op.source)
    if not amount or op.groups != 1 or op.packed or op.weights.shape[:-2] == (1,) * len(op.strides):
        return None
    border = op.source.producer
    is_zeros = (
        isinstance(border, ops.PadOp)
        and border.mode == "constant"
        and ops.known_value(border.fill) == 0
    )
    if isinstance(border, ops.PadOp) and is_zeros:
        source = border.rebuild(source=_padded(border.source, -1, amount))
    else:
        source = _padded(op.source, -1, amount)
    return op.rebuild(source=source, weights=_padded(op.weights, -2, amount))


@module_pass
def align_factors(module: ir.Module) -> None:
    """Extend a sum with zeros to whole pieces of 16 bytes, which can be copied asynchronously.

    A network's first layer gets its extra channels from the kernel that makes it channels-last.
    """
    typical = program.typical_sizes(module)

    def align_matmul(op: ops.MatmulOp) -> Tensor | None:
        """matmul(a, b) -> matmul(more_columns(a), more_rows(b))"""
        amount, sizes = _missing(op.left), (*op.shape, op.left.shape[-1])
        work = math.prod(program.typical_size(size, typical) for size in sizes)
        if not amount or op.packed or work < _LARGE_PRODUCT:
            return None
        return op.rebuild(left=_padded(op.left, -1, amount), right=_padded(op.right, -2, amount))

    rewrite(module, {ops.ConvOp: _align_conv, ops.MatmulOp: align_matmul})
