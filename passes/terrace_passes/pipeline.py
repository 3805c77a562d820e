"""Every pass, in order. The compiler and `terrace-opt` both run this list."""

from dataclasses import fields

from torch_mlir import ir

from terrace_dialects.errors import IllFormed
from terrace_dialects.ops import routines
from terrace_passes.backend import Backend
from terrace_passes.bufferize.convert_to_buffers import convert_to_buffers
from terrace_passes.bufferize.free_buffers import free_buffers
from terrace_passes.bufferize.place_state import place_state
from terrace_passes.bufferize.place_weights import place_weights
from terrace_passes.bufferize.plan_arena import plan_arena
from terrace_passes.cpu.backend import CPU
from terrace_passes.framework import Observer, Pass, Phase, finished_phase, upstream
from terrace_passes.fuse.count_flops import count_flops
from terrace_passes.fuse.merge_kernels import merge_kernels
from terrace_passes.fuse.outline_kernels import outline_kernels
from terrace_passes.fuse.unroll_layers import unroll_layers
from terrace_passes.gpu.backend import GPU
from terrace_passes.legalize.isolate_results import isolate_results
from terrace_passes.simplify.absorb_casts import absorb_casts
from terrace_passes.simplify.apply_precision import apply_precision
from terrace_passes.simplify.choose_signs import choose_signs
from terrace_passes.simplify.fit_attention import fit_attention
from terrace_passes.simplify.fold_batch_norm import fold_batch_norm
from terrace_passes.simplify.fold_constants import fold_constants
from terrace_passes.simplify.fold_dequantize import fold_dequantize
from terrace_passes.simplify.fold_scales import fold_scales
from terrace_passes.simplify.hoist_quantize import hoist_quantize
from terrace_passes.simplify.merge_requirements import merge_requirements
from terrace_passes.simplify.merge_reshapes import merge_reshapes
from terrace_passes.simplify.note_symbol_origins import note_symbol_origins
from terrace_passes.simplify.pack_small_weights import pack_small_weights
from terrace_passes.simplify.propagate_layouts import propagate_layouts
from terrace_passes.simplify.quantize_weights import quantize_weights
from terrace_passes.simplify.share_concats import share_concats
from terrace_passes.simplify.share_weights import share_weights
from terrace_passes.simplify.sink_conversions import sink_conversions
from terrace_passes.simplify.sink_reshapes import sink_reshapes
from terrace_passes.simplify.skip_unread_rows import skip_unread_rows
from terrace_passes.simplify.stabilize_log_sums import stabilize_log_sums
from terrace_passes.simplify.tabulate_levels import tabulate_levels
from terrace_passes.simplify.update_state_by_rows import update_state_by_rows
from terrace_passes.target import TARGET, Target
from terrace_passes.vectorize.distribute_tasks import distribute_tasks

BACKENDS = [CPU, GPU]


def _ours(names: str) -> set[str]:
    return {f"terrace.{name}" for name in names.split()}


_SCALARS = {"func", "scf", "arith", "math", "affine", "terrace.check"}
_NESTS = _SCALARS | {"linalg", *routines.NAMES} | _ours("contract contract_blocks transform attend")
_TENSORS = _NESTS | {"tensor"} | _ours("weight state assign duplicate")
_BUFFERS = {"memref"} | _ours(
    "weights prepared unprepared arena scratch alloc free output transfer"
)
_BUFFERS |= _ours("states change copy")

_remove_dead_ops = upstream("trivial-dce")


def phases(backend: Backend) -> list[Phase]:
    return [
        Phase(
            "simplify",
            [
                _remove_dead_ops,
                merge_requirements,
                update_state_by_rows,
                stabilize_log_sums,
                *backend.prepare_layouts,
                share_concats,
                propagate_layouts,
                merge_reshapes,
                fold_constants,
                sink_conversions,
                hoist_quantize,
                choose_signs(backend.target),
                fold_dequantize(backend.target),
                fold_batch_norm,
                sink_reshapes,
                merge_reshapes,
                tabulate_levels,
                fold_scales,
                quantize_weights(backend.target),
                apply_precision,
                absorb_casts,
                fold_constants,
                fit_attention,
                skip_unread_rows,
                *backend.prepare_contractions,
                fold_constants,
                share_weights,
                pack_small_weights,
                note_symbol_origins,
            ],
            leaves={"func", "terrace", "scf", "tensor.extract"},
        ),
        Phase(
            "legalize",
            [*backend.legalize, isolate_results, _remove_dead_ops],
            leaves=_TENSORS | _ours("repeat yield layer_weight"),
        ),
        Phase(
            "fuse",
            [
                *backend.fuse,
                outline_kernels,
                merge_kernels,
                unroll_layers,
                count_flops,
                _remove_dead_ops,
            ],
            leaves=_TENSORS,
        ),
        Phase("tile", [*backend.tile, _remove_dead_ops], leaves=_TENSORS),
        Phase(
            "bufferize",
            [
                *backend.place_constants,
                convert_to_buffers,
                place_state,
                *backend.place_buffers,
                plan_arena,
                free_buffers,
                place_weights,
                _remove_dead_ops,
            ],
            leaves=_NESTS | _BUFFERS,
        ),
        Phase(
            "vectorize",
            [distribute_tasks, *backend.emit_kernels, upstream("cse,trivial-dce")],
            leaves=_SCALARS | _BUFFERS | {"vector", "terrace.launch", *backend.leaves},
        ),
        Phase(
            "llvm",
            [
                upstream("expand-strided-metadata,lower-affine"),
                *backend.lower_calls,
                upstream("lower-affine,convert-vector-to-llvm,convert-scf-to-cf"),
                upstream("convert-math-to-llvm,convert-math-to-libm,convert-vector-to-llvm"),
                upstream("arith-expand,convert-to-llvm,reconcile-unrealized-casts"),
            ],
            leaves={"llvm", "nvvm", "gpu.module"},
        ),
    ]


PHASE_NAMES = ["import", *(phase.name for phase in phases(CPU))]


def passes_of(backend: Backend) -> dict[str, Pass]:
    """Our own, by name."""
    return {each.name: each for phase in phases(backend) for each in phase.passes if each.summary}


def backend_of(module: ir.Module) -> Backend:
    given = TARGET.get(module) or {}
    known = {field.name for backend in BACKENDS for field in fields(backend.target)}
    if unknown := sorted(given.keys() - known):
        raise IllFormed(f"cannot read the attribute {TARGET.name}: no target has {unknown[0]!r}")
    return GPU if given.get("gpus") else CPU


def target_of(module: ir.Module) -> Target:
    return backend_of(module).target.of(module)


def lower(
    module: ir.Module,
    until: str = "llvm",
    after_each: Observer | None = None,
    verify_each: bool = False,
) -> None:
    """Run the phases that `module` has not been through, up to and including `until`."""
    done = finished_phase(module)
    if done not in PHASE_NAMES[: PHASE_NAMES.index(until) + 1]:
        raise IllFormed(f"IR that has been through {done!r} cannot be lowered to {until!r}")
    for phase in phases(backend_of(module))[PHASE_NAMES.index(done) : PHASE_NAMES.index(until)]:
        phase.run(module, after_each, verify_each)
