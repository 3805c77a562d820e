"""Calls that `torch.export` fails on or misjudges, in spellings that it traces rightly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import xor
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.verifier import Verifier

from terrace.frontends.pytorch import free_sizes, numerical_calls

Function = Callable[..., Any]


def _masked_select(input: Tensor, mask: Tensor, **others: Any) -> Tensor:
    """Export assumes that no more are selected than the input has before it is broadcast."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask), **others)


def _unique_consecutive(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Export gives a negative `dim` a result of the wrong rank."""
    if (kwargs.get("dim") or 0) < 0:
        kwargs["dim"] += input.ndim
    return torch.unique_consecutive(input, *args, **kwargs)


def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    return torch.narrow(input, dim, start.item() if isinstance(start, Tensor) else start, length)


_SPELLINGS: dict[Function, Function] = {
    **dict.fromkeys([torch.masked_select, Tensor.masked_select], _masked_select),
    **dict.fromkeys([torch.unique_consecutive, Tensor.unique_consecutive], _unique_consecutive),
    **dict.fromkeys([torch.narrow, Tensor.narrow], _narrow),
    **numerical_calls.SPELLINGS,
}


@contextmanager
def respelling() -> Iterator[None]:
    """It extends export's own table, which reaches callers that imported a function by name."""
    override, allowed = _NonStrictTorchFunctionHandler._override, Verifier.allowed_builtin_ops

    def respell(handler: Any, function: Function, args: Any, kwargs: Any) -> Any:
        if ours := _SPELLINGS.get(function) or free_sizes.spelling(function, args, kwargs):
            return ours, args, kwargs
        return override(handler, function, args, kwargs)

    with (
        mock.patch.object(_NonStrictTorchFunctionHandler, "_override", respell),
        # Of the operators on sizes, it lacks only this one.
        mock.patch.object(Verifier, "allowed_builtin_ops", lambda self: [*allowed(self), xor]),
        # A distribution branches on whether its parameters are valid. Dynamo turns that off too.
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
    ):
        yield
