"""Branches and loops that are decided when the model runs, as PyTorch's higher-order ops.

Those trace a function of tensors and sizes alone, so what a block captures is passed to it.
"""

from collections.abc import Callable, Iterable, Sequence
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


def _storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


class Aliases:
    """A block's results are copies. So where one could have been an operand, neither may change."""

    def __init__(self) -> None:
        self._versions: list[tuple[torch.Tensor, int]] = []

    def freeze(self, values: Iterable[Any]) -> None:
        self._versions += [(x, x._version) for x in values if isinstance(x, torch.Tensor)]

    def check(self) -> None:
        if any(tensor._version != version for tensor, version in self._versions):
            raise CannotInterpret(
                "it changes in place a tensor that passes into or through a branch or loop which "
                "depends on data or on a symbolic size; compute a new tensor instead"
            )


class _Captures:
    def __init__(self, closure: Closure) -> None:
        self._leaves, self._layout = pytree.tree_flatten(closure)
        self._operands = {id(leaf): leaf for leaf in self._leaves if _is_operand(leaf)}
        self.operands = tuple(self._operands.values())
        self.passed_on: dict[int, Any] = {}
        """Operands that a result shares memory with, and those results' positions."""
        self.sharing: set[int] = set()

    def run(self, block: Callable[[Closure], list[Any]], operands: Sequence[Any]) -> list[Any]:
        inner = dict(zip(self._operands, operands, strict=True))
        leaves = [inner.get(id(leaf), leaf) for leaf in self._leaves]
        closure = pytree.tree_unflatten(leaves, self._layout)
        unchanged = Aliases()
        unchanged.freeze(operands)
        results = block(closure)
        unchanged.check()
        outer = {id(own): self._operands[key] for key, own in inner.items()}
        for position, leaf in enumerate(pytree.tree_leaves(results)):
            if isinstance(leaf, torch.Tensor) and (key := id(_storage(leaf))) in outer:
                self.passed_on[id(outer[key])] = outer[key]
                self.sharing.add(position)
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
    aliases: Aliases,
) -> list[Any]:
    captures, results = _Captures(closure), _Results()
    tensors = torch.ops.higher_order.cond(
        condition,
        lambda *operands: results.pack(captures.run(first, operands)),
        lambda *operands: results.pack(captures.run(second, operands)),
        captures.operands,
    )
    aliases.freeze([*captures.passed_on.values(), *(tensors[i] for i in captures.sharing)])
    return results.unpack(tensors)


def loop(
    progress: tuple[Any, Any, Any],
    carried: Sequence[Any],
    body: Callable[[Closure, list[Any]], list[Any]],
    closure: Closure,
    aliases: Aliases,
) -> list[Any]:
    """`progress` is the next trip's number, the limit on it, and whether the loop goes on."""
    captures, state = _Captures(closure), _Results()
    initial = (*map(_as_tensor, progress), *state.pack(carried))
    count = len(initial) - len(progress)

    def goes_on(trip: Any, limit: Any, proceeds: Any, *others: Any) -> torch.Tensor:
        return (trip < limit) & proceeds

    def step(trip: Any, limit: Any, _: Any, *others: Any) -> tuple[torch.Tensor, ...]:
        arguments = [trip.item(), *state.unpack(others[:count])]
        unchanged = Aliases()
        unchanged.freeze(others[:count])
        proceeds, *values = captures.run(lambda inner: body(inner, arguments), others[count:])
        unchanged.check()
        return trip + 1, limit.clone(), _as_tensor(proceeds), *state.pack(values)

    final = torch.ops.higher_order.while_loop(goes_on, step, initial, captures.operands)
    # After no trips, the results are the very tensors that went in.
    aliases.freeze([*pytree.tree_leaves(carried), *captures.passed_on.values(), *final])
    return state.unpack(final[len(progress) :])
