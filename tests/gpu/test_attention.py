"""Attention as one kernel, however it is written, against PyTorch in f64."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import terrace
from support.gpu import EMULATED, kernel_calls
from support.onnx_models import parse
from support.torch_models import Function
from terrace.debugging.kernels import describe_kernels
from terrace.loading.accesses import count_accesses

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 2e-6, F64: 1e-13}
LENGTHS = [(77, 77), (1, 1), (513, 513), (1, 513), (77, 130)]
sweep = pytest.mark.sweep


def heads(rows, keys, size, dtype=F16, shared=2, columns=None, batch=1):
    generator = torch.Generator().manual_seed(rows + keys)
    shapes = (2, rows, size), (shared, keys, size), (shared, keys, columns or size)
    return tuple(torch.randn(batch, *shape, generator=generator).to(dtype) for shape in shapes)


def in_f64(function, arguments):
    return function(*(x.double() if x.is_floating_point() else x for x in arguments))


def assert_attends(function, *calls, reference=in_f64, tolerance=None, **options):
    model = terrace.compile(Function(function), calls[0], **options)
    for arguments in calls:
        bound = tolerance or TOLERANCES[arguments[0].dtype]
        ours, expected = model(*arguments), reference(function, arguments).double()
        assert ours.dtype == arguments[0].dtype
        torch.testing.assert_close(ours.double(), expected, rtol=bound, atol=bound, equal_nan=True)
    return model


def allowed(rows, keys):
    """Random, but with whole stages of keys masked at both ends, and a row that sees nothing."""
    mask = torch.rand(1, 1, rows, keys, generator=torch.Generator().manual_seed(keys)) > 0.3
    mask[..., : keys // 3] = mask[..., keys - keys // 4 :] = mask[..., rows // 2, :] = False
    return mask


MASKS = {
    "none": None,
    "causal": None,
    "boolean": allowed,
    "additive": lambda m, n: torch.randn(1, 2, m, n).masked_fill(~allowed(m, n), -math.inf).half(),
    "padding": lambda m, n: (torch.arange(n) <= n // 2).reshape(1, 1, 1, n),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "size"),
    [
        pytest.param(
            kind, size, marks=[sweep] * ((kind, size) not in [("causal", 32), ("additive", 64)])
        )
        for kind in MASKS
        for size in (32, 64, 80, 128)
    ],
)
def test_one_model_serves_every_length(kind, size, gpu):
    def attend(q, k, v, mask=None):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=kind == "causal")

    make = MASKS[kind]
    calls = [(*heads(m, n, size), *([make(m, n)] if make else [])) for m, n in LENGTHS]
    shapes = {"q": (1, 2, "m", size), "k": (1, 2, "n", size), "v": (1, 2, "n", size)}
    if make:
        shapes["mask"] = (*calls[0][3].shape[:2], 1 if kind == "padding" else "m", "n")
    assert len(kernel_calls(Function(attend), calls[0], shapes=shapes)) == 1
    assert_attends(attend, *calls, shapes=shapes, **gpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "size", "columns"),
    [
        (BF16, 40, 24),
        (F32, 20, 10),
        pytest.param(F64, 16, 16, marks=sweep),
        pytest.param(F16, 256, 256, marks=sweep),
        pytest.param(F16, 7, 3, marks=sweep),
        pytest.param(F16, 300, 300, marks=sweep),
    ],
)
def test_other_types_and_sizes_with_grouped_heads(dtype, size, columns, gpu):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, scale=0.1)

    assert_attends(attend, (*heads(70, 200, size, dtype, 1, columns, 2), allowed(70, 200)), **gpu)


@sweep
def test_tf32(gpu):
    attend, options = (
        partial(F.scaled_dot_product_attention, is_causal=True),
        terrace.Options(tf32=True),
    )
    function = lambda q, k, v: attend(q, k, v)  # noqa: E731
    assert_attends(function, heads(130, 130, 64, F32), tolerance=3e-3, options=options, **gpu)


@pytest.mark.slow
def test_a_lone_query_splits_a_growing_cache(gpu):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    calls = [
        (*heads(1, n, 64, shared=1), torch.rand(1, n) < share)
        for n, share in [(77, 0.7), (1, 1), (513, 0.5), (1500, 0)]
    ]
    shapes = {"k": (1, 1, "n", 64), "v": (1, 1, "n", 64), "mask": (1, "n")}
    names = kernel_calls(Function(attend), calls[0], shapes=shapes)
    assert [name.startswith("combine") for name in names] == [False, True]
    assert_attends(attend, *calls, shapes=shapes, **gpu)


def spelled(masking):
    def attend(q, k, v, mask):
        return masking(q @ k.transpose(-1, -2) / 8, mask).softmax(-1) @ v

    return attend


def by_batched_products(q, k, v, mask):
    scores = torch.bmm(q.flatten(0, 1) * 0.125, k.flatten(0, 1).mT).unflatten(0, q.shape[:2])
    weights = (scores + torch.where(mask, 0, -math.inf).to(q.dtype)).flatten(0, 1).softmax(-1)
    return torch.bmm(weights, v.flatten(0, 1)).reshape(q.shape)


def with_repeated_keys(q, k, v, mask):
    k, v = (x[:, :1, None].expand(-1, 1, 2, -1, -1).flatten(1, 2) for x in (k, v))
    weights = (q @ k.mT * 0.125).masked_fill(~mask, -1e4).softmax(-1, dtype=F32)
    return weights.to(q.dtype) @ v


LOWEST = torch.finfo(F16).min
FORMS = {
    "infinite fill": spelled(lambda s, mask: s.masked_fill(~mask, -math.inf)),
    "finite fill": spelled(lambda s, mask: torch.where(mask, s, LOWEST)),
    "finite bias": spelled(lambda s, mask: s + ~mask * s.new_tensor(LOWEST)),
    "soft cap": spelled(lambda s, mask: torch.tanh(s / 2) * 2 + mask.to(s.dtype)),
    "infinite bias, then a fill": spelled(
        lambda s, mask: (s + 1 / mask.to(s.dtype)).masked_fill(~mask, -100)
    ),
    "wide values": lambda q, k, v, mask: (
        (q @ k.mT / 8 + ~mask * q.new_tensor(LOWEST)).float().softmax(-1) @ v.float()
    ).half(),
    "batched products": by_batched_products,
    "repeated keys": with_repeated_keys,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.slow] * (x != "finite bias")) for x in FORMS]
)
def test_a_spelled_out_form_is_one_kernel_and_treats_a_masked_row_as_it_does(form):
    """That is NaN, or an even share for every key, as half precision rounds the scores away."""
    arguments = (*heads(20, 200, 64, batch=2), allowed(20, 200))
    assert len(kernel_calls(Function(FORMS[form]), arguments)) == 1
    eager = lambda function, arguments: function(*arguments)  # noqa: E731
    assert_attends(FORMS[form], arguments, reference=eager, tolerance=5e-3, **EMULATED)


def test_weights_that_are_a_result_too_are_still_computed():
    def attend(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return torch.cat([weights @ v, weights], -1)

    assert_attends(attend, heads(9, 9, 16, F32), tolerance=1e-5, **EMULATED)


def test_a_mask_that_hides_a_nan_key_still_does():
    q, k, v = heads(20, 40, 64)
    k[..., 30:, :] = math.nan
    mask = (torch.arange(40) < 30).expand(1, 1, 20, 40).clone()
    assert_attends(FORMS["infinite fill"], (q, k, v, mask), **EMULATED)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "keys"), [(20, 40), (2, 300)])
def test_a_guard_against_nan_weights_zeroes_every_such_row(rows, keys):
    def attend(q, k, v):
        weights = (q @ k.mT / 8).softmax(-1)
        return weights.masked_fill(weights.isnan(), 0) @ v

    q, k, v = heads(rows, keys, 64)
    q[..., 1, :] = math.nan
    assert kernel_calls(Function(attend), (q, k, v))[0].startswith("attention")
    assert_attends(attend, (q, k, v), **EMULATED)


@pytest.mark.slow
@pytest.mark.parametrize("target", [EMULATED, {}], ids=["gpu", "cpu"])
def test_heads_broadcast_among_all_three(target):
    q, k, v = heads(5, 6, 8, F32)
    for arguments in [(q[:, :1], k, v[:, :1]), (q[0, 0], k[0, 0], v[0])]:
        attend = lambda q, k, v: F.scaled_dot_product_attention(q, k, v)  # noqa: E731
        assert_attends(attend, arguments, **target)


def test_the_onnx_op_with_a_cache_is_causal_from_the_end_of_it():
    graph = """(float16[1,2,5,32] q, float16[1,1,5,32] k, float16[1,1,5,32] v,
                float16[1,1,70,32] pk, float16[1,1,70,32] pv) => (float16[1,2,5,32] y) {
      y = Attention<is_causal = 1>(q, k, v, "", pk, pv)
    }"""
    q, k, v = heads(5, 75, 32, shared=1)
    feed = [x.numpy() for x in (q, k[:, :, 70:], v[:, :, 70:], k[:, :, :70], v[:, :, :70])]
    mask = torch.ones(5, 75, dtype=torch.bool).tril(70)
    expected = F.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), mask, enable_gqa=True
    )
    source = parse(graph, opset=23)
    assert sum("attention" in name for name in kernel_calls(source)) == 1
    np.testing.assert_allclose(terrace.compile(source, **EMULATED)(*feed), expected, atol=2e-3)


@pytest.mark.parametrize("is_causal", [False, True])
def test_masked_stages_of_keys_are_not_read(is_causal):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, *[mask][is_causal:], is_causal=is_causal)

    q, k, v = heads(64, 1024, 32)
    mask = (torch.arange(1024) // 64 == 5).reshape(1, 1, 1, -1)
    model = terrace.compile(Function(attend), (q, k, v, mask), **EMULATED)
    feed = {
        name: x.numpy() for name, x in zip(["q", "k", "v", "mask"], (q, k, v, mask), strict=True)
    }
    copied = sum(x.needed_bytes for x in count_accesses(model, feed) if x.kind == "global copy")
    assert copied == 3 * q.nbytes


def test_a_large_one_is_dense_and_needs_no_arena(tmp_path):
    arguments = tuple(torch.zeros(8, 16, 2048, 64, dtype=F16) for _ in range(3))
    module = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v))
    model = terrace.compile(
        module, arguments, target="cuda", options=terrace.Options(dump_dir=tmp_path)
    )
    kernels = describe_kernels(model)
    assert [(x.architecture, x.local_bytes) for x in kernels] == [("sm_80", 0), ("sm_90", 0)]
    assert min(x.loop.multiply_adds_each for x in kernels) >= 300
    assert "serialized" not in (tmp_path / "ptxas.txt").read_text()
    assert model._manifest.targets[0].summary["arena_bytes"] == 0


@pytest.mark.parametrize("size", [64, *(pytest.param(n, marks=sweep) for n in (32, 128))])
def test_its_loop_has_no_bank_conflicts(size):
    arguments = heads(64, 192, size)
    module = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v))
    model = terrace.compile(module, arguments, target="cuda", emulate=True)
    for kernel in describe_kernels(
        model, dict(zip("qkv", (x.numpy() for x in arguments), strict=True))
    ):
        assert kernel.traffic.main_loop_banks.passes > 0
        assert kernel.traffic.main_loop_banks.conflicts == 0
