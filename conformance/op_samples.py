"""The operators in PyTorch's OpInfo database, their samples, and what eager PyTorch gives."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

_NUMBER_TYPES = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}
_UNINITIALIZED = ("resize_", "resize_as_")
"""Beside those that the database marks."""


@cache
def database() -> dict[str, Any]:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    from torch.testing._internal import common_methods_invocations as module

    # Its random operators would reseed the generator, which no tracer can follow.
    module.wrapper_set_seed = _call
    return {info.full_name.removeprefix("torch.ops.aten."): info for info in module.op_db}


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _as_tensor(result: Any) -> torch.Tensor:
    for kinds, dtype in _NUMBER_TYPES.items():
        if isinstance(result, kinds):
            return torch.scalar_tensor(result, dtype=dtype)
    return result


class Call:
    """An operator with a sample's other arguments, as a function from tensors to tensors."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self.function = function
        self.leaves, self.layout = pytree.tree_flatten(
            arguments, is_leaf=lambda x: isinstance(x, torch.Size)
        )
        self.places = [at for at, x in enumerate(self.leaves) if isinstance(x, torch.Tensor)]

    def inputs(self) -> list[torch.Tensor]:
        """Copies, since an operator may change them."""
        return [self.leaves[at].detach().clone() for at in self.places]

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        leaves = list(self.leaves)
        for at, tensor in zip(self.places, tensors, strict=True):
            leaves[at] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, self.layout)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        return [_as_tensor(result) for result in results if result is not None]


@dataclass(frozen=True)
class Sample:
    number: int
    """Its position among all the samples of its operator."""
    call: Call
    expected: list[torch.Tensor]
    is_arbitrary: bool
    """Whether its values are random or uninitialized."""

    def in_f64(self) -> list[torch.Tensor] | None:
        """The results with far less rounding, if PyTorch can compute them."""
        wide = [x.double() if x.is_floating_point() else x for x in self.call.inputs()]
        with suppress(Exception):
            results = self.call(wide)
            if [x.shape for x in results] == [x.shape for x in self.expected]:
                return results
        return None


def _spread(count: int) -> Iterator[int]:
    """Every number below `count`, in an order whose first few lie far apart."""
    golden = (5**0.5 - 1) / 2
    return iter(sorted(range(count), key=lambda number: (number + 1) * golden % 1))


def samples_of(name: str, dtype: torch.dtype, limit: int) -> list[Sample]:
    """Up to `limit` of the samples that eager PyTorch runs. They are the same on every run."""
    info, chosen = database()[name], list[Sample]()
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        given = list(info.sample_inputs("cpu", dtype))
        for number in _spread(len(given)):
            if len(chosen) == limit:
                break
            sample, state = given[number], torch.get_rng_state()
            call = Call(info.op, ((sample.input, *sample.args), sample.kwargs))
            try:
                expected = call(call.inputs())
            except Exception:
                continue
            is_random = not torch.equal(state, torch.get_rng_state())
            is_arbitrary = is_random or info.has_nondeterministic_output or name in _UNINITIALIZED
            if expected:
                chosen.append(Sample(number, call, expected, is_arbitrary))
    return sorted(chosen, key=lambda sample: sample.number)
