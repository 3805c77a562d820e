"""PyTorch's element types, and its promotion of them."""

from typing import Any

import torch

from terrace.loading.manifest import dtype_named
from terrace_dialects import dtypes
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.supported(dtype_named(name))
    except TypeError:
        raise NotSupported(f"tensors of type {name} are not supported") from None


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
