"""An eager form of `terrace::sweep`, which stands for a recurrent layer in a trace."""

import torch
from torch.nn import functional as F


def _step(
    cell: str, new: torch.Tensor, recalled: torch.Tensor, state: list[torch.Tensor]
) -> list[torch.Tensor]:
    total = new + recalled
    if cell == "lstm":
        admit, keep, candidate, show = total.chunk(4, 1)
        memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return [show.sigmoid() * memory.tanh(), memory]
    if cell == "gru":
        reset, update, _ = total.sigmoid().chunk(3, 1)
        candidate = (new.chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh()
        return [(state[0] - candidate) * update + candidate]
    return [total.tanh() if cell == "rnn_tanh" else total.relu()]


def sweep(
    cell: str,
    inputs: torch.Tensor,
    state: list[torch.Tensor],
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    projection: torch.Tensor | None,
) -> list[torch.Tensor]:
    outputs = inputs.new_empty(len(inputs), *state[0].shape)
    for number, new in enumerate(inputs):
        hidden, *rest = _step(cell, new, F.linear(state[0], weight, bias), state)
        outputs[number] = hidden = hidden if projection is None else F.linear(hidden, projection)
        state = [hidden, *rest]
    return [outputs, *state]
