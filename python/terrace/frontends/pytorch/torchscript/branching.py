"""Branches and loops that are decided when the model runs, as PyTorch's higher-order ops.

Those trace a function of tensors and sizes alone, so what a block captures is passed to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from terrace.frontends.pytorch.torchscript.operators import CannotInterpret

Closure = dict[int, Any]


def depends_on_data(condition: Any) -> bool:
    return isinstance(condition, torch.SymBool) and has_free_unbacked_symbols(condition)


def _is_operand(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.SymInt)


class InlineConstants(TorchFunctionMode):
    """Builds tensors from numbers by ops. PyTorch cannot functionalize a subgraph's constants."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.tensor:
            return _built(args[0]).to((kwargs or {}).get("dtype") or _default_type(args[0]))
        return function(*args, **(kwargs or {}))


def _built(data: Any) -> torch.Tensor:
    return torch.stack(list(map(_built, data))) if isinstance(data, list) else _as_tensor(data)


def _default_type(data: Any) -> torch.dtype:
    dtype = _built(data).dtype
    return torch.get_default_dtype() if dtype.is_floating_point else dtype


class _Captures:
    def __init__(self, closure: Closure) -> None:
        self._leaves, self._layout = pytree.tree_flatten(closure)
        self._operands = {id(leaf): leaf for leaf in self._leaves if _is_operand(leaf)}
        self.operands = tuple(self._operands.values())

    def run(self, block: Callable[[Closure], list[Any]], operands: Sequence[Any]) -> list[Any]:
        inner = dict(zip(self._operands, operands, strict=True))
        leaves = [inner.get(id(leaf), leaf) for leaf in self._leaves]
        closure = pytree.tree_unflatten(leaves, self._layout)
        results = block(closure)
        if list(map(id, pytree.tree_leaves(closure))) != list(map(id, leaves)):
            raise CannotInterpret(
                "it changes a list or a dict, and depends on data or on a symbolic size; "
                "collect into a tensor instead, or fix that size in `shapes`"
            )
        return results


_NUMBER_TYPES: dict[Any, torch.dtype] = {
    bool | torch.SymBool: torch.bool,
    int | torch.SymInt: torch.int64,
    float | torch.SymFloat: torch.float64,
}


class _Results:
    """Values as the distinct, contiguous tensors that may leave a block, and back."""

    def __init__(self) -> None:
        self._form: tuple[list[bool], Any] | None = None

    def pack(self, values: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        leaves, layout = pytree.tree_flatten(list(values))
        form = [isinstance(leaf, torch.Tensor) for leaf in leaves], layout
        if self._form not in (None, form):
            raise CannotInterpret("it depends on data, and its paths give different kinds of value")
        self._form = form
        return tuple(map(_as_tensor, leaves))

    def unpack(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        assert self._form
        are_tensors, layout = self._form
        leaves = [x if kept else x.item() for x, kept in zip(tensors, are_tensors, strict=True)]
        return pytree.tree_unflatten(leaves, layout)


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.clone(memory_format=torch.contiguous_format)
    for kinds, dtype in _NUMBER_TYPES.items():
        if isinstance(value, kinds):
            return torch.scalar_tensor(value, dtype=dtype)
    raise CannotInterpret(
        f"it depends on data, and gives {value!r}, which is not a tensor or number"
    )


def if_else(
    condition: torch.SymBool,
    first: Callable[[Closure], list[Any]],
    second: Callable[[Closure], list[Any]],
    closure: Closure,
) -> list[Any]:
    captures, results = _Captures(closure), _Results()
    return results.unpack(
        torch.ops.higher_order.cond(
            condition,
            lambda *operands: results.pack(captures.run(first, operands)),
            lambda *operands: results.pack(captures.run(second, operands)),
            captures.operands,
        )
    )


def loop(
    progress: tuple[Any, Any, Any],
    carried: Sequence[Any],
    body: Callable[[Closure, list[Any]], list[Any]],
    closure: Closure,
) -> list[Any]:
    """`progress` is the next trip's number, the limit on it, and whether the loop goes on."""
    captures, state = _Captures(closure), _Results()
    initial = (*map(_as_tensor, progress), *state.pack(carried))
    count = len(initial) - len(progress)

    def goes_on(trip: Any, limit: Any, proceeds: Any, *others: Any) -> torch.Tensor:
        return (trip < limit) & proceeds

    def step(trip: Any, limit: Any, _: Any, *others: Any) -> tuple[torch.Tensor, ...]:
        arguments = [trip.item(), *state.unpack(others[:count])]
        proceeds, *values = captures.run(lambda inner: body(inner, arguments), others[count:])
        return trip + 1, limit.clone(), _as_tensor(proceeds), *state.pack(values)

    final = torch.ops.higher_order.while_loop(goes_on, step, initial, captures.operands)
    return state.unpack(final[len(progress) :])
