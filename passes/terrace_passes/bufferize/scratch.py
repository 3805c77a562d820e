"""Blocks of the host's memory that last until the next one is requested."""

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.bufferize.plan_arena import ALIGNMENT
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index


def aligned_bytes(buffer: ir.Type, sizes: list[ir.Value]) -> Index:
    """Sizes may be negative in a kernel that has no tasks."""
    shape = [index.maximum(size, 0) for size in shaped.mixed(buffer.shape, sizes)]
    exact = index.product(shape) * shaped.element_bytes(buffer)
    return index.ceildiv(exact, ALIGNMENT) * ALIGNMENT


def scratch_type() -> ir.Type:
    return ir.MemRefType.get([bindings.DYNAMIC], values.integer(8))
