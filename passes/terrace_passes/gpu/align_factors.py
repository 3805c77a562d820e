import math

from torch_mlir import ir

from terrace_dialects import ops, program
from terrace_dialects.ops import PIECE
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.gpu.target import can_multiply

_LARGE_PRODUCT = 2**30
"""Multiply-adds. In a smaller matmul, the kernel that pads would cost more than it saves."""


def _padded(tensor: Tensor, axis: int, amount: int) -> Tensor:
    none = (0,) * tensor.rank
    return ops.pad(tensor, none, ops.replaced(none, tensor.axis(axis), amount), 0)


def _missing(op: ops.ConvOp | ops.MatmulOp) -> int:
    """The elements that its left factor's last axis lacks of a whole number of pieces."""
    left, right = map(Tensor, op.operands)
    depth, can_tile = left.shape[-1], can_multiply(left.dtype, right.dtype, op.dtype)
    return -depth % (PIECE // left.dtype.itemsize) if can_tile and isinstance(depth, int) else 0


def _without_border(source: Tensor) -> tuple[Tensor, Shape, Shape]:
    """What it pads with zeros, and by how much. A pad may lie behind a transpose."""
    op, order = source.producer, tuple(range(source.rank))
    if isinstance(op, ops.TransposeOp):
        order, op = op.permutation, op.source.producer
    if isinstance(op, ops.PadOp) and op.mode == "constant" and ops.known_value(op.fill) == 0:
        low, high = (tuple(amounts[axis] for axis in order) for amounts in (op.low, op.high))
        return ops.transpose(op.source, order), low, high
    return source, (0,) * source.rank, (0,) * source.rank


def _align_conv(op: ops.ConvOp) -> Tensor | None:
    """conv(transpose(pad(x)), w) -> conv(pad(more_channels(transpose(x))), more_channels(w))"""
    if op.packed:
        return None
    has_window = dims.product(op.weights.shape[:-2]) != 1
    amount = _missing(op) if op.groups == 1 and has_window else 0
    if not amount and not isinstance(op.source.producer, ops.TransposeOp):
        return None
    inner, low, high = _without_border(op.source)
    source = ops.pad(_padded(inner, -1, amount), low, high, 0)
    return op.rebuild(source=source, weights=_padded(op.weights, -2, amount))


@module_pass
def align_factors(module: ir.Module) -> None:
    """Extend a sum with zeros to whole pieces of 16 bytes, which can be copied asynchronously.

    A network's first layer gets its extra channels from the kernel that makes it channels-last.
    The padding of an image stays next to its convolution, whose copies fill it in.
    """
    typical = program.typical_sizes(module)

    def align_matmul(op: ops.MatmulOp) -> Tensor | None:
        """matmul(a, b) -> matmul(more_columns(a), more_rows(b))"""
        amount, sizes = _missing(op), (*op.shape, op.left.shape[-1])
        work = math.prod(program.typical_size(size, typical) for size in sizes)
        if not amount or op.packed or work < _LARGE_PRODUCT:
            return None
        return op.rebuild(left=_padded(op.left, -1, amount), right=_padded(op.right, -2, amount))

    rewrite(module, {ops.ConvOp: _align_conv, ops.MatmulOp: align_matmul})
