"""`Options(weights=...)`."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.c_programs import needs_arm
from support.gpu import EMULATED
from support.onnx_models import parse
from support.processors import Processors
from terrace_passes.simplify.quantize_weights import quantized_rows

TABLE, FIRST, RAGGED = random((2048, 256)), random((256, 200)), random((200, 256))
SOURCE = parse(
    """(int64[n] ids) => (x, hidden, logits) {
        x = Gather(table, ids)
        hidden = MatMul(x, first)
        back = MatMul(hidden, ragged)
        logits = Gemm<transB = 1>(back, table)
    }""",
    table=TABLE,
    first=FIRST,
    ragged=RAGGED,
)
FEEDS = [{"ids": np.array([2047])}, {"ids": np.arange(17) * 120}]


def rounded(rows, bits):
    levels, scales = quantized_rows(rows, bits)
    return levels * scales.repeat(32, 1)[:, : rows.shape[1]]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_near(feed, outputs, bits):
    """Only the rounding of activations, to 8 bits, may set them apart."""
    x = rounded(TABLE, 8)[feed["ids"]]
    hidden = x @ rounded(FIRST.T, bits).T
    logits = hidden @ rounded(RAGGED.T, bits).T @ rounded(TABLE, 8).T
    np.testing.assert_array_equal(outputs[0], x)
    assert distance(outputs[1], hidden) < 0.007
    assert distance(outputs[2], logits) < 0.01


@pytest.mark.parametrize(
    ("cpu", "bits"),
    [
        ("x86-64-v3", 8),
        ("x86-64-v3", 4),
        ("cascadelake", 8),
        ("cascadelake", 4),
        pytest.param("x86-64", 4, marks=pytest.mark.slow),
        pytest.param("neoverse-n1", 8, marks=[needs_arm, pytest.mark.slow]),
        pytest.param("neoverse-v1", 4, marks=[needs_arm, pytest.mark.slow]),
        pytest.param("aarch64", 4, marks=[needs_arm, pytest.mark.slow]),
    ],
)
def test_one_row_and_many(cpu, bits, tmp_path):
    results = Processors(tmp_path).run(SOURCE, f"cpu:{cpu}", FEEDS, weights=f"int{bits}")
    for feed, outputs in zip(FEEDS, results, strict=True):
        assert_near(feed, outputs, bits)


def test_on_a_gpu():
    model = terrace.compile(SOURCE, options=terrace.Options(weights="int4"), **EMULATED)
    assert_near(FEEDS[1], list(model.run(FEEDS[1]).values()), 4)


def test_a_tied_embedding_is_stored_once_and_in_eight_bits(tmp_path):
    terrace.compile(SOURCE, options=terrace.Options(weights="int4")).save(tmp_path)
    expected = TABLE.size * (1 + 6 / 32) + (FIRST.size + RAGGED.size) * (0.5 + 4 / 32)
    assert 0.95 * expected < (tmp_path / "weights.bin").stat().st_size < 1.05 * expected


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("size", [1, 1e-9, 1e9])
def test_scales_do_better_than_the_largest_weight_gives(bits, size):
    blocks = (FIRST * np.float32(size)).reshape(-1, 32)
    blocks[0] = 0
    scales = np.maximum(np.abs(blocks).max(1, keepdims=True), 1e-30) / (2 ** (bits - 1) - 1)
    plain = np.rint(blocks / scales) * scales
    assert distance(rounded(blocks, bits), blocks) < 0.95 * distance(plain, blocks)
