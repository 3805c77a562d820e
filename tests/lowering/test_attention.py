"""Attention in blocks on the CPU."""

import pytest
import torch
import torch.nn.functional as F

import terrace
from support.torch_models import Function, tensor


def spelled(q, k, v, mask):
    k, v = (x.repeat_interleave(2, 1) for x in (k, v))
    scores = q @ k.transpose(-1, -2) * 0.2 + torch.where(mask, 0, torch.finfo(q.dtype).min)
    return scores.softmax(-1) @ v


FORMS = {
    "causal": lambda q, k, v, mask: F.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    ),
    "masked": lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
    "spelled": spelled,
}
SHAPES = {"q": (2, 4, "m", 40), "k": (2, 2, "n", 40), "v": (2, 2, "n", 72), "mask": ("m", "n")}


def arguments(m, n, dtype):
    """The mask hides a first block of keys, a middle one, and all from the first query."""
    mask = tensor(m, n, seed=3) > -1
    mask[:, 128:192] = mask[0] = False
    mask[:, :64] &= n < 100
    sizes = [(2, 4, m, 40), (2, 2, n, 40), (2, 2, n, 72)]
    return *(tensor(*size, seed=i).to(dtype) for i, size in enumerate(sizes)), mask


@pytest.mark.parametrize(
    ("form", "dtype", "target"),
    [
        ("causal", torch.float32, "cpu"),
        ("masked", torch.float32, "cpu:x86-64-v3"),
        ("spelled", torch.float32, "cpu"),
        pytest.param("masked", torch.bfloat16, "cpu:x86-64-v2", marks=pytest.mark.slow),
    ],
)
def test_any_number_of_queries_and_keys(form, dtype, target, tmp_path):
    module = Function(FORMS[form])
    model = terrace.compile(module, arguments(5, 70, dtype), shapes=SHAPES, target=target)
    for m, n in [(1, 1), (2, 65), (3, 300), (4, 64), (101, 259)]:
        given = arguments(m, n, dtype)
        tolerance = {} if dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
        torch.testing.assert_close(model(*given), module(*given), **tolerance)
    feed = {port.name: x for port, x in zip(model.inputs, given, strict=True)}
    assert "attention" in " ".join(x.kernel for x in model.profile(feed, runs=1).kernels)
