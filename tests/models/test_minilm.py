"""Xenova/all-MiniLM-L6-v2 from huggingface.co, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import terrace
from support.arrays import assert_matches

pytestmark = pytest.mark.slow

SIZES = [(1, 1), (1, 128), (2, 7), (3, 33), (5, 17), (1, 512)]


def tokens(batch, length):
    """Each sequence is padded by a different amount."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def both(file):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
    return terrace.compile(path, cache=False), onnxruntime.InferenceSession(path)


def test_one_compile_serves_every_batch_and_length():
    model, peer = both("onnx/model.onnx")
    assert model.outputs[0].shape == ("batch_size", "sequence_length", 384)
    for feed in (tokens(*size) for size in SIZES):
        assert_matches(model(**feed), peer.run(None, feed)[0], tolerance=1e-4)
    with pytest.raises(terrace.InputError, match="513"):
        model(**tokens(1, 513))


def test_the_quantized_model_gives_the_same_embeddings():
    model, peer = both("onnx/model_quantized.onnx")
    for feed in (tokens(*size) for size in SIZES):
        states = model(**feed), peer.run(None, feed)[0]
        ours, theirs = ((x * feed["attention_mask"][..., None]).sum(1) for x in states)
        cosine = (
            (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        )
        assert cosine.min() >= 0.99
