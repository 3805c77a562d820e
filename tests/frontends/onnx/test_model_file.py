"""Weights that stay in the bytes of their file, however protobuf's fields are arranged."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.frontends.onnx import model_file, protos
from terrace.frontends.onnx.external_data import ExternalData

X, V, W = random((3, 70)), random((70, 90), seed=1), random((90, 90), seed=2)
GRAPH, INITIALIZER = 7, 5


def layers():
    return parse("(float[3, 70] x) => (y) { h = MatMul(x, v) y = MatMul(h, w) }", v=V, w=W)


def field(number, content):
    prefixed = onnx.TensorProto(raw_data=content).SerializeToString()[1:]
    return bytes([number << 3 | 2]) + prefixed


def with_last_weight(*parts):
    """The graph comes in two pieces, which protobuf merges."""
    model = layers()
    del model.graph.initializer[-1]
    return model.SerializeToString() + field(GRAPH, field(INITIALIZER, b"".join(parts)))


def data(array):
    return onnx.TensorProto(raw_data=array.tobytes()).SerializeToString()


HEAD = onnx.TensorProto(name="w", dims=W.shape, data_type=1).SerializeToString()
UNKNOWN = b"\xf5\x01four" + b"\xf9\x01eight..." + b"\xf3\x01\xf4\x01"
"""Fields of 32 and 64 bits, and a group."""
FORMS = {
    "usual": layers().SerializeToString(),
    "data first": with_last_weight(data(W), HEAD),
    "the last data counts": with_last_weight(data(-W), HEAD, data(W)),
    "small data first": with_last_weight(data(X), HEAD, data(W)),
    "unknown fields before": with_last_weight(UNKNOWN, HEAD, data(W)),
    "unknown fields after": with_last_weight(HEAD, data(W), UNKNOWN) + UNKNOWN,
    "no raw data": with_last_weight(
        helper.make_tensor("w", 1, W.shape, W.flat).SerializeToString()
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_weights_are_those_that_protobuf_reads(tmp_path, form):
    content, path = memoryview(FORMS[form]), tmp_path / "model.onnx"
    model = model_file.parse(content, path, is_text=False)
    external, expected = ExternalData(path, content, print), onnx.load_from_string(FORMS[form])
    assert model.graph.node == expected.graph.node
    assert [x.name for x in model.graph.initializer] == ["v", "w"]
    for ours, theirs in zip(model.graph.initializer, expected.graph.initializer, strict=True):
        np.testing.assert_array_equal(
            protos.array_of(ours, external), numpy_helper.to_array(theirs)
        )


def test_a_file_compiles_and_verifies_and_may_then_change(tmp_path):
    onnx.save(layers(), path := tmp_path / "model.onnx")
    assert terrace.verify(path, {"x": X}).ok
    compiled = terrace.compile(path)
    path.write_bytes(b"")
    assert_matches(compiled(X), X @ V @ W)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMS["usual"][:-100], "is truncated"),
        (FORMS["usual"] + b"\x80", "is truncated"),
        (with_last_weight(HEAD, data(W)[:-4]) + UNKNOWN, "is truncated"),
        (with_last_weight(HEAD, data(W[1:])), "'w' is damaged"),
        (with_last_weight(HEAD, data(W), data(X)), "'w' is damaged"),
    ],
    ids=["cut", "cut tag", "data beyond its tensor", "short data", "short data last"],
)
def test_damage(tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(terrace.InvalidModelError, match=message):
        terrace.compile(path)


def test_large_weights_are_not_copied(tmp_path):
    content, path = memoryview(FORMS["usual"]), tmp_path / "model.onnx"
    model = model_file.parse(content, path, is_text=False)
    array = protos.array_of(model.graph.initializer[1], ExternalData(path, content, print))
    assert np.shares_memory(array, np.frombuffer(content, np.uint8))
    assert model.ByteSize() < 1000


def test_a_download_that_ends_in_zeros_is_not_walked_through(tmp_path, monkeypatch):
    read, varint = [], model_file._varint
    monkeypatch.setattr(model_file, "_varint", lambda *given: read.append(1) or varint(*given))
    (path := tmp_path / "model.onnx").write_bytes(FORMS["usual"][:1000].ljust(10**6, b"\0"))
    with pytest.raises(terrace.InvalidModelError, match="is truncated"):
        terrace.compile(path)
    assert len(read) < 100


def test_weights_in_nodes_are_read_as_they_are(tmp_path):
    model = layers()
    stated = [helper.make_node("Constant", [], [x.name], value=x) for x in model.graph.initializer]
    model.graph.CopyFrom(
        helper.make_graph([*stated, *model.graph.node], "g", model.graph.input, model.graph.output)
    )
    parsed = model_file.parse(memoryview(model.SerializeToString()), tmp_path, is_text=False)
    assert parsed == model and not model_file.needs_its_file(parsed)
