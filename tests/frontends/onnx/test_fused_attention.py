"""ONNX Runtime's attention ops. Forms that its CPU kernels lack are compared with a formula."""

import numpy as np
import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

import terrace
from support.arrays import random
from support.onnx_calls import call
from support.onnx_contrib import check, microsoft

W, BIAS = random((12, 24), seed=7) / 3, random((24,), seed=8)


def arrays(**shapes):
    return {name: random(shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}


def mask(*shape):
    return np.int32(random(shape, "bool") | (np.arange(shape[-1]) == 0))


def attention(*others, **attributes):
    return call("Attention", "x", W, *others, num_heads=2, **attributes)


def multi_head(*inputs, **attributes):
    return call("MultiHeadAttention", *inputs, num_heads=2, **attributes)


def heads(x):
    return x.reshape(*x.shape[:2], 2, -1).transpose(0, 2, 1, 3)


def projected(x):
    return map(heads, np.split(x @ W + BIAS, 3, -1))


def attended(q, k, v, visible=True, bias=0):
    scores = np.where(visible, q @ k.swapaxes(2, 3) / 2 + bias, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = weights / weights.sum(-1, keepdims=True) @ v
    return y.transpose(0, 2, 1, 3).reshape(len(q), q.shape[2], -1)


def test_attention_with_a_padded_batch_and_a_past():
    def feed(b, s, p):
        floats = arrays(x=(b, s, 12), past=(2, b, 2, p, 4), added=(1, 2, s, s))
        return floats | {"ends": np.int32([s, 1, 2][:b]), "keys": mask(b, s + p)}

    calls = [
        attention(BIAS, "ends", "", "added", qkv_hidden_sizes=[6, 6, 12], scale=0.3),
        attention(BIAS, "keys", "past", outputs=2, unidirectional=1),
    ]
    check(calls, feed(3, 5, 0), feed(2, 1, 7), feed(1, 3, 4))


@pytest.mark.slow
def test_attention_with_each_other_kind_of_mask():
    feed = arrays(x=(2, 5, 12)) | {"keys": mask(2, 5), "pairs": mask(2, 5, 5)}
    feed["keys"][1] = 0
    calls = [
        attention(BIAS, np.int32([4, 5, 0, 2])),
        attention(BIAS, np.int32([4, 2, 0, 5, 10, 0, 5, 10])),
        attention(BIAS, "keys", mask_filter_value=-2.0),
        attention(BIAS, "pairs", outputs=2),
    ]
    check(calls, feed)


@pytest.mark.slow
def test_attention_that_turns_its_heads_or_shares_a_buffer():
    def turned(x, start):
        angles = np.outer(start + np.arange(x.shape[2]), [1, 0.01]).astype(np.float32)
        pairs = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    def formula(x, buffer, length, square):
        (q, k, v), total = projected(x), length + x.shape[1]
        present = buffer.copy()
        present[:, :, :, length:total] = turned(k, length), v
        seen = np.tri(x.shape[1], total, length, bool) & (square[..., length:total, :total] > 0)
        return [attended(turned(q, length), *present[:, :, :, :total], seen), present]

    options = {"do_rotary": 1, "past_present_share_buffer": 1, "unidirectional": 1}
    calls = [attention(BIAS, "square", "buffer", "", "length", outputs=2, **options)]
    feeds = [
        arrays(x=(2, s, 12), buffer=(2, 2, 2, 9, 4))
        | {"length": np.array(length, np.int32), "square": mask(2, 1, 9, 9)}
        for s, length in [(4, 0), (1, 4), (3, 6)]
    ]
    compiled = check(calls, *feeds, formula=formula)
    with pytest.raises(terrace.InputError, match="10 keys do not fit in a cache of 9"):
        compiled.run(feeds[2] | {"length": np.array(7, np.int32)})


@pytest.mark.slow
def test_multi_head_attention():
    def feed(b, s, n, p):
        floats = arrays(q=(b, s, 8), k=(b, n, 8), v=(b, n, 12), own=(b, s, 8), added=(b, 1, s, n))
        floats |= arrays(cached=(b, 2, n, 4), past_k=(b, 2, p, 4), past_v=(b, 2, p, 4))
        return floats | {"keys": mask(b, n), "ends": np.int32([n, 2][:b]), "all": mask(b, s, p + s)}

    calls = [
        multi_head("q", "k", "v", random((28,)), "keys", "added", scale=0.7),
        multi_head("q", "cached", "cached", "", "ends"),
        multi_head("q", "k", "k", unidirectional=1),
        multi_head(
            "q", "own", "q", BIAS, "all", "", "past_k", "past_v", outputs=3, unidirectional=1
        ),
    ]
    compiled = check(calls, feed(2, 3, 3, 2), feed(1, 1, 6, 4))
    with pytest.raises(terrace.InputError, match="3 queries for 5 new keys"):
        compiled.run(feed(2, 3, 5, 2))


@pytest.mark.slow
def test_packed_forms_and_scores_of_multi_head_attention():
    def formula(q, qkv, kv, buffer):
        own = qkv + BIAS.reshape(3, 2, 4).swapaxes(0, 1)
        k, v = kv.transpose(3, 0, 2, 1, 4)
        written = np.concatenate([buffer[:, :, :2], heads(q), buffer[:, :, 5:]], 2)
        return [
            attended(*own.transpose(3, 0, 2, 1, 4)),
            *(attended(heads(q), k, v), k, v, heads(q) @ k.swapaxes(2, 3) / 2),
            *(attended(heads(q), written[:, :, :5], written[:, :, :5]), written),
        ]

    calls = [
        multi_head("qkv", "", "", BIAS),
        multi_head("q", "kv", outputs=4),
        multi_head("q", "q", "q", "", "", "", "buffer", "buffer", np.int32([2]), outputs=2),
    ]
    feed = arrays(q=(2, 3, 8), qkv=(2, 3, 2, 3, 4), kv=(2, 5, 2, 2, 4), buffer=(2, 2, 7, 4))
    check(calls, feed, formula=formula)


@pytest.mark.slow
def test_tokens_without_their_padding():
    def formula(x, lengths):
        kept = np.arange(x.shape[1]) < lengths[:, None]
        offsets = np.int32([*np.flatnonzero(kept), *np.flatnonzero(~kept)]).reshape(kept.shape)
        y = attended(*projected(x), kept[:, None, None])
        plain = attended(*[heads(x[..., :8])] * 3, kept[:, None, None])
        starts, most = np.int32([0, *lengths.cumsum()]), lengths.max(keepdims=True)
        return [
            x[kept],
            offsets,
            starts,
            most,
            y[kept],
            y * kept[..., None],
            x[kept, :8],
            plain[kept],
        ]

    calls = [
        call("RemovePadding", "x", "lengths", outputs=4),
        call("PackedAttention", "y0_0", W, BIAS, "y0_1", "y0_2", num_heads=2),
        call("RestorePadding", "y1_0", "y0_1"),
        call("Slice", "y0_0", [0], [8], [1]),
        call("PackedMultiHeadAttention", *["y3_0"] * 3, "", "y0_1", "y0_2", num_heads=2),
    ]
    check(calls, arrays(x=(3, 4, 12)) | {"lengths": np.int32([1, 4, 2])}, formula=formula)


def test_relative_position_biases():
    table, eco_a = random((32, 2)), random((1, 2, 1, 1))
    weights, bias = random((4, 6)), random((6,))

    def formula(q, length):
        ahead = torch.arange(int(length)) - torch.arange(int(length))[:, None]
        buckets = (T5Attention._relative_position_bucket(ahead, both) for both in (True, False))
        first, second = (table[bucket].transpose(2, 0, 1)[None] for bucket in buckets)
        terms = (heads(q + BIAS[:8]) @ weights + bias).reshape(2, 2, -1, 2, 3).sum(-1)
        update, reset = np.split(1 / (1 + np.exp(-terms)), 2, -1)
        return [first, second, (update * (reset * eco_a - 1) + 2) * first]

    inputs = table.T.reshape(32, 2), "length", "length"
    calls = [
        call("RelativePositionBias", *inputs, max_distance=128, is_bidirectional=1),
        call("RelativePositionBias", *inputs, max_distance=128),
        call("GatedRelativePositionBias", "q", BIAS[:8], "y0_0", weights, bias, eco_a, num_heads=2),
    ]
    feeds = (arrays(q=(2, n, 8)) | {"length": np.array(n)} for n in (3, 140))
    check(calls, *feeds, formula=formula)


def test_attention_is_one_op_with_nothing_spelled_out_beside_it():
    feed = arrays(x=(2, 5, 12))
    standard = microsoft([call("Attention", *"xxx", q_num_heads=2, kv_num_heads=2)], feed, opset=23)
    standard.graph.node[0].domain = ""
    for model in (standard, microsoft([attention()], feed), microsoft([multi_head(*"xxx")], feed)):
        text = terrace.lower(model, until="import")
        assert text.count('"terrace.attention"') == 1
        assert "terrace.reduce" not in text
