"""PyTorch's 8-bit floats, as inputs, weights and results."""

import numpy as np
import pytest
import torch

import terrace
from support.small_types import EVERY_BYTE, boundaries
from terrace.loading import dlpack
from terrace_dialects.dtypes import F32


class Conversions(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("weight", torch.from_numpy(EVERY_BYTE).view(dtype))

    def forward(self, x, small):
        updated = small.clone()
        updated[:9] = x[-12:-3]  # Too large for any of the types.
        return x.to(small.dtype), small.float() * self.weight.float(), updated


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2fnuz])
def test_conversions_agree_with_eager(dtype):
    module = Conversions(dtype)
    inputs = torch.from_numpy(boundaries(F32)), module.weight.clone()
    results = terrace.compile(module, inputs, cache=False)(*inputs)
    for actual, expected in zip(results, module(*inputs), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.float(), expected.float())


@pytest.mark.parametrize("form", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_dlpack_names_them(form):
    name = f"float8_{form}"

    class Lender:
        def __dlpack__(self, stream, **versions):
            return torch.empty(2, dtype=getattr(torch, name)).__dlpack__(**versions)

    assert dlpack.borrow(Lender(), 0).dtype == name
