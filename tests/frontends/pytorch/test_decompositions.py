"""Ops that are said in other ops, calls that are respelled, and the overloads of torch.compile."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support.torch_cases import aten
from support.torch_models import assert_matches_eager, assert_same, tensor


def test_copies_of_views():
    def calls(x):
        written = x.clone()
        written.as_strided((2, 2), (5, 2), 1).mul_(3)
        return (
            [
                torch.view_copy(x.T, [2, 10]),
                torch.view_copy(x, torch.int32),
                x.narrow_copy(1, 1, 2),
            ],
            [torch.permute_copy(x, [1, 0]), torch.select_copy(x, 0, -1), torch.detach_copy(x)],
            [torch.slice_copy(x, 1, 1, None, 2), torch.as_strided_copy(x, (2, 3), (1, 2), 3)],
            [*torch.split_copy(x, 3), *torch.unbind_copy(x), written, x.clone().copy_(2)],
        )

    assert_matches_eager(calls, (tensor(4, 5),))


def test_products_and_pools():
    def calls(x, w, samples):
        pool = F.fractional_max_pool2d_with_indices
        return (
            [F.bilinear(x, x[:, :4], w, x[0, :2]), x[:, :4].addbmm(w.mT[:, :3], w, beta=2)],
            [x.dist(x[0], 3), F.rrelu(x), aten.embedding_renorm(x, torch.tensor([2, 0, 2]), 1, 2)],
            pool(w[None], (2, 2), output_size=(3, 2), _random_samples=samples),
        )

    assert_matches_eager(calls, (tensor(3, 5), tensor(2, 5, 4), tensor(1, 2, 2).sigmoid()))


def test_products_of_integers_drop_the_fractions_of_their_factors():
    def calls(x):
        m, factors = x[0], {"beta": 1.6, "alpha": -2.7}
        products = [m.addmm(m, m, **factors), m[0].addmv(m, m[1], **factors)]
        return products, m.addbmm(x, x, **factors), x.baddbmm(x, x, **factors)

    assert_matches_eager(calls, (tensor(2, 3, 3, dtype="int32"),))


def test_calls_that_export_misjudges():
    def calls(x, start):
        return (
            [x[0].masked_select(x > -9), x.sign().unique_consecutive(dim=-1), x.corrcoef()],
            [x.narrow(1, start, 2), x[:, start.item() :], x.cov(aweights=x[0].abs())],
        )

    x = tensor(3, 5)
    assert_matches_eager(calls, (x, torch.tensor(-3)), (x, torch.tensor(1)))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="terrace", fullgraph=True, **options)


@pytest.mark.slow
@torch.no_grad()
def test_the_fast_paths_of_transformer_layers():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval()
    attention = encoder.layers[0].self_attn

    def calls(x, padding):
        return encoder(x, src_key_padding_mask=padding), attention(x, x, x, padding)

    inputs = tensor(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]])
    assert_same(compiled(calls)(*inputs), calls(*inputs))


@pytest.mark.slow
def test_overloads_that_only_torch_compile_uses():
    def calls(x, n):
        return (
            F.interpolate(x, size=(3, 2), mode="bilinear", antialias=True),
            [F.interpolate(x, scale_factor=1.05, mode=mode) for mode in ("nearest", "bilinear")],
            x.clone().addcmul_(x, x, value=0.3) + (n & 5) * (n | 8) - (n ^ 6),
        )

    fast, x = compiled(calls, dynamic=True), tensor(1, 1, 7, 5)
    for n in (7, 12):
        assert_same(fast(x, n), calls(x, n))
