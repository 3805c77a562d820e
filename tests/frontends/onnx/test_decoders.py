"""ONNX Runtime's ops for language models, against its own kernels."""

import ml_dtypes
import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_calls import call, runtime
from support.onnx_contrib import check, microsoft, some_bytes

ANGLES = np.outer(np.arange(80), 0.6 ** np.arange(8)).astype(np.float32)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def n_bits(bits, depth, block, *others):
    blocks = -(-depth // block)
    weights, scales = some_bytes(40, blocks, block * bits // 8), random((40, blocks)) / 2**bits
    sizes = {"K": depth, "N": 40, "bits": bits, "block_size": block}
    return call("MatMulNBits", f"x{depth}", weights, scales, *others, **sizes)


def test_matmuls_of_packed_weights():
    calls = [
        n_bits(4, 96, 32),
        n_bits(4, 96, 32, some_bytes(40, 2), "", random((40,))),
        n_bits(4, 70, 16, random((40, 5)) + 8),
        n_bits(8, 70, 64, some_bytes(40, 2)),
        n_bits(2, 96, 32),
    ]
    check(calls, *({f"x{k}": random((2, n, k)) for k in (96, 70)} for n in (1, 9)))


def test_packed_weights_stay_packed_and_may_be_summed_in_integers(tmp_path):
    weights, scales = some_bytes(512, 8, 32), random((512, 8)) / 16
    feed = {"x": random((3, 512))}
    model = microsoft(
        [call("MatMulNBits", "x", weights, scales, K=512, N=512, block_size=64)], feed
    )
    (expected,) = runtime(model, feed)
    for options, most in ((None, 1e-5), (terrace.Options(weights="int4"), 1e-2)):
        compiled = terrace.compile(model, options=options)
        assert np.linalg.norm(compiled(**feed) - expected) < most * np.linalg.norm(expected)
        compiled.save(tmp_path / "model")
        assert (tmp_path / "model/weights.bin").stat().st_size < 1.5 * weights.nbytes
        text = terrace.lower(model, until="simplify", options=options)
        assert "terrace.transpose" not in text


def bnb4(source, rows, depth, block, **attributes):
    stored = some_bytes(-(-rows * depth // 2)), random((-(-rows * depth // block),))
    return call("MatMulBnb4", source, *stored, K=depth, N=rows, block_size=block, **attributes)


def test_matmuls_of_weights_from_bitsandbytes(tmp_path):
    calls = [bnb4("x128", 2000, 128, 64, quant_type=1), bnb4("x35", 15, 35, 16, quant_type=0)]
    compiled = check(calls, *({f"x{k}": random((2, n, k)) for k in (128, 35)} for n in (1, 9)))
    compiled.save(tmp_path / "model")
    assert (tmp_path / "model/weights.bin").stat().st_size < 1.5 * 2000 * 128 / 2


@pytest.mark.parametrize("depth", [32, pytest.param(35, marks=pytest.mark.slow)])
def test_weights_from_bitsandbytes_need_not_be_transposed(depth):
    """ONNX Runtime's kernel for the CPU gets this wrong, so here it only decodes the weights."""
    identity = {"x": np.eye(depth, dtype=np.float32)}
    (turned,) = runtime(microsoft([bnb4("x", 9, depth, 16, quant_type=1)], identity), identity)
    calls = [bnb4("x", 9, depth, 16, quant_type=1, transB=0)]
    check(calls, {"x": random((3, 9))}, formula=lambda x: [x @ turned.T])


def test_gathering_from_a_table_in_blocks():
    signed = (some_bytes(20, 48) % 16 - 8).astype(np.int8).astype(ml_dtypes.int4)
    gather, scales = "GatherBlockQuantized", random((20, 3))
    calls = [
        call(gather, some_bytes(20, 24), "i", scales, block_size=16),
        call(gather, some_bytes(20, 24), "i", scales, some_bytes(20, 2), block_size=16),
        call(gather, some_bytes(20, 48), "i", scales, block_size=16, bits=8),
        call(gather, signed, "i", scales, signed[:, :3].copy(), block_size=16),
    ]
    check(calls, {"i": np.array([[0, 19, -2]])})


def test_norms_and_rotations():
    scale = random((32,), seed=1)
    calls = [
        call("SimplifiedLayerNormalization", "x", scale, epsilon=0.01),
        call("SkipSimplifiedLayerNormalization", "x", "y", scale, random((32,)), epsilon=0.01),
        call("RotaryEmbedding", "x", "places", *TABLES),
        call("RotaryEmbedding", "x", np.array([4]), *TABLES, interleaved=1),
        call("RotaryEmbedding", "x", "places", *TABLES, num_heads=1, rotary_embedding_dim=16),
    ]
    places = np.array([[0, 1, 2], [9, 5, 70]])
    check(calls, {"x": random((2, 3, 32)), "y": random((2, 3, 32), seed=2), "places": places})


def attention_feed(ends, rows, past, total):
    batch = len(ends)
    sizes = {"q": (rows, 64), "k": (rows, 32), "v": (rows, 32)}
    sizes |= dict.fromkeys(("past_k", "past_v"), (2, past, 16))
    feed = {name: random((batch, *size), seed=i) for i, (name, size) in enumerate(sizes.items())}
    for row, end in enumerate(ends):
        feed["past_k"][row, :, max(end - rows, 0) :] = feed["past_v"][
            row, :, max(end - rows, 0) :
        ] = 0
    return feed | {"last": np.int32(ends) - 1, "total": np.array(total, np.int32)}


def attending(*others, **attributes):
    inputs = "q", "k", "v", "past_k", "past_v", "last", "total", *others
    return call(
        "GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )


@pytest.mark.parametrize(
    "steps",
    [
        [([5], 5, 0, 5), ([71], 1, 70, 71), ([12], 3, 9, 12)],
        pytest.param([([5, 5], 5, 0, 5), ([8, 4], 1, 7, 8)], marks=pytest.mark.slow),
        [([6], 1, 20, 6), ([20], 1, 20, 20)],
    ],
    ids=["growing", "padded", "in a buffer"],
)
def test_grouped_attention(steps):
    calls = [
        attending(*TABLES, do_rotary=1),
        attending(local_window_size=3, scale=0.4, softcap=2.0),
    ]
    check(calls, *(attention_feed(*step) for step in steps))


def test_the_cache_of_grouped_attention_is_tied():
    feeds = attention_feed([5], 5, 0, 5), attention_feed([7], 1, 6, 7)
    model = microsoft([attending(*TABLES, do_rotary=1)], *feeds)
    compiled = terrace.compile(model, state={"past_k": "y0_1", "past_v": "y0_2"})
    past = {name: feeds[0][name] for name in ("past_k", "past_v")}
    for rows, end in [(5, 5), (1, 6), (1, 7)]:
        feed = {k: x for k, x in attention_feed([end], rows, 0, end).items() if k not in past}
        expected, past["past_k"], past["past_v"] = runtime(model, feed | past)
        assert_matches(compiled.run(feed)["y0_0"], expected)
    with pytest.raises(terrace.InputError, match="seqlens_k follows 6 keys, not 7"):
        compiled.run(feed)
