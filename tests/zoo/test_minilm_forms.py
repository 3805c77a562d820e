"""Xenova/all-MiniLM-L6-v2 in the forms that ONNX Runtime's tools give it, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

import terrace
from support.arrays import assert_matches

pytestmark = pytest.mark.zoo
REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def tokens(batch, length):
    """Each sequence is padded by a different amount."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def check(path, expected_ops):
    assert {node.op_type for node in onnx.load(path).graph.node} >= set(expected_ops.split())
    model, peer = terrace.compile(path, cache=False), onnxruntime.InferenceSession(path)
    assert model.outputs[0].shape == ("batch_size", "sequence_length", 384)
    for feed in (tokens(*size) for size in [(1, 1), (3, 33), (2, 300)]):
        assert_matches(model(**feed), peer.run(None, feed)[0], tolerance=1e-4)


def test_after_the_transformer_optimizer(tmp_path):
    source, path = hf_hub_download(REPOSITORY, "onnx/model.onnx"), str(tmp_path / "model.onnx")
    optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(path)
    check(path, "Attention BiasGelu EmbedLayerNormalization SkipLayerNormalization")


def q4(model):
    return MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)


def bnb4(model):
    return MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, block_size=64)


@pytest.mark.parametrize(("form", "op"), [(q4, "MatMulNBits"), (bnb4, "MatMulBnb4")])
def test_with_weights_of_four_bits(form, op, tmp_path):
    quantizer = form(onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
    quantizer.process()
    quantizer.model.save_model_to_file(path := str(tmp_path / "model.onnx"))
    check(path, op)
