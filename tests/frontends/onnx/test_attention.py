import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import assert_matches_reference, parse


def tensors(dtype="float32", **shapes):
    return {name: random(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())}


def test_grouped_heads_with_a_growing_cache():
    model = parse(
        """(float[b, s, 28] q, float[b, s, 14] k, float[b, s, 6] v, float[s, total] mask,
            float[b, 2, p, 7] pk, float[b, 2, p, 3] pv) => (y, keys, values, scores) {
            y, keys, values, scores = Attention<
                q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = 1.5,
                left_window_size = 9, qk_matmul_output_mode = 2
            >(q, k, v, mask, pk, pv)
        }""",
        25,
    )
    feeds = [
        tensors(q=(b, s, 28), k=(b, s, 14), v=(b, s, 6), mask=(s, s + p))
        | tensors(pk=(b, 2, p, 7), pv=(b, 2, p, 3))
        for b, s, p in [(2, 17, 0), (1, 1, 33), (3, 2, 5)]
    ]
    assert_matches_reference(model, *feeds)


def test_padded_cache_and_short_mask_with_every_size_symbolic():
    model = parse(
        """(double[b, h, s, d] q, double[b, g, t, d] k, double[b, g, t, e] v,
            bool[mb, 1, s, m] mask, int64[b] lengths) => (y) {
            y = Attention<is_causal = 1>(q, k, v, mask, "", "", lengths)
        }""",
        24,
    )

    def feed(heads, shared, mask, *lengths):
        b = len(lengths)
        data = tensors("float64", q=(b, heads, 3, 5), k=(b, shared, 7, 5), v=(b, shared, 7, 2))
        return data | {"mask": random(mask, "bool"), "lengths": np.int64(lengths)}

    feeds = feed(6, 2, (1, 1, 3, 5), 5, 2, 0), feed(1, 1, (2, 1, 3, 7), 7, 4)
    compiled = assert_matches_reference(model, *feeds)
    for bad in (
        feed(3, 2, (1, 1, 3, 7), 7),
        feed(2, 2, (1, 1, 3, 8), 7),
        feed(2, 0, (1, 1, 3, 7), 7),
        feed(2, 2, (1, 1, 3, 7), 8),
    ):
        with pytest.raises(terrace.InputError):
            compiled.run(bad)


@pytest.mark.parametrize(("opset", "expected"), [(23, 2), (24, 1)])
def test_a_mask_of_one_key_repeats_until_opset_24_pads_it(opset, expected):
    model = parse(
        "(float[1, 1, 2, 1] x, bool[2, 1] m) => (y) { y = Attention<scale = 0.0>(x, x, x, m) }",
        opset,
    )
    y = terrace.compile(model, cache=False)(np.float32([[[[1], [3]]]]), np.array([[True], [False]]))
    assert_matches(y, np.float32([[[[expected], [0]]]]))


def test_large_scores_nan_and_no_keys():
    model = parse(
        "(float16[1, 1, s, 1] q, float16[1, 1, t, 1] k, float16[1, 1, t, 1] v) => (y)"
        "{ y = Attention(q, k, v) }",
        23,
    )
    compiled = terrace.compile(model, cache=False)
    q, k, v = (np.float16(x).reshape(1, 1, 2, 1) for x in ([1000, np.nan], [1000, 1000], [1, 3]))
    assert_matches(compiled(q, k, v).ravel(), np.float16([2, np.nan]))
    assert_matches(compiled(q, k[:, :, :0], v[:, :, :0]).ravel(), np.float16([0, 0]))


def test_rotary_embedding():
    model = parse(
        """(float[b, s, 18] x, float[b, 2, s, d] heads, int64[b, s] at,
            float[b, s, half] c, float[b, s, half] n) => (y, z) {
            y = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 6, interleaved = 1>(
                x, cos, sin, at)
            z = RotaryEmbedding(heads, c, n)
        }""",
        23,
        **tensors(cos=(10, 3), sin=(10, 3)),
    )
    feeds = [
        tensors(x=(b, s, 18), heads=(b, 2, s, 2 * half), c=(b, s, half), n=(b, s, half))
        | {"at": np.abs(random((b, s), "int64"))}
        for b, s, half in [(2, 7, 17), (1, 1, 1), (2, 0, 3)]
    ]
    compiled = assert_matches_reference(model, *feeds)
    with pytest.raises(terrace.InputError):
        compiled.run(feeds[1] | {"at": np.int64([[10]])})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention(flat, flat, flat)", "q_num_heads"),
        ("Attention(x, flat, flat)", "rank"),
        ('Attention(x, x, x, "", x)', "past_value"),
        ("Attention<left_window_size = -2>(x, x, x)", "window"),
        ("Attention<qk_matmul_output_mode = 4>(x, x, x)", "qk_matmul_output_mode"),
        ("Attention<softmax_precision = 7>(x, x, x)", "softmax_precision"),
        ("RotaryEmbedding(flat, flat, flat)", "num_heads"),
        ("RotaryEmbedding<rotary_embedding_dim = 3>(x, flat, flat)", "pairs"),
        ("RotaryEmbedding(x, flat, flat)", "table of angles"),
    ],
)
def test_refusals(node, message):
    model = parse(f"(float[1, 2, 3, 4] x, float[1, 3, 8] flat) => (y) {{ y = {node} }}", 25)
    with pytest.raises(terrace.InvalidModelError, match=message):
        terrace.compile(model)
