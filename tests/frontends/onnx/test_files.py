"""ONNX files as exporters really write them."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import terrace
from support import corruption
from support.arrays import assert_matches, random
from support.onnx_models import parse

X, W = random((3, 33)), random((3, 33), seed=1)


def external_model(folder, **entries):
    """`x + w`, with the data of `w` at an odd offset in weights/data.bin."""
    model = parse("(float[3, 33] x) => (y) { y = Add(x, w) }", w=W)
    (folder / "weights").mkdir(parents=True)
    (folder / "weights" / "data.bin").write_bytes(b"odd" + W.tobytes())
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "weights/data.bin", "offset": "3"} | entries).items():
        tensor.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_at_any_offset_and_not_kept(tmp_path):
    compiled = terrace.compile(external_model(tmp_path))
    (tmp_path / "weights" / "data.bin").write_bytes(b"")
    assert_matches(compiled(X), X + W)


def test_an_external_length_of_zero_is_left_to_the_shape(tmp_path):
    assert_matches(terrace.compile(external_model(tmp_path, length="0"))(X), X + W)


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_the_text_forms(tmp_path, suffix):
    path, w = tmp_path / f"model.{suffix}", np.float32([0.5, -2, 3])
    onnx.save(parse("(float[3] x) => (float[3] y) { y = Add(x, w) }", w=w), path)
    assert_matches(terrace.compile(path)(w), 2 * w)
    path.write_text(path.read_text()[:60])
    with pytest.raises(terrace.InvalidModelError, match=f"{path} is not an ONNX model in {suffix}"):
        terrace.compile(path)


def test_types_that_numpy_lacks_are_read_whatever_onnx_makes_of_them():
    """Before 1.19, onnx takes bf16 for f32, and gives the bits of such tensors as integers."""
    nodes = "b = Cast<to = 16>(x)  y = Cast<to = 1>(b)"
    nodes += "".join(f" y{i} = Cast<to = 1>(w{i})" for i in range(4))
    model = parse(f"(float[1] x) => (y, y0, y1, y2, y3) {{ {nodes} }}")
    kinds = onnx.TensorProto
    stored = [
        {"data_type": kinds.BFLOAT16, "raw_data": b"\x80\x3f\x00\xc0\x40\x40"},
        {"data_type": kinds.BFLOAT16, "int32_data": [0x3F80, 0xC000, 0x4040]},
        {"data_type": kinds.FLOAT8E5M2, "int32_data": [0x3C, 0xC0, 0x42]},
        {"data_type": kinds.INT4, "int32_data": [0xE1, 0x03]},
    ]
    for i, fields in enumerate(stored):
        model.graph.initializer.add(name=f"w{i}", dims=[3], **fields)
    y, *others = terrace.compile(model)(np.float32([300.7]))
    assert [y.tolist(), *(other.tolist() for other in others)] == [[300], *[[1, -2, 3]] * 4]


def test_external_data_serves_attributes_and_subgraphs(tmp_path):
    model = parse(
        """(bool c) => (y) { y = If(c) <then_branch = t () => (r) { r = Identity(w) },
                                      else_branch = e () => (r) { r = Constant() }> }"""
    )
    then_branch, else_branch = (attribute.g for attribute in model.graph.node[0].attribute)
    then_branch.initializer.append(numpy_helper.from_array(W, "w"))
    else_branch.node[0].attribute.append(
        helper.make_attribute("value", numpy_helper.from_array(X, "x"))
    )
    options = {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **options)
    assert (tmp_path / "model.onnx").stat().st_size < W.nbytes
    compiled = terrace.compile(tmp_path / "model.onnx")
    assert_matches((compiled(True), compiled(False)), (W, X))


def test_a_download_cache_may_link_the_model_and_its_data(tmp_path):
    external_model(tmp_path / "blobs")
    (tmp_path / "snapshot" / "weights").mkdir(parents=True)
    for name in ("model.onnx", "weights/data.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_matches(terrace.compile(tmp_path / "snapshot" / "model.onnx")(X), X + W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "is missing"),
        ({"location": "weights"}, "is missing"),
        ({"location": "pipe"}, "is missing"),
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "{root}/other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "a\0b"}, "damaged"),
        ({"offset": "4"}, "beyond the end"),
        ({"offset": "-1"}, "beyond the end"),
        ({"offset": "soon"}, "damaged"),
        ({"length": "8"}, "has 8 bytes, but its shape needs 396"),
    ],
)
def test_bad_external_data_is_an_invalid_model(tmp_path, entries, message):
    entries = {key: value.format(root=tmp_path) for key, value in entries.items()}
    path = external_model(tmp_path / "model", **entries)
    (tmp_path / "other.bin").write_bytes(bytes(1000))
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "other.bin")
    os.mkfifo(tmp_path / "model" / "pipe")
    with pytest.raises(terrace.InvalidModelError, match=f"{path}: .*{message}"):
        terrace.compile(path)


def test_external_data_needs_the_path(tmp_path):
    model = onnx.load(external_model(tmp_path), load_external_data=False)
    with pytest.raises(terrace.InvalidModelError, match="pass the model's path"):
        terrace.compile(model)


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    model = parse("(float[3, 33] w, float[3, 33] x) => (y) { y = Add(x, w) }", w=W)
    assert_matches(terrace.compile(model)(X), X + W)
    assert_matches(terrace.compile(model, constants={"w": -W})(X), X - W)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("(float[2, 3] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([4, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_matches(terrace.compile(model)(np.ones((2, 3), "f")), np.float32([[1, 5, 1], [1, 1, 8]]))
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(terrace.InvalidModelError, match="sparse tensor 'w' is damaged"):
        terrace.compile(model)


def test_unnamed_dimensions_are_independent():
    model = parse("(float[?] a, float[1] b, float[a_dim0] c, float[1] d) => (y) { y = Abs(a) }")
    model.graph.node[0].CopyFrom(helper.make_node("Concat", list("abcd"), ["y"], axis=0))
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.input[3].type.tensor_type.shape.dim[0].dim_param = "?"
    compiled, arrays = terrace.compile(model), [random((n,)) for n in (1, 2, 3, 4)]
    assert len({spec.shape for spec in compiled.inputs}) == 4
    assert_matches(compiled(*arrays), np.concatenate(arrays))


def test_stale_types_disorder_and_dead_nodes_do_not_matter():
    model = parse(
        """(float[3, 33] x) => (int64[9] y) <bool[1] minus> {
          y = Clip(minus, "", top)
          unused = com.example.Odd(y)
          minus = Neg(x) }""",
        top=np.float32(0),
    )
    assert_matches(terrace.compile(model)(X), np.minimum(-X, 0))


def test_outputs_may_repeat_or_be_inputs_or_initializers():
    compiled = terrace.compile(parse("(float[3, 33] x) => (y, x, y, w) { y = Neg(x) }", w=W))
    assert [spec.name for spec in compiled.outputs] == ["y", "x", "w"]
    results = compiled(X)
    assert_matches(results, (-X, X, -X, W))
    assert not np.shares_memory(results[1], X)


@pytest.mark.parametrize("odd", [b'"\\%s{} \n', "é/*名".encode(), b"\0_0.(x", b"\xff\xfe\x80"])
def test_names_may_hold_any_characters(tmp_path, odd):
    mark = "Q" * len(odd)
    graph = (
        f"(float[{mark}n, 33] {mark}x) => ({mark}y) {{ [{mark}] {mark}y = Add({mark}x, {mark}) }}"
    )
    data = parse(graph, **{mark: W}).SerializeToString().replace(mark.encode(), odd)
    (tmp_path / "model.onnx").write_bytes(data)
    terrace.compile(tmp_path / "model.onnx").save(tmp_path / "saved")
    loaded, name = terrace.load(tmp_path / "saved"), odd.decode(errors="backslashreplace")
    assert loaded.inputs[0].shape == (f"{name}n", 33)
    assert_matches(loaded.run({f"{name}x": X})[f"{name}y"], X + W)
    with pytest.raises(terrace.InputError, match="broadcast"):
        loaded(X[:2])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2] x) => (y) { y = Add(x, z)  z = Neg(y) }", "cycle: .*'[yz]' -> '[yz]'"),
        ("(float[2] x) => (y) { y = Add(x, y) }", "cycle: 'y' -> 'y'"),
        ("(float[2] x) => (y) { y = Add(x, z) }", "Add at 'y': .* gives the tensor 'z'"),
        ("(float[2] x) => (z) { y = Neg(x) }", "gives the tensor 'z'"),
        ("(float[2] x) => (y) { y = Neg(x)  y = Abs(x) }", "'y' more than once"),
        ("(float[2] x) => (x) { x = Neg(x) }", "'x' more than once"),
        ("(float[2] x, float[3] x) => (y) { y = Neg(x) }", "name of its own"),
        ("(x) => (y) { y = Neg(x) }", "input 'x': it has no type"),
        ("(float[2] x) => () { y = Neg(x) }", "no outputs"),
        ("(float[2] x) => (y) { y = Neg() }", "Neg at 'y'"),
        ('(float[2] x) => (y) { y = Add("", x) }', "is required"),
        ('(float[2] x) => (y) { y = Concat<axis = "a">(x) }', "must be of type INT, not STRING"),
        ("(float[2] x) => (y) { y = Concat<axis: int = @a>(x) }", "of no function"),
        ("(float[2] x) => (y) { y = Reshape(x, x) }", "float32"),
    ],
)
def test_a_malformed_graph_is_an_invalid_model(graph, message):
    with pytest.raises(terrace.InvalidModelError, match=message):
        terrace.compile(parse(graph))


def test_a_fault_in_a_graph_names_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse("(float[2] x) => (y) { y = Add(x, y) }"), path)
    with pytest.raises(terrace.InvalidModelError, match=f"{path}: the graph has a cycle"):
        terrace.compile(path)


@pytest.mark.slow
def test_a_file_that_is_cut_at_any_byte_is_refused(tmp_path):
    path, data = tmp_path / "model.onnx", corruption.originals()[-1]
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises((terrace.InvalidModelError, terrace.UnsupportedError)) as caught:
            terrace.lower(path, until="import")
        # A cut between two functions leaves a whole model, with ops that nothing defines.
        assert str(path) in str(caught.value) or "domain 'local'" in str(caught.value)
