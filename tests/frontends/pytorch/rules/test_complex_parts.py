import pytest
import torch
import torch.nn.functional as F

from support.torch_cases import Cases, aten

case = Cases("complex_parts")
Z = "complex64"


@case((4, 3, 2))
def pairs_and_lazy_conjugates(x):
    z = torch.view_as_complex(x)
    changed = z.clone()
    changed.imag.add_(1)
    return (
        torch.view_as_real(z.mH.resolve_conj()),
        z.conj().imag,
        torch.conj_physical(torch.complex(x[:1, :, 0], x[..., 1])),
        changed,
        x.cdouble(),
        z.to(torch.float64),
        (z * (x[..., 0] > 0)).bool(),
    )


@case(("n", 4, Z), ("n", 4), n=(3, 2), slow=True)
def views_and_joins(z, x):
    return (
        aten._unsafe_view(z.view(-1, 2, 2).permute(2, 0, 1).clone().reshape(-1), [-1, 4]),
        z[None].squeeze(0)[None].squeeze((0,)).repeat(1, 2).flip(1).split([3, 5], 1),
        torch.rand(2, dtype=z.dtype).isnan() | torch.rand_like(z[0, :2]).isnan(),
        aten.alias(z[:, 1:2].detach()).expand(-1, 3),
        torch.cat([z, x]).unfold(1, 2, 2),
        z.slice_scatter(z[:, :2], 1, 2).select_scatter(z[:, 0], 1, 1),
        z[:2].diagonal_scatter(z[:2].diagonal(1), 0),
        torch.where(x > 0, z, 2j).masked_fill(x > 1, 1 - 1j),
        z.clone().copy_(x),
        F.pad(z, (1, 2), value=3),
        z.sum() + z.mean() + z.sum(0) + z.mean(0) + z.cumsum(1),
    )


@case((2, 4, Z), (2, 4), slow=True)
def made_and_indexed(z, x):
    index = (x > 0).long()
    order, blank = x[0].argsort(), torch.empty(2, dtype=z.dtype)
    return (
        torch.full((2,), 1 + 2j) + torch.full_like(z, 3j)[0, :2] + aten.fill(blank, 1j),
        torch.empty_strided((2,), (1,), dtype=z.dtype).zero_() + torch.empty_like(blank).zero_(),
        z.index_select(1, order).gather(1, index)[:, order],
        z.scatter(0, index[:1], z).scatter(0, index[1:], 2j).scatter_add(0, index, z),
        z.index_copy(1, order, z).index_fill(1, order[:1], 1j).index_fill(1, order[3:], z[0, 0]),
        z.index_put((index[0],), z[1], accumulate=True).put(order, z[0]),
        z.masked_select(x[0] > 0),
        z.masked_scatter(x > 0, z),
        aten.unfold_backward(z, [6], 0, 4, 2),
        F.fold(z.T, (2, 3), 2),
    )


@case((1, 1, 3, 3, 3, Z), slow=True)
def borders(z):
    images = z[0, 0], z[0], z
    modes = "reflect", "replicate"
    return [F.pad(x, (1, 2) * (x.ndim - 2), mode) for x in images for mode in modes]


test_matches_eager = case.comparison_test()
test_coverage = pytest.mark.slow(case.coverage_test())
