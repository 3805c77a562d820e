from typing import Any, Literal

from torch_mlir import ir

from terrace_dialects import dtypes, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import DType
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.concats import parts_of
from terrace_passes.analysis.moves import FACTORS, Moved
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass

_TYPES = {"f16": dtypes.F16, "bf16": dtypes.BF16}
_NAMES: Any = Literal["f16", "bf16"]
PRECISION: Attribute[str] = Attribute("precision", _NAMES, MODULE)


class _Rounder:
    """Each tensor is rounded once, straight after it is made, where its kernel can do that too."""

    def __init__(self, half: DType) -> None:
        self._half, self._rounded = half, dict[ir.Value, Tensor]()

    def _cast(self, tensor: Tensor) -> Tensor:
        if tensor.value not in self._rounded:
            op = tensor.producer
            with (
                ir.InsertionPoint.after(op)
                if op
                else ir.InsertionPoint.at_block_begin(tensor.value.owner),
                tensor.value.location,
            ):
                self._rounded[tensor.value] = ops.cast(tensor, self._half)
        return self._rounded[tensor.value]

    def _round(self, tensor: Tensor) -> Tensor:
        op = tensor.producer
        if isinstance(op, ops.ConcatOp) and tensor.value not in self._rounded:
            parts = list(map(self._cast, parts_of(op)))
            with ir.InsertionPoint(op), op.location:
                self._rounded[tensor.value] = ops.concat(parts, op.axis)
        return self._cast(tensor)

    def __call__(self, op: ops.TensorOp) -> Tensor | None:
        """matmul(x, w) -> matmul(round(x), round(w)), unless it came in half precision already"""
        factors = {field: Moved.of(getattr(op, field)) for field in FACTORS[type(op)]}
        varying = [x.origin for x in factors.values() if not ops.is_constant(x.origin)]
        if Tensor(op.operands[0]).dtype != dtypes.F32 or all(
            x.dtype != dtypes.F32 for x in varying
        ):
            return None
        return op.rebuild(
            **{field: x.applied_to(self._round(x.origin)) for field, x in factors.items()}
        )


@module_pass
def apply_precision(module: ir.Module) -> None:
    """Round the factors of f32 contractions to the half-precision type that the module asks for."""
    if precision := PRECISION.get(module):
        rewrite(module, dict.fromkeys(FACTORS, _Rounder(_TYPES[precision])))
