"""The arguments of `compile` and `lower`, and the mistakes that can be made in them."""

import numpy as np
import onnx
import pytest

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace import Dim, InputError, InvalidModelError

X, Y = random((2, 3)), random((2, 3), seed=1)


def source():
    return parse("(float[n,3] x, float[n,3] y) => (float[n,3] z) { s = Add(x, y) z = Relu(s) }")


def shapes_of(specs):
    return {spec.name: spec.shape for spec in specs}


def test_pinning_a_symbol_pins_it_in_every_input():
    model = terrace.compile(source(), shapes={"x": (np.int64(2), 3)})
    assert shapes_of(model.inputs + model.outputs) == {"x": (2, 3), "y": (2, 3), "z": (2, 3)}
    assert_matches(model(X, Y), np.maximum(X + Y, 0))


def test_shapes_renames_and_frees_sizes():
    model = terrace.compile(source(), shapes=dict.fromkeys("xy", ("rows", "columns")))
    assert shapes_of(model.outputs) == {"z": ("rows", "columns")}
    x = random((5, 19))
    assert_matches(model(x, x), np.maximum(x + x, 0))


def test_the_range_of_a_dim_is_inclusive_and_enforced():
    rows = Dim("rows", min=2, max=np.int64(4), typical=np.int32(3))
    model = terrace.compile(source(), shapes={"x": (rows, 3), "y": ("rows", 3)})
    for size, expected in ((1, "at least 2"), (5, "at most 4")):
        with pytest.raises(InputError, match=f"'rows' is {size}, but must be {expected}"):
            model(random((size, 3)), random((size, 3)))
    for x in (random((2, 3)), random((4, 3))):
        assert_matches(model(x, x), np.maximum(x + x, 0))


@pytest.mark.parametrize(
    "bounds",
    [{"min": 3, "max": 2}, {"min": -1}, {"max": 2.5}, {"max": 4, "typical": 5}, {"max": True}],
)
def test_a_dim_refuses_an_impossible_range(bounds):
    with pytest.raises(InputError, match="0 <= min <= typical <= max"):
        Dim("n", **bounds)


def test_a_constant_is_copied_and_stops_being_an_input():
    y = Y.copy()
    model = terrace.compile(source(), constants={"y": y})
    y[:] = 0
    assert [spec.name for spec in model.inputs] == ["x"]
    assert_matches(model(X), np.maximum(X + Y, 0))
    with pytest.raises(InputError):
        model(random((3, 3)))


def test_outputs_chooses_tensors_and_their_order():
    results = terrace.compile(source(), outputs=["z", "x", "s", "z"]).run({"x": X, "y": Y})
    assert list(results) == ["z", "x", "s"]
    assert_matches(results["s"], X + Y)
    assert_matches(results["x"], X)


def test_one_output_may_be_named_without_a_list():
    model = parse("(float[2,3] x) => (float[2,3] z) { neg = Neg(x) z = Relu(neg) }")
    assert_matches(terrace.compile(model, outputs="neg")(X), -X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"q": (1, 3)}}, "shapes names 'q', but the model's inputs are 'x', 'y'"),
        ({"shapes": {"x": (1, 3, 1)}}, "has 3 dimensions"),
        ({"shapes": {"x": (-1, 3)}}, "holds -1; a size is a whole number"),
        ({"shapes": {"x": (None, 3)}}, "holds None"),
        ({"shapes": {"x": (1.5, 3)}}, "holds 1.5"),
        ({"shapes": {"x": (2**70, 3)}}, "a size is a whole number"),
        ({"shapes": {"x": (np.array([1, 2]), 3)}}, "a size is a whole number"),
        ({"shapes": {"x": ("", 3)}}, "non-empty string"),
        ({"shapes": {"x": "n3"}}, "must be a tuple of sizes"),
        ({"shapes": [(1, 3)]}, "shapes must be a dict"),
        ({"shapes": {"x": (Dim("n", max=2), 3), "y": (Dim("n", max=3), 3)}}, "'n' in two ways"),
        ({"constants": {"q": X}}, "constants names 'q'"),
        ({"constants": {"y": random((2, 4))}}, r"has shape \(2, 4\)"),
        ({"constants": {"y": Y.astype(np.float64)}}, "float64, but a tensor of float32"),
        ({"constants": {"y": Y}, "shapes": {"y": (5, 3)}}, r"has shape \(2, 3\)"),
        ({"outputs": ["q"]}, "outputs names 'q'"),
        ({"outputs": []}, "at least one"),
        ({"outputs": 1}, "a list of names"),
        ({"outputs": [["z"]]}, "a list of names"),
        ({"threads": 0}, "threads must be an integer from 1"),
        ({"threads": "2"}, "threads must be an integer"),
        ({"threads": True}, "threads must be an integer"),
        ({"target": []}, "target must be a name"),
        ({"target": ["cpu", 3]}, "target must be a name"),
        ({"target": ["cpu", "cuda"]}, "only CPU targets can share"),
        ({"target": "cpu:x86-64,cpu:aarch64", "tune": 1}, "one target at a time"),
        ({"options": {"dump_dir": "ir"}}, "options must be a terrace.Options"),
        ({"options": terrace.Options(dump_dir=True)}, "dump_dir must be a path"),
    ],
)
def test_a_mistaken_argument_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        terrace.compile(source(), **arguments)


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(terrace.UnsupportedError, match=r"'cpu:z80'.*use cpu, cpu:"):
        terrace.compile(source(), target="cpu:z80")


def test_an_unknown_phase_lists_the_phases():
    with pytest.raises(InputError, match="import, simplify, legalize"):
        terrace.lower(source(), until="link")


@pytest.mark.parametrize("given", [None, 3, "", {"a": 1}])
def test_a_source_of_no_known_kind(given):
    with pytest.raises(InputError, match="path"):
        terrace.compile(given)


def test_a_file_compiles_whatever_its_name(tmp_path):
    path = tmp_path / "模型 one.json"
    path.write_bytes(source().SerializeToString())
    assert_matches(terrace.compile(str(path))(X, Y), np.maximum(X + Y, 0))


def test_compiling_leaves_the_source_alone():
    model = source()
    terrace.compile(model, shapes={"x": (2, 3)}, constants={"y": Y}, outputs=["s"])
    assert model == source()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "No such file"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"<!DOCTYPE html><html>Not found</html>", "not an ONNX model"),
        ("m.onnx", source().SerializeToString()[:40], "truncated"),
        ("m.onnx", onnx.ModelProto(ir_version=10).SerializeToString(), "no graph"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.pt2", b"PK\x03\x04 and no more", "truncated archive"),
        ("m.mlir", b"func.func @main(", "not valid IR"),
        ("m.mlir", b"\xff\xfe\x00", "not valid IR"),
        ("m.mlir", b"module {}", "no function named @main"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_file(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidModelError, match=message):
        terrace.compile(tmp_path / name)


def test_a_folder_is_not_a_source(tmp_path):
    with pytest.raises(InvalidModelError, match="is a folder; give an ONNX"):
        terrace.compile(tmp_path)


def test_external_data_is_read_from_beside_the_model(tmp_path):
    model = parse("(float[2,3] x) => (float[2,3] z) { z = Add(x, w) }", w=Y)
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
    assert_matches(terrace.compile(path)(X), X + Y)
    (tmp_path / "m.data").unlink()
    with pytest.raises(InvalidModelError, match="external data"):
        terrace.compile(path)


def test_a_missing_c_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "no-cc"))
    with pytest.raises(terrace.ResourceError, match="cannot run the C compiler"):
        terrace.compile(source(), cache=False)


def test_weights_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(terrace.ResourceError):
        terrace.lower(source(), until="import", weights=tmp_path / "file" / "w.safetensors")


@pytest.mark.parametrize(
    "name", ["a\"b'c\\", "{}{0}{{", "%s%n%d", "one\ntwo", "float 1.5 +inf f0x1", "размер 大小"]
)
def test_awkward_names_stay_text(name, tmp_path):
    data, index, weight, result, size, node = (f"{role}{name}" for role in "diwrsn")
    model = parse(
        "(float[n] d, int64[1] i) => (float[1] r) "
        "{ t = ReduceMax(w) m = Mul(d, t) r = Gather(m, i) }",
        w=np.linspace(0, 2, 1000, dtype=np.float32),
    )
    graph = model.graph
    graph.input[0].name = graph.node[1].input[0] = data
    graph.input[1].name = graph.node[2].input[1] = index
    graph.initializer[0].name = graph.node[0].input[0] = weight
    graph.output[0].name = graph.node[2].output[0] = result
    graph.node[2].name = node
    text = terrace.lower(
        model, until="import", weights=tmp_path / "w", shapes={data: (Dim(size, max=4),)}
    )
    (tmp_path / "m.mlir").write_text(text, "utf-8")
    terrace.compile(tmp_path / "m.mlir").save(tmp_path / "saved")
    compiled = terrace.load(tmp_path / "saved")

    assert shapes_of(compiled.inputs) == {data: (size,), index: (1,)}
    assert_matches(compiled.run({data: [1.0, 5.0], index: [1]})[result], np.float32([10]))
    for feed, expected in (
        ({data: [[1.0]], index: [0]}, [data, size]),
        ({data: [1.0] * 5, index: [0]}, [size]),
        ({data: [1.0], index: [7]}, [node]),
    ):
        with pytest.raises(InputError) as raised:
            compiled.run(feed)
        for part in expected:
            assert part in str(raised.value) or repr(part) in str(raised.value)


@pytest.mark.parametrize(
    "place",
    [
        "terrace.frontends.onnx.protos.array_of",
        "terrace_dialects.program.drop_unused_weights",
        "terrace.codegen.package.write",
    ],
)
def test_running_out_of_memory_while_compiling(monkeypatch, place):
    def fail(*_):
        raise MemoryError

    model = source()
    model.graph.initializer.append(onnx.numpy_helper.from_array(Y, "y"))
    monkeypatch.setattr(place, fail)
    with pytest.raises(terrace.ResourceError, match="not enough memory"):
        terrace.compile(model, cache=False)
