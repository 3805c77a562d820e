"""Tracing would spell out `interpolate` without the special cases of PyTorch's own kernels.

An op that stays whole reaches its rule, which has those cases.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

_KINDS = "nearest2d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d"
_KEYS = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


def _with_size(op: Any, x: torch.Tensor, size: Sequence[int] | None, *others: Any) -> Any:
    """The `vec` overload in terms of the plain one. PyTorch's native form would fix the sizes."""
    *options, factors = others
    size = upsample_compute_output_size(x.size(), size, factors)
    return op(x, size, *options, *(factors or ()))


@contextmanager
def _kernels(op: Any, kernels: dict[Any, Any]) -> Iterator[None]:
    others = {key: kernel for key, kernel in op.py_kernels.items() if key not in _KEYS}
    try:
        with mock.patch.dict(op.py_kernels, others | kernels, clear=True):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


@contextmanager
def under_export() -> Iterator[None]:
    """It keeps all the others by itself."""
    with (
        _kernels(torch.ops.aten.upsample_bilinear2d.default, {}),
        _kernels(torch.ops.aten.upsample_bicubic2d.default, {}),
    ):
        yield


@contextmanager
def under_aot_autograd() -> Iterator[None]:
    with ExitStack() as stack:
        for kind in _KINDS:
            op = getattr(torch.ops.aten, f"upsample_{kind}")
            stack.enter_context(_kernels(op.default, {}))
            sized = partial(_with_size, op.default)
            stack.enter_context(_kernels(op.vec, dict.fromkeys(_KEYS, sized)))
        yield
