"""Models that read a few rows of their last products, against the whole computation."""

import re

import pytest
import torch
from torch.nn import functional as F

import terrace
from support.arrays import random
from support.onnx_models import assert_matches_reference, parse
from support.torch_models import Function, assert_matches_eager, tensor

SHAPES = {"x": ("b", "n", 16)}
W, V = tensor(16, 16) / 4, tensor(16, 16, seed=1) / 4
READS = {
    "first": lambda y: y[:, 0],
    "last": lambda y: y[:, -1],
    "last three": lambda y: y[:, -3:],
}


def layer(x, **masks):
    """Its linear layer merges the batch with the rows, as GPT-2's does."""
    heads = x.unflatten(-1, (2, 8)).transpose(1, 2)
    queries = (x @ V).unflatten(-1, (2, 8)).transpose(1, 2)
    seen = F.scaled_dot_product_attention(queries, heads, heads, **masks).transpose(1, 2)
    return F.layer_norm(x + (seen.reshape(-1, 16) @ W).view(x.shape), (16,))


def causal(x):
    return layer(x, is_causal=True)


def biased(x):
    return layer(x, attn_mask=x[:, None, :, :1] * x[:, None, None, :, 0])


def products(text):
    return re.findall(r'"terrace.(?:matmul|attention)".*-> (tensor<.*?>)', text)


def has_only_a_few_rows(text):
    return products(text) and not any(re.search(r'"(b \* )?n"', x) for x in products(text))


@pytest.mark.parametrize(
    ("model", "read"),
    [
        (causal, "last three"),
        pytest.param(causal, "last", marks=pytest.mark.slow),
        pytest.param(biased, "first", marks=pytest.mark.slow),
    ],
)
def test_a_layer_computes_only_the_tokens_that_are_read(model, read):
    def whole(x):
        return READS[read](model(x))

    calls = [(tensor(b, n, 16),) for b, n in ((2, 9), (1, 1), (3, 2), (1, 70))]
    text = terrace.lower(Function(whole), calls[0], shapes=SHAPES, until="simplify")
    assert has_only_a_few_rows(text)
    assert_matches_eager(whole, *calls, shapes=SHAPES)


def test_rows_that_lead_a_merged_axis():
    def whole(x):
        return (x.flatten(0, 1) @ W).view(x.shape).softmax(-1)[2:4]

    x = tensor(9, 5, 16)
    assert products(terrace.lower(Function(whole), (x,), until="simplify")) == ["tensor<10x16xf32>"]
    assert_matches_eager(whole, (x,))


def test_a_tensor_that_is_read_along_two_axes_is_computed_whole():
    def whole(x):
        y = (x @ W).unflatten(0, (4, 4))
        return (y + y.transpose(0, 1))[1]

    assert_matches_eager(whole, (tensor(16, 16),))


def test_a_missing_row_is_an_error_before_it_is_read():
    def whole(x):
        return torch.tanh(x @ W)[:, 2]

    model = assert_matches_eager(whole, (tensor(2, 9, 16),), (tensor(2, 3, 16),), shapes=SHAPES)
    with pytest.raises(terrace.InputError):
        model(tensor(2, 2, 16))


def test_a_head_that_moves_does_not_take_the_last_layers_precision():
    values, words, x = tensor(128, 32), tensor(128, 64, seed=1), tensor(9, 128)

    def heads(x):
        value, logits = x @ values, x @ words
        return value[-1], logits

    options = terrace.Options(weights="int8")
    both, alone = (
        terrace.compile(Function(f), (x,), options=options) for f in (heads, lambda x: x @ words)
    )
    assert torch.equal(both(x)[1], alone(x))


def gathering(index):
    graph = f"""(float[b, n, 16] x) => (float[b, 16] y) {{
        i = Constant<value_int = {index}>()
        p = MatMul(x, w)
        y = Gather<axis = 1>(p, i)
    }}"""
    return parse(graph, w=W.numpy())


@pytest.mark.parametrize("index", [0, -1])
def test_onnx_gathers_one_end(index):
    assert has_only_a_few_rows(terrace.lower(gathering(index), until="simplify"))
    feeds = [{"x": random((2, n, 16), "float32")} for n in (1, 7)]
    assert_matches_reference(gathering(index), *feeds)


def test_an_index_that_may_be_out_of_range_is_still_reported():
    with pytest.raises(terrace.InputError, match="out of range"):
        terrace.compile(gathering(3))(random((2, 3, 16), "float32"))
