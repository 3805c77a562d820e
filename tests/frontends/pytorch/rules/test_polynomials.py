import pytest
import torch
from torch import special

from support.torch_cases import NAN, Cases, families

case = Cases("polynomials")
pytestmark = pytest.mark.slow

NAMES = sorted({name.split(".")[1].removeprefix("special_") for name in families()["polynomials"]})


@case(torch.tensor([NAN, -1, -0.3, 0, 0.7, 1, 1.25]), torch.tensor([[-1], [0], [1], [2], [7]]))
def recurrences(x, n):
    return [getattr(special, name)(*form) for name in NAMES for form in ((x, n), (x, 3), (0.5, n))]


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
