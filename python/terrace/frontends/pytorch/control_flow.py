"""`torch.cond` and `torch.while_loop`, whose operands include graphs."""

from collections.abc import Callable, Sequence
from typing import Any

from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor

Graph = Callable[[Sequence[Any]], list[Any]]
"""Builds a subgraph on its arguments, at the insertion point."""


def _as_tensors(values: Sequence[Any]) -> list[Tensor]:
    """An integer passes between blocks as a tensor."""
    return [ops.as_tensor(value, dtypes.I64) for value in values]


def _flag(value: Any) -> Tensor:
    return ops.cast(ops.as_tensor(value, dtypes.BOOL), dtypes.BOOL)


def cond(pred: Any, true_fn: Graph, false_fn: Graph, operands: Sequence[Any]) -> list[Tensor]:
    return ops.if_else(
        _flag(pred), lambda: _as_tensors(true_fn(operands)), lambda: _as_tensors(false_fn(operands))
    )


def while_loop(
    cond_fn: Graph, body_fn: Graph, carried_inputs: Sequence[Any], additional_inputs: Sequence[Any]
) -> list[Tensor]:
    def proceeds(values: Sequence[Any]) -> Tensor:
        return _flag(cond_fn([*values, *additional_inputs])[0])

    def step(state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        values = body_fn([*state, *additional_inputs])
        return proceeds(values), _as_tensors(values)

    return ops.loop(proceeds(carried_inputs), _as_tensors(carried_inputs), step)


RULES: dict[str, Callable[..., list[Tensor]]] = {"cond": cond, "while_loop": while_loop}
