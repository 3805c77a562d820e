"""`torch.cond` and `torch.while_loop`, and numbers that are read from tensors."""

import pytest
import torch
from torch import nn

import terrace
from support.torch_models import Function, assert_matches_eager, tensor


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        def positive(x):
            inner = torch.cond(x.max() > 2.5, torch.sin, torch.cos, (x,))
            return self.layer(inner), x.sum(0)

        y, total = torch.cond(x.sum() > 0, positive, lambda x: (x * 2, x.amax(0)), (x,))
        return y, total, torch.cond(x.shape[0] > 2, torch.neg, torch.exp, (x,))


def test_nested_branches_with_weights_and_a_symbolic_size():
    calls = [(tensor(n, 4) * 0.1 + shift,) for n, shift in ((3, 1), (1, -1), (5, 3))]
    assert_matches_eager(Gated(), *calls, shapes={"x": ("n", 4)})


def test_branches_that_differ_in_size():
    def function(x):
        kept = torch.cond(x[0] > 0, lambda x: x[x > 1], lambda x: x[:2].clone(), (x,))
        return kept * 2, torch.ones(kept.shape[0])

    rows = [1.0, 2, 3, 4], [-1.0, 2, 3, 4], [0.5, 0, 0, 0]
    assert_matches_eager(function, *((torch.tensor(row),) for row in rows))


def test_a_loop_runs_as_often_as_its_data_says():
    def halve(x, limit):
        def body(count, x):
            return count + 1, x / 2

        return torch.while_loop(lambda count, x: x.sum() > limit, body, (torch.tensor(0), x))

    calls = [(torch.full((n,), 9.0), torch.tensor(limit)) for n, limit in ((3, 1.0), (7, 99.0))]
    assert_matches_eager(halve, *calls, shapes={"x": ("n",)})


def test_a_loop_carries_an_integer():
    def add_rows(x):
        def body(i, total):
            return i + 1, total + x[:, 0] * i

        return torch.while_loop(lambda i, _: i < x.shape[0], body, (0, x[:, 1].clone()))[1]

    assert_matches_eager(add_rows, (tensor(3, 2),), (tensor(6, 2),), shapes={"x": ("n", 2)})


def test_a_refusal_inside_a_branch_names_its_op():
    def forward(x):
        return torch.cond(x.sum() > 0, lambda x: x + x.hash_tensor(), torch.cos, (x,))

    with pytest.raises(terrace.UnsupportedError, match=r"hash_tensor.*\n.*test_control_flow.py"):
        terrace.compile(Function(forward), (tensor(3),))


def test_sizes_that_are_computed_in_floats_round_as_they_do_in_python():
    def function(x):
        n = len(x)
        return torch.ones(torch.sym_int(n * (100 / n))), x[: torch.sym_int(n * 0.7)]

    assert int(11 * (100 / 11)) == 100 and int(97 * (100 / 97)) == 99
    assert_matches_eager(function, *((tensor(n),) for n in (11, 97, 90)), shapes={"x": ("n",)})


def test_a_branch_on_data_is_told_what_to_try():
    with pytest.raises(terrace.UnsupportedError, match=r"test_control_flow.py:\d+.*torch.cond"):
        terrace.compile(Function(lambda x: x if x.sum() > 0 else -x), (tensor(3),))


def test_a_size_that_pytorch_has_fixed_is_fixed_for_later_ops():
    calls = [(tensor(2, n),) for n in (6, 5)]
    assert_matches_eager(lambda x: x[:, :4].unbind(1), *calls, shapes={"x": (2, "n")})
