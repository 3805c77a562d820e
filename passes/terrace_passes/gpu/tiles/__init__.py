"""Spelling the tile level: swizzled addresses, and an emitter for each multiply instruction."""

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects.errors import IllFormed
from terrace_passes.builders import index
from terrace_passes.gpu.tiles.fma import Fma
from terrace_passes.gpu.tiles.mma_sync import MmaSync, UnsignedMmaSync
from terrace_passes.gpu.tiles.multiplier import Multiplier
from terrace_passes.gpu.tiles.wgmma import Wgmma

MULTIPLIERS: dict[str, type[Multiplier]] = {
    "fma": Fma,
    "mma.sync": MmaSync,
    "mma.sync.u8": UnsignedMmaSync,
    "wgmma": Wgmma,
}
"""An emitter for each instruction in the targets' tables."""


def multiplier_of(totals: ir.Value) -> Multiplier:
    """For this thread's share of a `terrace.register_tile`."""
    op = totals.owner
    if op.instruction not in MULTIPLIERS:
        raise IllFormed(f"there is no instruction {op.instruction!r}: {', '.join(MULTIPLIERS)}")
    return MULTIPLIERS[op.instruction](totals.type.shape, op.grid, index.of(gpu.thread_id("x")))
