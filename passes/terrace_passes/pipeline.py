"""Every pass, in order. The compiler and `terrace-opt` both run this list."""

from torch_mlir import ir

from terrace_dialects.errors import IllFormed
from terrace_passes.bufferize.convert_to_buffers import convert_to_buffers
from terrace_passes.bufferize.free_buffers import free_buffers
from terrace_passes.bufferize.place_weights import place_weights
from terrace_passes.bufferize.plan_arena import plan_arena
from terrace_passes.cpu.build_register_tiles import build_register_tiles
from terrace_passes.cpu.choose_tiles import choose_tiles
from terrace_passes.cpu.fuse_tiles import chain_steps
from terrace_passes.cpu.pack_weights import pack_weights
from terrace_passes.cpu.plan_scratch import plan_scratch
from terrace_passes.cpu.use_winograd import use_winograd
from terrace_passes.framework import Observer, Phase, finished_phase, on_cpu, on_gpu, upstream
from terrace_passes.fuse.count_flops import count_flops
from terrace_passes.fuse.fuse_producers import fuse_producers
from terrace_passes.fuse.merge_kernels import merge_kernels
from terrace_passes.fuse.outline_kernels import outline_kernels
from terrace_passes.gpu.absorb_casts import narrow_factors
from terrace_passes.gpu.build_thread_tiles import build_thread_tiles
from terrace_passes.gpu.choose_block_tiles import choose_block_tiles
from terrace_passes.gpu.convert_to_nvvm import convert_to_nvvm
from terrace_passes.gpu.fuse_rows import chain_rows
from terrace_passes.gpu.insert_transfers import insert_transfers
from terrace_passes.gpu.move_constants import move_constants
from terrace_passes.gpu.outline_gpu_kernels import outline_gpu_kernels
from terrace_passes.legalize.convert_to_linalg import convert_to_linalg
from terrace_passes.legalize.isolate_results import isolate_results
from terrace_passes.llvm.lower_runtime_calls import lower_runtime_calls
from terrace_passes.simplify.fold_batch_norm import fold_batch_norm
from terrace_passes.simplify.fold_constants import fold_constants
from terrace_passes.simplify.merge_requirements import merge_requirements
from terrace_passes.simplify.merge_reshapes import merge_reshapes
from terrace_passes.simplify.note_symbol_origins import note_symbol_origins
from terrace_passes.simplify.propagate_layouts import propagate_layouts
from terrace_passes.simplify.share_concats import share_concats
from terrace_passes.simplify.sink_reshapes import sink_reshapes
from terrace_passes.simplify.stabilize_log_sums import stabilize_log_sums
from terrace_passes.tile.tile_kernels import tile_kernels
from terrace_passes.vectorize.distribute_tasks import distribute_tasks

_SCALARS = {"func", "scf", "arith", "math", "affine", "terrace.check"}
_TENSORS = _SCALARS | {"linalg", "tensor", "terrace.weight"}
_CONTEXT = {
    f"terrace.{name}" for name in "weights arena scratch alloc free output transfer".split()
}
_GPU = {"gpu", "nvvm", "llvm.bitcast", "llvm.extractvalue"}

_remove_dead_ops = upstream("trivial-dce")

PHASES = [
    Phase(
        "simplify",
        [
            _remove_dead_ops,
            merge_requirements,
            stabilize_log_sums,
            share_concats,
            propagate_layouts,
            merge_reshapes,
            fold_constants,
            fold_batch_norm,
            sink_reshapes,
            merge_reshapes,
            on_cpu(use_winograd),
            on_cpu(pack_weights),
            on_gpu(narrow_factors),
            fold_constants,
            note_symbol_origins,
        ],
        leaves={"func", "terrace", "scf", "tensor.extract"},
    ),
    Phase("legalize", [convert_to_linalg, isolate_results, _remove_dead_ops], leaves=_TENSORS),
    Phase(
        "fuse",
        [
            fuse_producers,
            on_cpu(chain_steps),
            on_gpu(chain_rows),
            outline_kernels,
            merge_kernels,
            count_flops,
            _remove_dead_ops,
        ],
        leaves=_TENSORS,
    ),
    Phase(
        "tile",
        [on_cpu(choose_tiles), on_gpu(choose_block_tiles), tile_kernels, _remove_dead_ops],
        leaves=_TENSORS,
    ),
    Phase(
        "bufferize",
        [
            on_gpu(move_constants),
            convert_to_buffers,
            on_cpu(plan_scratch),
            on_gpu(insert_transfers),
            plan_arena,
            free_buffers,
            place_weights,
            _remove_dead_ops,
        ],
        leaves=_SCALARS | _CONTEXT | {"linalg", "memref"},
    ),
    Phase(
        "vectorize",
        [
            distribute_tasks,
            on_cpu(build_register_tiles),
            on_gpu(outline_gpu_kernels),
            on_gpu(build_thread_tiles),
            upstream("cse,trivial-dce"),
        ],
        leaves=_SCALARS | _CONTEXT | {"vector", "memref", "terrace.launch"} | _GPU,
    ),
    Phase(
        "llvm",
        [
            upstream("expand-strided-metadata,lower-affine"),
            lower_runtime_calls,
            on_gpu(convert_to_nvvm),
            upstream("lower-affine,convert-vector-to-llvm,convert-scf-to-cf"),
            upstream("convert-math-to-llvm,convert-math-to-libm,convert-vector-to-llvm"),
            upstream("arith-expand,convert-to-llvm,reconcile-unrealized-casts"),
        ],
        leaves={"llvm", "nvvm", "gpu.module"},
    ),
]
PHASE_NAMES = ["import", *(phase.name for phase in PHASES)]
PASSES = {step.name: step for phase in PHASES for step in phase.passes if step.summary}
"""Our own passes, by name."""


def lower(module: ir.Module, until: str = "llvm", after_each: Observer | None = None) -> None:
    """Run the phases that `module` has not been through, up to and including `until`."""
    done = finished_phase(module)
    if done not in PHASE_NAMES[: PHASE_NAMES.index(until) + 1]:
        raise IllFormed(f"IR that has been through {done!r} cannot be lowered to {until!r}")
    for phase in PHASES[PHASE_NAMES.index(done) : PHASE_NAMES.index(until)]:
        phase.run(module, after_each)
