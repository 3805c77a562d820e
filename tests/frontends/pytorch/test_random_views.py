"""Seeded random programs of views and in-place updates, whose symbolic sizes are called at 1."""

import random

import pytest
import torch

from support.torch_models import assert_matches_eager, tensor

VIEWS = [
    lambda x, axis: x.transpose(axis, -1),
    lambda x, axis: x.movedim(axis, 0),
    lambda x, axis: x.movedim(axis, 0)[::2],
    lambda x, axis: x.movedim(axis, 0)[-1:],
    lambda x, axis: x.movedim(axis, 0)[:2],
    lambda x, axis: x.select(axis, 0).unsqueeze(0),
    lambda x, axis: x.diagonal(0, axis, axis - 1).unsqueeze(axis),
]
COPIES = [
    lambda x, axis: x.flip(axis),
    lambda x, axis: x.cumsum(axis),
    lambda x, axis: x.roll(1, axis),
    lambda x, axis: torch.cat([x, x * 2], axis),
    lambda x, axis: x - x.amax(axis, keepdim=True),
    lambda x, axis: x @ x.mT,
]
UPDATES = [
    lambda x, axis: x.mul_(-0.5),
    lambda x, axis: x.add_(x.mean(axis, keepdim=True)),
    lambda x, axis: x.copy_(x.flip(axis)),
    lambda x, axis: x.masked_fill_(x > 0.5, 0.25),
    lambda x, axis: x.__setitem__((slice(None), [0]), x[:, -1:] + 1),
    lambda x, axis: x.__setitem__((..., -1), x[..., 0] * 3),
    lambda x, axis: x.index_add_(axis, torch.tensor([0]), x.sum(axis, keepdim=True)),
]


def program(seed):
    def run(x):
        choices, pool = random.Random(seed), [x + 1]
        for kind in choices.choices([VIEWS, COPIES, UPDATES], [3, 1, 3], k=12):
            result = choices.choice(kind)(choices.choice(pool[-3:]), choices.randrange(3))
            pool += [] if kind is UPDATES else [result]
        return [item.reshape(-1) for item in pool]

    return run


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n > 0)) for n in range(4)]
)
def test_a_random_program(seed):
    shapes = [(1, 3, 1), (4, 3, 5), (1, 3, 2), (2, 3, 1)]
    calls = [(tensor(*shape),) for shape in shapes[seed % 2 :] + shapes[:1]]
    assert_matches_eager(program(seed), *calls, shapes={"x": ("n", 3, "m")})
