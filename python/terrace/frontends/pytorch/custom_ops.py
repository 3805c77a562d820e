"""The decompositions that a user gives for PyTorch ops."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from terrace.errors import InputError

Table = dict[torch._ops.OpOverload, Callable[..., Any]]


def _overloads(key: Any) -> list[torch._ops.OpOverload]:
    op = getattr(key, "_opoverload", key)  # What `torch.library.custom_op` returns has one.
    if isinstance(key, str):
        op = torch.ops
        for part in key.replace("::", ".").split("."):
            op = getattr(op, part, None)
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    if not isinstance(op, torch._ops.OpOverload):
        raise InputError(
            f"decompositions has the key {key!r}, which is not a PyTorch op; "
            "name one as in 'aten::lgamma' or torch.ops.aten.lgamma"
        )
    return [op]


def decomposition_table(given: Mapping[Any, Any]) -> Table:
    for key, function in given.items():
        if not callable(function):
            raise InputError(f"the decomposition of {key!r} must be a function of tensors")
    return {op: function for key, function in given.items() for op in _overloads(key)}


class Decomposing(TorchFunctionMode):
    """Replaces custom ops as they are called, so that they need no fake implementation."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._table: dict[Any, Callable[..., Any]] = {}
        for op, function in table.items():
            if op.namespace != "aten":
                is_alone = len(op.overloadpacket.overloads()) == 1
                self._table |= dict.fromkeys([op, op.overloadpacket][: 1 + is_alone], function)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in self._table:
            return function(*args, **(kwargs or {}))
        with self:
            return self._table[function](*args, **(kwargs or {}))
