import pytest
import torch
import torch.nn.functional as F

import terrace
from support.torch_cases import INF, NAN, Cases, aten
from support.torch_models import Function

case = Cases("complex_arithmetic")
Z = "complex64"
FUNCTIONS = """exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
neg reciprocal rsqrt sigmoid exp2 log2 log10""".split()
CUTS = [complex(a, b) for x in (2.0, -2.0, 0.5) for y in (0.0, -0.0) for a, b in ((x, y), (y, x))]


@case(("n", 5, Z), (5, Z), ("n", 1), n=(3, 1))
def arithmetic(z, w, x):
    return (
        torch.sub(z * w + x, w / z, alpha=2j),
        (2 - z * 1j) / 3,
        torch.polar(z.abs(), z.angle() + x.angle()),
        z @ z.mH,
    )


@case(torch.tensor([*CUTS, 0.3 - 1.2j, -3 + 0.7j, 1e-9 + 1e-9j], dtype=torch.complex128), slow=True)
def functions_on_their_branch_cuts(z):
    rows = torch.stack([getattr(torch, name)(z) for name in FUNCTIONS])
    # Each is scaled by its own size, so that the large values do not hide errors in small ones.
    return rows.sgn(), rows.abs().log()


@case(
    torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 0j, complex(INF, NAN), complex(1, NAN)]), slow=True
)
def extremes(z):
    return z.abs().log(), z[:2] / z[:2].conj(), z.isnan(), z.isinf(), z[:2] ** z[2], z[2] ** 2.5


@case((3, 4, Z), (3, 4), slow=True)
def powers_and_comparisons(z, x):
    sparse = z * (x > 0)
    return (
        torch.stack([z**2, z**-3, z**0.5, z**1.3, z**1j, z**x, 2**z, x**1j]),
        aten.add.Scalar(aten.sub.Scalar(aten.mul.Scalar(aten.div.Scalar(z, 2j), 3), 1j), 2, 3),
        torch.stack([sparse == z, sparse != z, sparse == 0, sparse.real != 0j]),
        sparse.logical_xor(sparse.logical_not().logical_and(z).logical_or(sparse.flip(0))),
        (torch.randn(z.shape, dtype=z.dtype) + torch.randn_like(z)).isnan(),
        (sparse.nonzero(), sparse.any(), sparse.any(0), sparse.any((0, 1))),
    )


@case((4, 3, Z), (4, 4, Z), slow=True)
def products_and_sums(z, w):
    return (
        torch.addmm(z, w, z, beta=2j, alpha=0.5) + torch.mm(w, z) + torch.bmm(w[None], z[None]),
        torch.addmv(w[0], w, z[:, 0]) + F.linear(z.T, w, w[1]),
        F.conv1d(z[None], w[..., None], w[0]),
        z.index_add(0, w.real.argmax(0), z, alpha=1j),
        (z.var(1), torch.var_mean(z, 0), z.prod(), z.prod(1, keepdim=True), z.cumprod(1)),
    )


@pytest.mark.slow
def test_the_parts_of_random_numbers_are_independent():
    def draws(z):
        return torch.randn(z.shape, dtype=z.dtype), torch.randn_like(z), torch.rand_like(z)

    zeros = torch.zeros(20_000, dtype=torch.complex64)
    drawn = terrace.compile(Function(draws), (zeros,), cache=False)(zeros)
    for z, variance in zip(drawn, (1 / 2, 1 / 2, 1 / 12), strict=True):
        covariance = torch.view_as_real(z).T.cov() / variance
        torch.testing.assert_close(covariance, torch.eye(2), atol=0.05, rtol=0)


test_matches_eager = case.comparison_test()
test_coverage = pytest.mark.slow(case.coverage_test())
