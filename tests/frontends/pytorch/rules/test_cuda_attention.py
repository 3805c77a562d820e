"""The CPU has none of these ops, so each case traces them, and runs their ordinary forms."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import terrace
from support.torch_cases import Cases, aten
from support.torch_models import Function, tensor

case = Cases("cuda_attention")
QUERIES, KEYS = (1, 4, "q", 8), (1, 4, "k", 8)


def from_the_end(q, k):
    rows, columns = q.shape[2], k.shape[2]
    return attend(q, k, k + 1, torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows))


@case(QUERIES, KEYS, q=(3, 1), k=(5, 9))
def flash(q, k):
    if not torch.compiler.is_exporting():
        grouped = attend(q, k[:, :2], k[:, 2:], scale=0.3, enable_gqa=True)
        return grouped, attend(k, k, k + 1, is_causal=True), from_the_end(q, k)
    op = aten._scaled_dot_product_flash_attention
    grouped = op(q, k[:, :2], k[:, 2:], scale=0.3)[0]
    return grouped, op(k, k, k + 1, 0.0, True)[0], op(q, k, k + 1, 0.0, True)[0]


@case((1, 4, 3, 8), (1, 4, 5, 8), (1, 4, 3, 5))
def efficient_and_cudnn(q, k, bias):
    if not torch.compiler.is_exporting():
        return [attend(q, k, k + 1, bias), attend(q, k, k + 1, is_causal=True)] * 2
    ops = aten._scaled_dot_product_efficient_attention, aten._scaled_dot_product_cudnn_attention
    forms = (bias, False), (None, False, 0.0, True)
    return [op(q, k, k + 1, *form)[0] for op in ops for form in forms]


@case((1, 4, 3, 8), (1, 4, 5, 8))
def with_heads_inside(q, k):
    if not torch.compiler.is_exporting():
        return [attend(q, k, k + 1), attend(q, k, k + 1, is_causal=True), from_the_end(q, k)]
    operands = [x.transpose(1, 2) for x in (q, k, k + 1)] + [None] * 5
    op = aten._efficient_attention_forward
    return [op(*operands, 0.0, mask)[0].transpose(1, 2) for mask in range(3)]


def test_the_results_that_serve_gradients_are_refused():
    module = Function(lambda q: aten._scaled_dot_product_flash_attention(q, q, q)[1])
    with pytest.raises(terrace.UnsupportedError, match="result number 1"):
        terrace.compile(module, (tensor(1, 2, 3, 8),))


test_matches_eager = case.comparison_test()
test_every_rule_has_a_case = case.coverage_test()
