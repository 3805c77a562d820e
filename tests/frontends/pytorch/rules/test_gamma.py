import pytest
import sympy
import torch
from torch import special

import terrace
from support.torch_cases import SPECIAL, Cases
from support.torch_models import Function, assert_each_matches_eager

case = Cases("gamma")
pytestmark = pytest.mark.slow

SPREAD = [1e-30, 1e-5, 0.9999, 2, 9.99, 10.01, 300.5, 1e6, 1e20, -7.1, -40.25]


@case((7,))
def functions(x):
    return x.lgamma(), x.digamma(), x.polygamma(0), x.abs().igamma(x * x), x.igammac(x * x)


@case((3,))
def sums(x):
    return special.zeta(x * x + 2, x.abs()), special.zeta(2, x.abs()), special.zeta(x * x + 2, 3)


def test_small_results_keep_their_precision():
    def calls(x, a):
        near = 2e5 + a * 100
        return (
            [x.lgamma(), x.digamma(), a.polygamma(3), (0.25 - a).polygamma(2)],
            [a[:, None].igamma(x[1:]), a[2:, None].igammac(x[1:]), near.igammac(near[:, None])],
        )

    shapes = torch.tensor([0, 1e-12, 0.5, 1, 7, 300, 2e5], dtype=torch.float64)
    x = torch.tensor([*SPECIAL, *SPREAD], dtype=torch.float64)
    assert_each_matches_eager(calls, x, shapes, rtol=1e-5, atol=1e-300)


def test_the_upper_tail_of_a_tiny_shape():
    """PyTorch's own cancels near x = 1. The tail is the shape times an exponential integral."""
    x = torch.tensor([1e-5, 0.5, 0.9999, 1, 2.5, 10], dtype=torch.float64)
    expected = x.new_tensor([1e-12 * float(sympy.expint(1, n)) for n in x.tolist()])
    tail = terrace.compile(Function(lambda x: torch.full_like(x, 1e-12).igammac(x)), (x,))
    torch.testing.assert_close(tail(x), expected, rtol=1e-5, atol=0)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
