"""LSTM, GRU and RNN layers as native loops, so that a sequence's length can be symbolic.

PyTorch's own tracing unrolls them, which fixes the length. While a model is traced, each layer
and direction becomes one product for all inputs, and then the op `terrace::sweep`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.nn import functional as F

from terrace.frontends.pytorch.registry import Node, rule
from terrace_dialects import composites, ops
from terrace_dialects.tensor import Tensor

_LINEAR = torch.ops.aten.linear.default
"""Called as an op, it is traced without guards on the sizes that PyTorch's kernel asks about."""

_LIBRARY = torch.library.Library("terrace", "FRAGMENT")
_LIBRARY.define(
    "sweep(str cell, Tensor inputs, Tensor[] initial, Tensor weight, Tensor? bias, "
    "Tensor? projection) -> Tensor[]"
)


@torch.library.register_fake("terrace::sweep", lib=_LIBRARY)
def _swept(cell: str, inputs: torch.Tensor, initial: Sequence[torch.Tensor], *others: Any) -> Any:
    """Every step's hidden values, then the last state."""
    steps, batch, _ = inputs.shape
    last = [inputs.new_empty(batch, part.shape[1]) for part in initial]
    return [inputs.new_empty(steps, *last[0].shape), *last]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [ops.narrow(x, 1, number * width, width) for number in range(count)]


def _tanh(x: Tensor) -> Tensor:
    return ops.elementwise("tanh", x)


def _lstm(new: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
    admit, keep, candidate, show = _gates(recalled + new, 4)
    memory = composites.sigmoid(keep) * state[1] + composites.sigmoid(admit) * _tanh(candidate)
    return [composites.sigmoid(show) * _tanh(memory), memory]


def _gru(new: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
    reset, update, _ = map(composites.sigmoid, _gates(recalled + new, 3))
    candidate = _tanh(_gates(new, 3)[2] + reset * _gates(recalled, 3)[2])
    return [(state[0] - candidate) * update + candidate]


_CELLS: dict[str, Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda new, recalled, state: [_tanh(recalled + new)],
    "rnn_relu": lambda new, recalled, state: [composites.relu(recalled + new)],
}
"""From the products of a step's input and of the hidden values, and the state, the next state."""


@rule("terrace::sweep")
def sweep(
    node: Node,
    cell: str,
    inputs: Tensor,
    initial: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
) -> list[Tensor]:
    steps, batch, _ = inputs.shape
    inputs, weight = node.operand(inputs), ops.transpose(node.operand(weight), [1, 0])
    narrowing = None if projection is None else ops.transpose(node.operand(projection), [1, 0])

    def step(trip: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        recalled = ops.matmul(state[0], weight)
        recalled = recalled if bias is None else recalled + node.operand(bias)
        hidden, *rest = _CELLS[cell](ops.gather(inputs, trip, 0, wrap=False), recalled, state)
        hidden = hidden if narrowing is None else ops.matmul(hidden, narrowing)
        return [hidden, *rest], [hidden]

    first = [ops.conform(node.operand(x), (batch, x.shape[1]), "the state") for x in initial]
    last, outputs = ops.counted_loop(steps, first, step)
    return [*outputs, *last]


def layers(
    cell: str,
    input: torch.Tensor,
    hx: Any,
    params: Sequence[torch.Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[torch.Tensor, ...]:
    """The parameters after `cell` are those of `aten.lstm.input` and its kin."""
    x = input.transpose(0, 1) if batch_first else input
    initial, directions = (hx if cell == "lstm" else [hx]), (2 if bidirectional else 1)
    each, finals = len(params) // (num_layers * directions), []
    for layer in range(num_layers):
        if layer and train and dropout:
            x = F.dropout(x, dropout)
        halves = []
        for is_backward in range(directions):
            index = layer * directions + is_backward
            input_weight, weight, *rest = params[index * each : (index + 1) * each]
            input_bias, bias = rest[:2] if has_biases else (None, None)
            inputs = _LINEAR(x.flip(0) if is_backward else x, input_weight, input_bias)
            state, projection = [part[index] for part in initial], rest[-1] if each % 2 else None
            outputs, *last = torch.ops.terrace.sweep(cell, inputs, state, weight, bias, projection)
            halves.append(outputs.flip(0) if is_backward else outputs)
            finals.append(last)
        x = torch.cat(halves, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


@contextmanager
def as_loops() -> Iterator[None]:
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    with ExitStack() as patches:
        for cell in _CELLS:
            op, loops = getattr(torch.ops.aten, cell).input, partial(layers, cell)
            patches.callback(op._dispatch_cache.clear)
            patches.enter_context(mock.patch.dict(op.py_kernels, {composite: loops}))
            patches.enter_context(mock.patch.dict(decomposition_table, {op: loops}))
            op._dispatch_cache.clear()
        yield
