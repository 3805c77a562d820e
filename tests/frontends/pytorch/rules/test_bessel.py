import numpy as np
import pytest
import scipy.special
import torch
from torch import special

import terrace
from support.torch_cases import SPECIAL, Cases
from support.torch_models import Function

case = Cases("bessel")
pytestmark = pytest.mark.slow

IN_SCIPY = {
    "i0e": scipy.special.i0e,
    "i1": scipy.special.i1,
    "bessel_j1": scipy.special.j1,
    "bessel_y0": scipy.special.y0,
    "modified_bessel_k1": scipy.special.k1,
    "scaled_modified_bessel_k0": scipy.special.k0e,
    "airy_ai": lambda x: scipy.special.airy(x)[0],
}
OTHERS = "i0 i1e bessel_j0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0"
OTHERS += " scaled_modified_bessel_k1 spherical_bessel_j0"


@case(torch.tensor([*SPECIAL, 14.0]))
def functions(x):
    return [getattr(special, name)(x) for name in (*IN_SCIPY, *OTHERS.split())]


def test_each_series_is_precise_up_to_where_the_next_begins():
    """PyTorch's own J, Y and Airy functions have only seven good digits in f64."""
    x = np.array([1e-9, 1.99, 2.01, 2.1, 7.1, 7.4, 12.9, 13.1, 15.9, 16.1, 300.5])
    x = np.concatenate([x, -x])
    module = Function(lambda x: {name: getattr(special, name)(x) for name in IN_SCIPY})
    for name, result in terrace.compile(module, (torch.tensor(x),), cache=False)(x).items():
        np.testing.assert_allclose(result, IN_SCIPY[name](x), rtol=1e-9, err_msg=name)


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
