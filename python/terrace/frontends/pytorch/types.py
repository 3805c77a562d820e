"""PyTorch's element types, and its promotion of them."""

import math
from contextlib import suppress
from typing import Any

import torch

from terrace.loading.arrays import torch_dtype, torch_has
from terrace.loading.manifest import dtype_named
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    with suppress(TypeError):
        if torch_has(ours := dtype_named(name)):
            return dtypes.supported(ours)
    raise NotSupported(f"tensors of type {name} are not supported")


def converted(x: Tensor, dtype: DType) -> Tensor:
    """As `x.to(dtype)`, which reaches an 8-bit float by way of f32."""
    if dtype == x.dtype or not dtypes.is_small(dtype):
        return ops.cast(x, dtype)
    x = ops.cast(x, dtypes.F32)
    if dtype == dtypes.E8M0:
        return composites.power_of_two(x, "nearest", saturate=False)
    # Which types saturate depends on PyTorch's version.
    infinity = torch.tensor(math.inf, device="cpu")
    saturates = math.isfinite(infinity.to(torch_dtype(torch, dtype)).item())
    return composites.saturating_cast(x, dtype) if saturates else ops.cast(x, dtype)


def promoted(left: Any, right: Any) -> DType:
    """The type in which PyTorch compares two tensors or numbers."""

    def stand_in(value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.empty((1,) * value.rank, dtype=getattr(torch, value.dtype.name))
        return 1 if isinstance(value, dims.Expr) else value

    return dtype_of(torch.result_type(stand_in(left), stand_in(right)))


def kind_for(kind: str, dtype: DType) -> str:
    """In PyTorch a sum of bools is their `or`, and a product their `and`."""
    return {"add": "max", "mul": "min"}.get(kind, kind) if dtype == dtypes.BOOL else kind
