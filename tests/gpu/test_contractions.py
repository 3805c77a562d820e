"""Contractions on both families of GPUs, with data that is not symmetric, element for element."""

import re

import pytest
import torch
import torchvision
from torch import nn

import terrace
from support.gpu import compile_text, ptx_of
from support.gpu_kernels import (
    assert_exact,
    no_split_sums,
    tiles_of,
    whole_numbers,
    with_whole_weights,
)
from support.torch_models import Function

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def pair(m, k, n, dtype=F16):
    return whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, 1)


def product(a, b):
    return a @ b


def tiled(module, arguments, **options):
    module = module if isinstance(module, nn.Module) else Function(module)
    return terrace.lower(module, arguments, until="tile", target="cuda", **options)


@pytest.mark.parametrize(
    ("dtype", "tile"), [(F16, (128, 256)), (BF16, (128, 128)), (F32, (64, 64)), (F16, (64, 16))]
)
def test_a_pipeline_with_every_edge_ragged(dtype, tile, gpu):
    with tiles_of(*tile):
        assert_exact(product, pair(131, 584, 264, dtype), tf32=True, **gpu)


def test_a_transposed_left_factor_with_a_short_sum(gpu):
    a, b = whole_numbers((25, 136), F16), whole_numbers((25, 72), F16, 1)
    assert_exact(lambda a, b: a.T @ b, (a, b), **gpu)


def test_symbolic_sizes_that_leave_rows_unaligned(gpu):
    calls = [pair(*sizes) for sizes in [(70, 67, 33), (1, 1, 1), (5, 0, 9), (129, 200, 136)]]
    assert_exact(product, *calls, shapes={"a": ("m", "k"), "b": ("k", "n")}, **gpu)


def test_an_odd_number_of_columns_in_a_tile_wider_than_its_block(gpu):
    layer = with_whole_weights(nn.Linear(40, 151), F16)
    with tiles_of(32, 256):
        assert_exact(layer, (whole_numbers((64, 40), F16),), **gpu)


def test_a_split_sum_with_a_ragged_last_part(gpu):
    arguments = pair(40, 9000, 24)
    assert "@combine" in tiled(product, arguments)
    assert_exact(product, arguments, **gpu)


def test_tf32_rounds_weights_and_inputs_to_nearest(gpu):
    layer = nn.Linear(8, 8, bias=False).requires_grad_(False)
    powers, shift = 2 ** torch.arange(-32.0, 32).view(8, 8), torch.eye(8).roll(1, 1)
    layer.weight.copy_(shift * (1 + 3 * 2.0**-12))
    x = powers * (-1 - 3 * 2.0**-12)
    model = terrace.compile(layer.eval(), (x,), options=terrace.Options(tf32=True), **gpu)
    assert model(x).equal(powers @ shift.T * -((1 + 2.0**-10) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "schedule"),
    [
        (nn.Conv2d(3, 24, 7, 2, 3), "async"),
        (nn.Conv2d(64, 40, 3, 1, 1), "async"),
        (nn.Conv2d(24, 40, 3, 1, 2, 2), "async"),
        (nn.Conv2d(32, 32, 3, 1, 1, groups=4), "async"),
        (nn.Conv2d(10, 32, 3, 1, 1, groups=2), "registers"),
        (nn.Conv2d(48, 48, 3, 2, 1, groups=48), None),
    ],
    ids=["stem", "whole stages", "dilated", "groups", "unaligned groups", "depthwise"],
)
def test_a_convolution_has_no_padded_copy(layer, schedule, gpu):
    layer, shapes = with_whole_weights(layer, F16), {"input": ("n", layer.in_channels, 13, 11)}
    calls = [(whole_numbers((n, layer.in_channels, 13, 11), F16),) for n in (2, 1)]
    assert_exact(layer, *calls, shapes=shapes, **gpu)
    text = tiled(layer, calls[0], shapes=shapes)
    assert re.search(r"call @\w*pad_conv", text)
    assert set(re.findall(r'left = {along = "k", method = "(\w+)', text)) == {schedule} - {None}


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 64), nn.Linear(16, 64)

    def forward(self, input):
        return (self.first(input) + self.second(input)).relu()


def test_a_residual_is_stored_in_half_precision_and_added_in_the_epilogue(gpu):
    module, arguments = with_whole_weights(Shortcut(), F16), (whole_numbers((77, 16), F16),)
    assert_exact(module, arguments, **gpu)
    assert re.findall(r"call @.*-> tensor<77x64x(\w+)>", tiled(module, arguments)) == ["f16"] * 2


def test_the_ptx_that_a_model_keeps_suits_later_gpus(tmp_path):
    model = terrace.compile(Function(product), pair(64, 64, 64), target="cuda:sm_90")
    ptx = ptx_of(model, tmp_path)
    assert ".target sm_80" in ptx and "mma.sync" in ptx and "wgmma" not in ptx


SYNCHRONIZATION = r"gpu\.barrier|nvvm\.(cp\.async\.(wait|commit)|fence|wgmma)|wgmma\.wait_group"


@pytest.mark.parametrize(
    ("architecture", "count"), [("sm_80", 7), pytest.param("sm_90", 12, marks=pytest.mark.slow)]
)
def test_removing_any_wait_fence_or_barrier_is_noticed(architecture, count, tmp_path):
    a, b = pair(128, 704, 128)
    with tiles_of(128, 128), no_split_sums():
        text = terrace.lower(
            Function(product), (a, b), until="vectorize", target=f"cuda:{architecture}"
        )
    torch.testing.assert_close(compile_text(text, tmp_path)(a, b), (a.double() @ b.double()).half())
    lines = text.splitlines()
    first = next(i for i, line in enumerate(lines) if "gpu.func" in line)
    last = next(i for i, line in enumerate(lines) if "gpu.return" in line)
    found = [i for i in range(first, last) if re.search(SYNCHRONIZATION, lines[i])]
    assert len(found) == count
    for i in found:
        # The last wait hands on the totals, so only its instruction can go.
        rest = lines[i].replace("wgmma.wait_group.sync.aligned 0;", "")
        changed = [*lines[:i], "" if rest == lines[i] else rest, *lines[i + 1 :]]
        with pytest.raises(terrace.CompileError, match=r"in block 0 of the kernel matmul"):
            compile_text("\n".join(changed), tmp_path)(a, b)


@pytest.mark.slow
@pytest.mark.parametrize("tf32", [False, True])
def test_a_deformable_convolution_samples_into_shared_memory(tf32, gpu):
    """Offsets by halves of a pixel keep every product exact."""
    layer = with_whole_weights(torchvision.ops.DeformConv2d(12, 20, 3, padding=1), F32)
    x, offsets, mask = (whole_numbers((2, n, 9, 7), F32, n) for n in (12, 18, 9))
    assert_exact(layer, (x, offsets / 2, mask), tf32=tf32, **gpu)
    assert "<2x9x7x9x1x1x1x12xf32>" not in tiled(layer, (x, offsets, mask))
