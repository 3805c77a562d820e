"""Calls that `torch.export` fails on or misjudges, in spellings that it traces rightly."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from operator import xor
from typing import Any
from unittest import mock

import torch
from torch import Tensor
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


@contextmanager
def respelling() -> Iterator[None]:
    """Each takes the place of the function and the method of its name."""
    allowed = Verifier.allowed_builtin_ops  # Of the operators on sizes, it lacks only `^`.
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.object(Verifier, allowed.__name__, lambda self: [*allowed(self), xor])
        )
        for function in (_masked_select, _unique_consecutive, _narrow, _cov, _corrcoef):
            name = function.__name__.removeprefix("_")
            for owner in (torch, Tensor):
                patches.enter_context(
                    mock.patch.object(owner, name, _bound(function, getattr(owner, name)))
                )
        yield


def _bound(function: Function, original: Function) -> Function:
    """Unlike a `partial`, this can be a method."""
    return lambda *args, **kwargs: function(original, *args, **kwargs)
