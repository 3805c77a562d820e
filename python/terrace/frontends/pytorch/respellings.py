"""Calls that `torch.export` fails on or misjudges, in spellings that it traces rightly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import xor
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.verifier import Verifier

Function = Callable[..., Any]


def _masked_select(original: Function, input: Tensor, mask: Tensor, **others: Any) -> Tensor:
    """Export assumes that no more are selected than the input has before it is broadcast."""
    return original(*torch.broadcast_tensors(input, mask), **others)


def _unique_consecutive(original: Function, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Export gives a negative `dim` a result of the wrong rank."""
    if (kwargs.get("dim") or 0) < 0:
        kwargs["dim"] += input.ndim
    return original(input, *args, **kwargs)


def _narrow(original: Function, input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    return original(input, dim, start.item() if isinstance(start, Tensor) else start, length)


def _cov(
    original: Function,
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """PyTorch's own branches on the weights' values, even if there are none."""
    rows = input.reshape(1, -1) if input.ndim < 2 else input
    rows = rows if rows.is_floating_point() or rows.is_complex() else rows.float()
    weights = torch.ones(rows.shape[1], dtype=rows.dtype.to_real(), device=rows.device)
    for given in (fweights, aweights):
        if given is not None:
            torch._assert_async((given >= 0).all(), "the weights of cov cannot be negative")
            weights = weights * given.to(weights.dtype)
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / (total - lost).relu()).squeeze()


def _corrcoef(original: Function, input: Tensor) -> Tensor:
    if input.is_complex():
        return original(input)
    covariance = _cov(torch.cov, input)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)


_RESPELLINGS: dict[Function, Function] = {
    getattr(owner, function.__name__.removeprefix("_")): function
    for function in (_masked_select, _unique_consecutive, _narrow, _cov, _corrcoef)
    for owner in (torch, Tensor)
}


@contextmanager
def respelling() -> Iterator[None]:
    """It extends export's own table. A mode of ours would become the place of every op's guards."""
    override, allowed = _NonStrictTorchFunctionHandler._override, Verifier.allowed_builtin_ops

    def respell(handler: Any, function: Function, args: Any, kwargs: Any) -> Any:
        if function in _RESPELLINGS:
            return partial(_RESPELLINGS[function], function), args, kwargs
        return override(handler, function, args, kwargs)

    with (
        mock.patch.object(_NonStrictTorchFunctionHandler, "_override", respell),
        # Of the operators on sizes, it lacks only this one.
        mock.patch.object(Verifier, "allowed_builtin_ops", lambda self: [*allowed(self), xor]),
    ):
        yield
