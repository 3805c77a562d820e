"""The float module that is quantized: channels-last, folded, and still for any target."""

from torch_mlir import ir

from terrace.errors import InputError
from terrace_dialects import bindings, ops, program
from terrace_passes.framework import finished_phase, upstream
from terrace_passes.simplify.fold_batch_norm import fold_batch_norm
from terrace_passes.simplify.fold_constants import fold_constants
from terrace_passes.simplify.merge_requirements import merge_requirements
from terrace_passes.simplify.merge_reshapes import merge_reshapes
from terrace_passes.simplify.propagate_layouts import propagate_layouts
from terrace_passes.simplify.recognize_attention import recognize_attention
from terrace_passes.simplify.share_concats import share_concats
from terrace_passes.simplify.sink_reshapes import sink_reshapes
from terrace_passes.simplify.stabilize_log_sums import stabilize_log_sums
from terrace_passes.target import TARGET

_remove_dead_ops = upstream("trivial-dce")
_PASSES = [
    _remove_dead_ops,
    merge_requirements,
    # These two know the forms that exporters write, which the passes after them change.
    stabilize_log_sums,
    recognize_attention,
    share_concats,
    propagate_layouts,
    merge_reshapes,
    fold_constants,
    fold_batch_norm,
    sink_reshapes,
    merge_reshapes,
    fold_constants,
    upstream("cse"),  # Layers that each reshape or pad the same tensor then have one input.
]


def prepare(module: ir.Module) -> None:
    if (phase := finished_phase(module)) != "import":
        raise InputError(f"IR that has been through {phase!r} cannot be quantized; use 'import'")
    if any(isinstance(op, ops.DequantizeOp) for op in bindings.walk(module.operation)):
        raise InputError("the model is quantized already; give the float model")
    TARGET.drop(module)
    for each in _PASSES:
        each.run(module)


def tidy(module: ir.Module) -> None:
    _remove_dead_ops.run(module)
    program.drop_unused_weights(module)
    program.forget_stale_weight_file(module)
