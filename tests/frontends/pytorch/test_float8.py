"""PyTorch's 8-bit floats, as inputs, weights and results."""

import numpy as np
import pytest
import torch

import terrace
from support.small_types import EVERY_BYTE, boundaries
from terrace.loading import dlpack
from terrace_dialects.dtypes import F32

TYPES = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


class Conversions(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("weight", torch.from_numpy(EVERY_BYTE).view(dtype))

    def forward(self, x, small):
        return x.to(small.dtype), small.float() * self.weight.float(), small.flip(0)


@pytest.mark.parametrize("dtype", TYPES)
def test_conversions_agree_with_eager(dtype):
    module = Conversions(dtype)
    inputs = torch.from_numpy(boundaries(F32)), module.weight.clone()
    results = terrace.compile(module, inputs, cache=False)(*inputs)
    wanted = inputs[0].to(dtype), inputs[1].float() ** 2, inputs[1].float().flip(0).to(dtype)
    for actual, expected in zip(results, wanted, strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.float(), expected.float())


@pytest.mark.parametrize("dtype", [*TYPES, torch.float8_e8m0fnu])
def test_dlpack_names_them(dtype):
    class Lender:
        def __dlpack__(self, stream, **versions):
            return torch.empty(2, dtype=dtype).__dlpack__(**versions)

    assert f"torch.{dlpack.borrow(Lender(), 0).dtype}" == str(dtype)
