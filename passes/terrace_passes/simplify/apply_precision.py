from functools import partial
from typing import Any, Literal

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import parts_of
from terrace_passes.analysis.moves import FACTORS, factors_of
from terrace_passes.builders import layers
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass

_TYPES = {"f16": dtypes.F16, "bf16": dtypes.BF16}
_NAMES: Any = Literal["f16", "bf16"]
PRECISION: Attribute[str] = Attribute("precision", _NAMES, MODULE)


def _rounded(tensor: Tensor, half: DType) -> Tensor:
    """Once for all its users, straight after it is made, where its kernel can do that too."""
    op = tensor.producer
    place = (
        ir.InsertionPoint.after(op) if op else ir.InsertionPoint.at_block_begin(tensor.value.owner)
    )
    following = place.ref_operation.opview
    if isinstance(following, ops.CastOp) and (following.source, following.dtype) == (tensor, half):
        return following.tensor
    with place, tensor.value.location:
        return ops.cast(tensor, half)


def _round_factors(op: ops.TensorOp, half: DType) -> Tensor | None:
    """matmul(x, w) -> matmul(round(x), round(w)), unless it came in half precision already"""
    first = Tensor(op.operands[0])
    # An outer product gains nothing, and is how positions become the angles of rotary embeddings.
    if first.dtype != dtypes.F32 or (isinstance(op, ops.MatmulOp) and first.shape[-1] == 1):
        return None
    factors = factors_of(op)
    if all(x.origin.dtype != dtypes.F32 or ops.is_constant(x.origin) for x in factors.values()):
        return None
    return op.rebuild(
        **{field: x.applied_to(_rounded(x.origin, half)) for field, x in factors.items()}
    )


def _round_parts(op: ops.CastOp, half: DType) -> Tensor | None:
    """round(concat(x, y)) -> concat(round(x), round(y))"""
    whole = op.source.producer
    if op.dtype != half or not isinstance(whole, ops.ConcatOp):
        return None
    return ops.concat([_rounded(part, half) for part in parts_of(whole)], whole.axis)


@module_pass
def apply_precision(module: ir.Module) -> None:
    """Round the factors of f32 contractions to the half-precision type that the module asks for.

    `Options(precision=...)` asks for one.
    """
    if precision := PRECISION.get(module):
        layers.unroll(module)  # A layer's input is rounded by the last kernel of the one before.
        rewrite(module, dict.fromkeys(FACTORS, partial(_round_factors, half=_TYPES[precision])))
        rewrite(module, {ops.CastOp: partial(_round_parts, half=_TYPES[precision])})
