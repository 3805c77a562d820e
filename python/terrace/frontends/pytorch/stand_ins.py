"""Traceable forms of the library functions that branch on data, or fix a size, as they are written.

Each computes what its original does, and takes its place only while a model is traced.
"""

import builtins
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import _meta_registrations

from terrace.errors import UnsupportedError
from terrace.frontends.pytorch import detectors, image_transforms
from terrace.frontends.pytorch.quantized import fixed_settings

_TORCHVISION = ("0.26", "0.27", "0.28", "0.29")
"""The releases in which the functions that are replaced do what their stand-ins do."""


def _length(value: Any) -> Any:
    """Python makes a plain integer of whatever `__len__` gives."""
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else builtins.len(value)


@contextmanager
def _code_replaced(function: Any, replacement: Any) -> Iterator[None]:
    """This reaches callers that have imported the function by name. It keeps its own globals."""
    original, function.__code__ = function.__code__, replacement.__code__
    try:
        yield
    finally:
        function.__code__ = original


def _torchvision_patches(module: torch.nn.Module | None) -> list[Any]:
    if (torchvision := sys.modules.get("torchvision")) is None:
        return []
    if ".".join(torchvision.__version__.split(".")[:2]) not in _TORCHVISION:
        homes = (type(layer).__module__ for layer in (module.modules() if module else ()))
        if any(home.startswith("torchvision.models.detection") for home in homes):
            raise UnsupportedError(
                f"the detectors of torchvision {torchvision.__version__} cannot be traced; install "
                f"a release from {_TORCHVISION[0]} to {_TORCHVISION[-1]}"
            )
        return []
    return [
        _code_replaced(torchvision.ops.boxes.batched_nms, detectors.batched_nms),
        mock.patch.dict(vars(torchvision.ops.poolers), len=_length),
        *detectors.patches(),
        *image_transforms.patches(),
    ]


def _grouped_result(rows: Any, weights: Any, *, out_dtype: Any = None, **others: Any) -> Any:
    """PyTorch's own shape function has the limits of its CUDA kernel, such as bf16 alone."""
    groups = others["offs"].shape if rows.ndim == weights.ndim == 2 else ()
    shape = (*groups, *rows.shape[-weights.ndim : -1], weights.shape[-1])
    return rows.new_empty(shape, dtype=out_dtype)


def _experts_patches() -> list[Any]:
    """transformers has several ways to run experts. The grouped one never branches on data."""
    found = [mock.patch.object(_meta_registrations, "_meta_grouped_mm_common", _grouped_result)]
    if moe := sys.modules.get("transformers.integrations.moe"):
        grouped = moe.grouped_mm_experts_forward
        found.append(mock.patch.object(moe.ExpertsInterface, "get_interface", lambda *_: grouped))
    return found


@contextmanager
def _symbolic_len(module: torch.nn.Module) -> Iterator[None]:
    """In the files that define the model's layers, other than PyTorch's own."""
    scopes = (getattr(layer.forward, "__globals__", {}) for layer in module.modules())
    changed = []
    for scope in scopes:
        if "len" not in scope and not scope.get("__name__", "torch.").startswith("torch."):
            scope["len"] = _length
            changed.append(scope)
    try:
        yield
    finally:
        for scope in changed:
            del scope["len"]


@contextmanager
def standing_in(module: torch.nn.Module | None = None) -> Iterator[None]:
    with ExitStack() as patches:
        for patch in _torchvision_patches(module) + _experts_patches():
            patches.enter_context(patch)
        if module is not None:
            patches.enter_context(_symbolic_len(module))
            patches.enter_context(fixed_settings(module))
        yield
