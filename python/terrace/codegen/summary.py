"""What `terrace inspect` and `terrace kernels` need to know of a model. A manifest keeps it."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from torch_mlir import ir

from terrace_dialects import program
from terrace_passes.bufferize.plan_arena import arena_size
from terrace_passes.builders import index
from terrace_passes.fuse.count_flops import flop_terms
from terrace_passes.gpu.kernels import launches
from terrace_passes.simplify.note_symbol_origins import symbol_origins


@dataclass(frozen=True)
class Launch:
    """What a block of a GPU kernel is given, which its cubin does not say."""

    threads: int
    shared_bytes: int


def _place(kernel: str) -> str:
    """A name ends in the kernel's number, and then in the architecture of this form, if any."""
    return re.sub(r"_sm_\d+$", "", kernel).rpartition("_")[2].zfill(20)


def launches_of(module: ir.Module) -> dict[str, Launch]:
    """By kernel, in a module that has been through `vectorize` and no further."""
    found = {}
    for op in launches(module):
        request = op.dynamicSharedMemorySize
        threads, shared = index.of(op.blockSizeX), 0 if request is None else index.of(request)
        if isinstance(threads, int) and isinstance(shared, int):
            found[op.kernel.value[-1]] = Launch(threads, shared)
    return {name: found[name] for name in sorted(found, key=_place)}


def summary_of(module: ir.Module) -> dict[str, Any]:
    """Of a module that has been through `bufferize`."""
    arena_bytes, arena_is_fixed = arena_size(module)
    return {
        "ops": program.source_ops(module),
        "kernels": sorted(flop_terms(module), key=_place),
        "arena_bytes": arena_bytes,
        "arena_is_fixed": arena_is_fixed,
        "dynamic": list(map(asdict, symbol_origins(module))),
    }
