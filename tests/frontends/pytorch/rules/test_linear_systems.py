import pytest
import torch
from torch import linalg

import terrace
from support.torch_cases import Cases
from support.torch_models import assert_matches_eager, tensor

case = Cases("linear_systems")


def positive(a):
    return a @ a.mH + torch.eye(a.shape[-1])


@case((3, 4, 4), (4, 2), dtypes="float64", slow=True)
def systems(a, b):
    packed, pivots = linalg.lu_factor(a)
    return (
        linalg.inv_ex(a),
        linalg.solve(a, b[:, 0]),
        linalg.lu_solve(packed, pivots, b.mT, left=False),
        torch.lu_unpack(packed, pivots),
        linalg.lu(b),
        linalg.slogdet(a),
    )


@case((2, 3, 3), dtypes="complex128", slow=True)
def complex_systems(a):
    return linalg.det(a), linalg.solve(a, a.mT, left=False)


@case((2, 4, 4), (4, 2), dtypes="complex128", slow=True)
def triangles(a, b):
    upper = linalg.cholesky(positive(a), upper=True)
    return (
        upper,
        torch.cholesky_solve(b, upper, upper=True),
        torch.cholesky_inverse(upper.mH),
        linalg.solve_triangular(a, b.mT, upper=True, left=False, unitriangular=True),
        torch.triangular_solve(b, a, transpose=True),
    )


def test_a_matrix_that_has_no_inverse_or_no_root_is_an_error():
    def solve(homographies, covariance):
        return linalg.inv(homographies), linalg.cholesky(covariance)

    swap = torch.tensor([[0.0, 2, 5], [3, 0, 7], [0, 0, 1]])
    good, covariance = torch.stack([swap, tensor(3, 3)]), positive(tensor(32, 32))
    shapes = {"homographies": ("b", 3, 3)}
    compiled = assert_matches_eager(
        solve, (good, covariance), (good[:0], covariance), shapes=shapes
    )
    with pytest.raises(terrace.InputError, match=r"linalg\.inv: the matrix is singular: element 3"):
        compiled(torch.stack([swap, swap * torch.tensor([1, 1, 0])]), covariance)
    covariance[4, 4] = -1
    with pytest.raises(terrace.InputError, match=r"not positive-definite.*order 5"):
        compiled(good, covariance)


@pytest.mark.slow
def test_a_multivariate_normal():
    def density(mean, covariance, x):
        return torch.distributions.MultivariateNormal(mean, covariance).log_prob(x)

    assert_matches_eager(density, (tensor(3), positive(tensor(3, 3)), tensor(5, 3)))


test_matches_eager = case.comparison_test()
test_coverage = pytest.mark.slow(case.coverage_test())
