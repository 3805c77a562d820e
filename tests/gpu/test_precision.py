"""`Options(precision=...)` rounds the factors of contractions, and nothing else."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import terrace
from support.gpu import EMULATED, kernel_calls, ptx_of
from support.torch_models import Function, tensor

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}


class Network(nn.Module):
    """With a residual and a concatenation, whose f32 values are needed beside rounded ones."""

    def __init__(self):
        super().__init__()
        self.stem, self.left = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Conv2d(32, 8, 1)

    def forward(self, x, rounded=lambda x: x):
        def conv(layer, x):
            return F.conv2d(rounded(x), rounded(layer.weight), layer.bias, padding=layer.padding)

        x = conv(self.stem, x).relu()
        return conv(self.head, torch.cat([conv(self.left, x) + x, x.sigmoid()], 1))


@pytest.mark.slow
@pytest.mark.parametrize("target", [EMULATED, {}], ids=["gpu", "cpu"])
@pytest.mark.parametrize("precision", TYPES)
def test_it_gives_what_rounding_the_factors_does(precision, target):
    torch.manual_seed(0)
    module, x = Network().eval().requires_grad_(False), tensor(2, 3, 9, 9)
    ours = terrace.compile(module, (x,), options=terrace.Options(precision=precision), **target)(x)
    expected = module(x, lambda x: x.to(TYPES[precision]).float())
    assert ours.dtype == torch.float32
    assert (ours - expected).norm() < 0.1 * (module(x) - expected).norm()


@pytest.mark.slow
def test_a_transformer_uses_tensor_cores_and_rounds_in_the_kernels_that_it_has(tmp_path):
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(32, 2, 48) for _ in range(2)]
    module = nn.Sequential(nn.LayerNorm(32), *layers).eval().requires_grad_(False)
    x, options = tensor(20, 2, 32), terrace.Options(precision="f16")
    assert len(kernel_calls(module, (x,), options=options)) == 1 + 2 * 7
    model = terrace.compile(module, (x,), options=options, **EMULATED)
    torch.testing.assert_close(model(x), module(x), rtol=5e-3, atol=5e-3)
    kernels = ptx_of(model, tmp_path).split(".entry ")[1:]
    products = [x for x in kernels if re.match(r"\w*(matmul|attention)", x)]
    assert len(products) >= 5
    assert all(".f32.f16.f16.f32" in kernel for kernel in products)


def test_a_model_in_half_precision_is_not_rounded_again():
    module, x = nn.Linear(8, 8).half().eval(), tensor(8, 8).half()
    options = terrace.Options(precision="bf16")
    assert "bf16>" not in terrace.lower(module, (x,), until="simplify", options=options)


def test_a_chain_of_products_after_a_concatenation():
    module = Function(lambda x, y, w: torch.cat([x, y], -1) @ w @ w @ w @ w)
    arguments = tensor(4, 8), tensor(4, 8, seed=1), tensor(16, 16) / 4
    model = terrace.compile(module, arguments, options=terrace.Options(precision="f16"))
    torch.testing.assert_close(model(*arguments), module(*arguments), rtol=1e-2, atol=1e-2)


def test_an_outer_product_stays_exact():
    module, arguments = Function(lambda a, b: a @ b), (tensor(8, 1), torch.arange(4096.0)[None])
    model = terrace.compile(module, arguments, options=terrace.Options(precision="bf16"))
    assert torch.equal(model(*arguments), module(*arguments))


def test_verify_allows_for_the_rounding():
    module, x = nn.Linear(64, 8).eval(), tensor(8, 64)
    assert terrace.verify(module, (x,), options=terrace.Options(precision="bf16"), **EMULATED)


def test_an_unknown_precision_is_refused():
    with pytest.raises(
        terrace.InputError, match="precision must be 'f16', 'bf16' or None, not 'fp16'"
    ):
        terrace.Options(precision="fp16")
