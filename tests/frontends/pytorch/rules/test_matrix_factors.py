import pytest
import torch
from torch import linalg

import terrace
from support.torch_cases import NAN, Cases
from support.torch_models import assert_matches_eager, tensor

case = Cases("matrix_factors")


@case((2, 4, 3), dtypes="complex128", slow=True)
def reflections(a):
    packed, scales = torch.geqrf(a)
    return (
        linalg.qr(a),
        linalg.householder_product(packed, scales),
        torch.ormqr(packed, scales, a.mT, left=False, transpose=True),
        linalg.matrix_exp(a[:, :3] * 3),
    )


@case((2, 4, 3), dtypes="float64", slow=True)
def singular_functions(a):
    fit = linalg.lstsq(a, a[..., 0] ** 2, driver="gelsd")
    return tuple(fit), linalg.polar(a), linalg.matrix_sqrth(a.mT @ a)


@case((2, 3, 3), dtypes="complex128", slow=True)
def eigenpairs(a):
    """An eigenvector's phase is arbitrary."""
    values, vectors = linalg.eigh(a, "U")
    return values, vectors.abs()


def test_singular_vectors_are_orthogonal_whatever_the_rank():
    def factors(a):
        left, values, right = linalg.svd(a)
        is_orthogonal = [(x.mT @ x - torch.eye(x.shape[-1])).abs() < 1e-6 for x in (left, right)]
        return values, (left * values[:, None]) @ right[:, :3], is_orthogonal

    full = tensor(3, 4)
    batch = torch.stack([full, full[:, :1] @ full[:1], torch.zeros(3, 4), torch.eye(3, 4)])
    compiled = assert_matches_eager(factors, (batch,), (batch * 1e30,))
    assert all(x.all() for x in compiled(batch)[2])
    with pytest.raises(terrace.InputError, match="NaN or infinity"):
        compiled(batch * NAN)


test_matches_eager = case.comparison_test()
test_coverage = pytest.mark.slow(case.coverage_test())
