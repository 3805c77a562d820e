"""Keeping sizes known where a trace computes them as tensors."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from terrace.frontends.pytorch.torchscript.operators import call_operator

_PLAIN = (int, float, str, torch.device, type(None))
_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "aten::add": lambda x, other, alpha: x + alpha * other,
    "aten::sub": lambda x, other, alpha: x - alpha * other,
    "aten::rsub": lambda x, other, alpha: other - alpha * x,
    "aten::mul": operator.mul,
    "aten::neg": operator.neg,
    "aten::floor_divide": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::detach": lambda x: x,
}


@contextmanager
def untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class TracedSizes:
    """Tracing turns each size into a tensor. This follows their arithmetic as numbers too.

    Any op is followed on fixed sizes, and integer arithmetic on symbolic ones.
    """

    def __init__(self) -> None:
        self._values = WeakIdKeyDictionary()
        """A symbolic integer, or a real tensor of rank 0."""

    def tensor(self, number: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
        is_float = isinstance(number, float | torch.SymFloat)
        dtype = dtype or (torch.float64 if is_float else None)
        tensor = torch.tensor(number, dtype=dtype)
        if isinstance(number, int | float):
            with untraced():
                self._values[tensor] = torch.tensor(number, dtype=dtype)
        elif isinstance(number, torch.SymInt):
            self._values[tensor] = number
        return tensor

    def _known(self, value: Any) -> Any:
        return self._values.get(value) if isinstance(value, torch.Tensor) else value

    def get(self, value: Any) -> Any:
        """The number that a tensor is known to hold, or else the value itself."""
        known = self._known(value)
        if not isinstance(known, torch.Tensor):
            return value if known is None else known
        with untraced():
            return known.item()

    def follow(self, schema: str, arguments: list[Any], result: Any) -> None:
        name, tensors = schema.partition("(")[0].partition(".")[0], _tensors_in(arguments)
        known, numbers = list(map(self._known, tensors)), list(map(self.get, arguments))
        if name.endswith("_") and tensors:
            self._values.pop(tensors[0], None)
        is_scalar = isinstance(result, torch.Tensor) and result.ndim == 0
        if not is_scalar or not known or any(x is None for x in known) or "rand" in name:
            return
        if all(isinstance(x, torch.Tensor) for x in known):
            real = dict(zip(map(id, tensors), known, strict=True))
            if all(isinstance(x, _PLAIN) or id(x) in real for x in arguments):
                with untraced():
                    given = [real[id(x)].clone() if id(x) in real else x for x in arguments]
                    self._values[result] = call_operator(schema, given)
            return
        if name == "aten::div" and numbers[2:] in (["floor"], ["trunc"]):
            is_floor = numbers[2] == "floor" or all(map(_is_never_negative, numbers[:2]))
            name, numbers = "aten::floor_divide" if is_floor else name, numbers[:2]
        function = _SIZE_ARITHMETIC.get(name.removesuffix("_"))
        are_integers = all(isinstance(n, int | torch.SymInt) for n in numbers)
        if function and are_integers and result.dtype == torch.int64:
            self._values[result] = function(*numbers)


def _tensors_in(arguments: list[Any]) -> list[torch.Tensor]:
    return [value for value in arguments if isinstance(value, torch.Tensor)]


def _is_never_negative(number: Any) -> bool:
    return isinstance(number, int | torch.SymInt) and statically_known_true(number >= 0)
