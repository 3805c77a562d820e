"""Which instruction a matmul or a convolution should be laid out for."""

from terrace_dialects import dtypes, ops
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import bound_of
from terrace_passes.cpu.target import CpuInstruction, CpuTarget

Product = ops.MatmulOp | ops.ConvOp
LEAST_COLUMNS = 4
"""The lanes of the narrowest dot product."""


def groups_of(op: Product) -> int:
    return op.groups if isinstance(op, ops.ConvOp) else 1


def is_depthwise(op: Product) -> bool:
    return groups_of(op) > 1 and Tensor(op.operands[1]).shape[-2] == 1


def dot_product_for(op: Product, target: CpuTarget) -> CpuInstruction | None:
    """The fastest that takes its right factor, and its left one as it is or once widened."""
    (left, right), groups = map(Tensor, op.operands), groups_of(op)
    if op.packed or op.shape[-1] == 1 or 0 in right.shape:
        return None
    if dtypes.is_float(right.dtype) and not ops.is_constant(right):
        return None  # Interleaving an activation's terms would take what the instruction saves.
    for row in target.dot_products(right.dtype, bound_of(right)):
        takes_left = row.factors == left.dtype or row.factors.itemsize > left.dtype.itemsize
        if not takes_left or row.total != dtypes.arithmetic_type(op.dtype):
            continue
        parts = right.shape[-2] % row.terms, op.shape[-1] // groups % LEAST_COLUMNS
        if groups == 1 or all(dims.equal(part, 0) == 1 for part in parts):
            return row
    return None
