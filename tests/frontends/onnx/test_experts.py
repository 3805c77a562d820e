"""ONNX Runtime's mixtures of experts."""

import numpy as np
import pytest

from support.arrays import random
from support.onnx_calls import call
from support.onnx_contrib import check, some_bytes

UP, GATED, DOWN = (random(shape) / 4 for shape in [(4, 64, 32), (4, 128, 32), (4, 32, 64)])
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1, "k": 2}
FEEDS = [{"x": random((2, n, 32)), "logits": random((2 * n, 4), seed=1)} for n in (1, 9)]


def mixture(*weights, **attributes):
    return call("MoE", "x", "logits", *weights, **attributes)


def test_each_token_goes_through_the_experts_that_it_chose():
    biases = random((4, 64)), random((4, 32))
    check([mixture(UP, biases[0], DOWN, biases[1], k=2, activation_type="gelu")], *FEEDS)


@pytest.mark.slow
def test_gated_and_quantized_experts():
    def quantized(bits, blocks=(), zeros=(), **attributes):
        first = some_bytes(4, 128, 4 * bits), random((4, 128, *blocks[:1])) / 2**bits
        second = some_bytes(4, 32, 8 * bits), random((4, 32, *blocks[1:])) / 2**bits
        inputs = *first, random((4, 128)), *second, *[""] * 4, *zeros
        return call("QMoE", "x", "logits", *inputs, expert_weight_bits=bits, **SWIGLU, **attributes)

    clamped = {"swiglu_limit": 0.5, "activation_alpha": 1.7, "activation_beta": 1.0}
    calls = [
        mixture(GATED, "", DOWN, **SWIGLU, **clamped),
        quantized(8),
        quantized(4),
        quantized(4, (2, 4), [some_bytes(4, 128, 1), some_bytes(4, 32, 2)], block_size=16),
    ]
    check(calls, *FEEDS)


@pytest.mark.slow
def test_experts_with_a_third_matrix_as_in_mixtral():
    def formula(x, logits):
        tokens, shares = x.reshape(-1, 32), np.exp(logits)
        shares[logits < np.sort(logits)[:, -2:-1]] = 0
        gates, values = (tokens @ w.swapaxes(1, 2) for w in (GATED[:, :64], GATED[:, 64:]))
        y = gates / (1 + np.exp(-gates)) * values @ DOWN.swapaxes(1, 2)
        return [((y * shares.T[..., None]).sum(0) / shares.sum(1)[:, None]).reshape(x.shape)] * 2

    calls = [
        mixture(GATED[:, :64], "", DOWN, "", GATED[:, 64:], **SWIGLU | {"activation_type": "silu"}),
        mixture(GATED, "", DOWN, **SWIGLU | {"swiglu_fusion": 2}),
    ]
    check(calls, FEEDS[1], formula=formula)
