"""Noticing that a weight has changed since it was compiled in, while only ever reading it.

A mark of a tensor is a small value that differs once the tensor has changed. Dynamo guards its
shape, strides and type.
"""

from collections.abc import Callable, Hashable, Sequence

import torch

from terrace.loading import native
from terrace.loading.arrays import address_to_read

Marker = Callable[[Sequence[torch.Tensor]], Sequence[Hashable]]


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.is_contiguous():
        return address_to_read(tensor), tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return address_to_read(tensor), (last + 1) * tensor.element_size()


def fingerprints(tensors: Sequence[torch.Tensor], threads: int) -> list[int]:
    """Of the values, since a write through `.data`, NumPy or DLPack leaves no other trace."""
    return native.fingerprints(list(map(_span, tensors)), threads)


def versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    """PyTorch's own count of writes, which it does not keep for an inference tensor."""
    return [0 if x.is_inference() else x._version for x in tensors]


def value_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
