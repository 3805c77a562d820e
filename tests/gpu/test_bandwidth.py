"""What speed in a map or a reduction rests on: each byte moves once, in wide accesses."""

import re

import pytest
import torch
from torch import nn

import terrace
from support.gpu import EMULATED, ptx_of
from support.gpu_kernels import assert_exact, whole_numbers
from support.onnx_models import parse
from support.torch_models import assert_matches_eager, tensor
from terrace.loading.accesses import count_accesses

FUNCTIONS = {
    "map": lambda x: nn.functional.gelu(x),
    "transpose": lambda x: x.T * 2,
    "softmax": lambda x: x.softmax(1),
    "norm": lambda x: nn.functional.layer_norm(x, x.shape[1:]),
    "transposed norm": lambda x: nn.functional.layer_norm(x.view(8, 8, -1), [1024]).transpose(0, 1),
    "column sums": lambda x: x.sum(0, keepdim=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_input_is_read_once_in_whole_sectors(name, dtype):
    x = tensor(64, 1024, dtype=dtype)
    model = assert_matches_eager(FUNCTIONS[name], (x,), **EMULATED)
    accesses = [a for a in count_accesses(model, {"x": x}) if a.kind.startswith("global")]
    assert {(a.kernel, a.width) for a in accesses} == {(accesses[0].kernel, 16)}
    assert 32 * sum(a.sectors for a in accesses if a.kind == "global load") == x.nbytes


def test_a_symbolic_length_is_read_widely_wherever_it_is_aligned():
    calls = [(whole_numbers((5, m), torch.float32),) for m in (64, 1, 67)]
    shapes = {"x": (5, "m")}
    model = assert_exact(lambda x: x - x.amax(1, keepdim=True), *calls, shapes=shapes, **EMULATED)
    for (x,), widths in ((calls[0], {16}), (calls[2], {4, 16})):
        accesses = count_accesses(model, {"x": x})
        assert len({a.kernel for a in accesses}) == 1
        assert {a.width for a in accesses if a.kind.startswith("global")} == widths


@pytest.mark.parametrize("shape", [(300_007,), ("n",)])
def test_many_blocks_share_one_long_sum(shape):
    lengths = [300_007, *[0, 1, 400_000] * (shape == ("n",))]
    calls = [(whole_numbers((n,), torch.float32),) for n in lengths]
    model = assert_exact(lambda x: x.sum(), *calls, shapes={"x": shape}, **EMULATED)
    assert any(a.kernel.startswith("combine") for a in count_accesses(model, {"x": calls[0][0]}))


@pytest.mark.parametrize(("rows", "is_wide"), [(1000, False), (2**24, True)])
def test_indices_are_divided_in_64_bits_only_where_they_need_them(rows, is_wide, tmp_path):
    source = parse(f"(float[{rows},1000] x, float[1000] b) => (float[n,m] y) {{ y = Add(x, b) }}")
    ptx = ptx_of(terrace.compile(source, target="cuda:sm_80"), tmp_path)
    assert bool(re.search(r"(mul\.hi|div|rem)\.[su]64", ptx)) == is_wide
