"""What `terrace inspect` shows of a model, beyond its inputs and outputs. A manifest keeps it."""

from dataclasses import asdict
from typing import Any

from torch_mlir import ir

from terrace_dialects import program
from terrace_passes.bufferize.plan_arena import arena_size
from terrace_passes.fuse.count_flops import flop_terms
from terrace_passes.simplify.note_symbol_origins import symbol_origins


def summary_of(module: ir.Module) -> dict[str, Any]:
    """Of a module that has been through `bufferize`."""
    arena_bytes, arena_is_fixed = arena_size(module)
    return {
        "ops": program.source_ops(module),
        "kernels": sorted(flop_terms(module), key=lambda name: name.rpartition("_")[2].zfill(20)),
        "arena_bytes": arena_bytes,
        "arena_is_fixed": arena_is_fixed,
        "dynamic": list(map(asdict, symbol_origins(module))),
    }
