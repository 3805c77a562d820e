"""The `terrace` command."""

import json
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

import terrace
from support.arrays import assert_matches, random
from support.odd_names import assert_is_plain, write_with_odd_names
from support.onnx_models import parse
from terrace_tools import cli, feeds

W, X, Y = random((3,)), random((2, 3)), random((2, 3), seed=1)
GRAPH = "(float[n,3] x, float[n,3] y) => (float[n,3] z) { q = Div(x, y) z = Add(q, w) }"
BASELINE = "x86-64" if platform.machine() == "x86_64" else "generic"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(GRAPH, w=W), "net.onnx")
    terrace.compile("net.onnx").save("saved")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("both.npz", x=X, y=Y)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command line in this process. Gives its status, its output and its errors."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["terrace", *shlex.split(line)])
        with pytest.raises(SystemExit) as raised:
            cli.main()
        status, (output, errors) = raised.value.code, capsys.readouterr()
        return (1, output, errors + status) if isinstance(status, str) else (status, output, errors)

    return run


@pytest.fixture
def output_of(command):
    def run(line):
        status, output, errors = command(line)
        assert (status, errors) == (0, "")
        if "--json" not in line:
            return output
        return json.loads(output, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    return run


def spec(name, *shape):
    return {"name": name, "dtype": "float32", "shape": list(shape)}


def test_run_reads_onnx_tensors_by_their_names_or_in_order(output_of, command):
    for path, array, name in (("a b.pb", X, "x"), ("вход.pb", Y, "y"), ("plain.pb", Y, "other")):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)
    for files in ("вход.pb 'a b.pb'", "'a b.pb' plain.pb", "y=plain.pb x.npy"):
        output_of(f"run saved {files} -o out.npz")
        assert_matches(np.load("out.npz")["z"], X / Y + W)
    for content in (b"", b"<html>", Path("plain.pb").read_bytes()[:-4]):
        Path("bad.pb").write_bytes(content)
        assert command("run saved x.npy bad.pb")[2].endswith("bad.pb is not an ONNX tensor")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86")
def test_compile_takes_several_targets(output_of):
    output_of("compile net.onnx --target cpu:x86-64 --target cpu:x86-64-v4,cpu:x86-64-v2")
    assert "targets cpu:x86-64-v4, cpu:x86-64-v2, cpu:x86-64\n" in output_of("inspect net.terrace")
    output_of("run net.terrace both.npz -o out.npz")
    assert_matches(np.load("out.npz")["z"], X / Y + W)


def test_compile_names_the_folder_after_the_source(output_of):
    assert "net.terrace" in output_of("compile net.onnx")
    assert_matches(terrace.load("net.terrace")(X, Y), X / Y + W)


def test_compile_with_every_flag(output_of):
    flags = f"--shape x=batch,3 --target cpu:{BASELINE} --threads 1 --no-cache --dump-dir ir"
    assert output_of(f"compile net.onnx {flags} -o 'my model' --json") == {
        "path": "my model",
        "inputs": [spec("x", "batch", 3), spec("y", "batch", 3)],
        "outputs": [spec("z", "batch", 3)],
    }
    assert output_of("inspect 'my model' --json")["cpu"] == BASELINE
    assert Path("ir/model.ll").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "saved x.npy y.npy",
        "saved -i y=y.npy -i x=x.npy",
        "saved y=y.npy x.npy",
        "saved both.npz --threads 1",
        "net.onnx both.npz --shape x=2,3",
    ],
)
def test_run_writes_outputs(output_of, arguments):
    assert output_of(f"run {arguments} -o out.npz") == "'z': float32[2, 3]\n"
    with np.load("out.npz") as results:
        assert_matches(results["z"], X / Y + W)


def test_run_prints_values(output_of):
    assert np.array2string(X / Y + W) in output_of("run saved both.npz")
    (result,) = output_of("run saved both.npz --json")["outputs"]
    assert_matches(np.float32(result.pop("values")), X / Y + W)
    assert result == spec("z", 2, 3)


def test_json_holds_nan_and_infinity_as_strings(output_of):
    np.savez("odd.npz", x=np.float32([[0, 1, -1]]), y=np.zeros((1, 3), np.float32))
    (result,) = output_of("run saved odd.npz --json")["outputs"]
    assert result["values"] == [["NaN", "Infinity", "-Infinity"]]


def test_scalars_integers_and_bfloat16(output_of):
    graph = "(bfloat16 b, int64 i) => (bfloat16 file, int64 j) { file = Neg(b) j = Neg(i) }"
    onnx.save(parse(graph), "scalars.onnx")
    np.savez("in.npz", b=np.float32(np.inf), i=2**60 + 1)
    results = output_of("run scalars.onnx in.npz --json")["outputs"]
    assert [result["values"] for result in results] == ["-Infinity", -(2**60) - 1]
    output_of("run scalars.onnx in.npz -o out.npz")
    with np.load("out.npz") as saved:
        assert_matches(saved["file"], np.float32(-np.inf))


def test_a_cast_to_bfloat16_rounds(output_of):
    """Some releases of onnx take that type for f32."""
    onnx.save(parse("(float x) => (y) { b = Cast<to = 16>(x) y = Cast<to = 1>(b) }"), "cast.onnx")
    np.save("x.npy", np.float32(300.7))
    assert output_of("run cast.onnx x.npy --json")["outputs"][0]["values"] == 300


def test_small_types(command, output_of):
    graph = "(int4[2] i, float8e5m2[2] f) => (j, g) { j = Identity(i) g = Identity(f) }"
    onnx.save(parse(graph, 21), "small.onnx")
    feed = {"i": np.int8([-8, 7]), "f": np.float32([0.75, np.inf])}
    np.savez("in.npz", **feed)
    results = output_of("run small.onnx in.npz --json")["outputs"]
    assert json.dumps([x["values"] for x in results]) == '[[-8, 7], [0.75, "Infinity"]]'
    output_of("run small.onnx in.npz -o out.npz")
    with np.load("out.npz") as saved:
        assert_matches(saved["j"], feed["i"])
        assert_matches(saved["g"], feed["f"])
    np.savez("in.npz", **feed | {"i": np.int8([0, 8])})
    status, _, errors = command("run small.onnx in.npz")
    assert status
    assert "values that int4 cannot hold" in errors


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ("saved", 1),
        ("saved --shape x=5,3", 5),
        ("net.onnx --shape x=2,3", 2),
        ("saved -i both.npz", 2),
    ],
)
def test_bench(output_of, arguments, rows):
    facts = output_of(f"bench {arguments} --threads 3 --runs 2 --json")
    assert facts["inputs"] == [spec("x", rows, 3), spec("y", rows, 3)]
    assert (facts["threads"], facts["runs"]) == (3, 2)
    assert facts["min_ms"] <= facts["median_ms"]


@pytest.mark.parametrize("name", ["bench", "profile"])
def test_a_size_that_is_assumed_is_named(output_of, name):
    assert "note    'n' is taken to be 1" in output_of(f"{name} saved --runs 1")
    assert output_of(f"{name} saved --runs 1 --json")["assumed"] == {"n": 1}
    given = output_of(f"{name} saved --runs 1 --shape y=5x3 --target CPU --json")
    assert (given["inputs"][0], given["assumed"]) == (spec("x", 5, 3), {})


@pytest.mark.parametrize(
    ("flag", "shapes"),
    [
        ("x=2x3", {"x": (2, 3)}),
        ("x=-1x3x?", {"x": ("x_dim0", 3, "x_dim2")}),
        ("x=[-1, max, 3]", {"x": ("x_dim0", "max", 3)}),
        ("in:0=2", {"in:0": (2,)}),
        ("in:0:2x3,y:4", {"in:0": (2, 3), "y": (4,)}),
        ("x[2,?],y[]", {"x": (2, "x_dim1"), "y": ()}),
        ("x=", {"x": ()}),
    ],
)
def test_shapes_as_other_tools_spell_them(flag, shapes):
    assert feeds.parse_shapes([flag]) == shapes


def test_unknown_sizes_and_a_target_in_capitals(output_of):
    output_of("compile net.onnx --shape x=-1,3 --shape y=-1x3 --target CPU")
    assert_matches(terrace.load("net.terrace")(X, Y), X / Y + W)


def test_the_version(output_of):
    assert output_of("--version") == f"terrace {terrace.__version__}\n"


def test_state_and_seed(output_of):
    graph = """(float[3] x, float[3] total) => (float[3] y, float[3] sum, float[3] draw) {
        sum = Add(total, x)  y = Neg(sum)  draw = RandomUniformLike(x) }"""
    onnx.save(parse(graph), "total.onnx")
    facts = output_of("compile total.onnx --state total=sum --seed 7 --json")
    assert (facts["inputs"], facts["outputs"]) == ([spec("x", 3)], [spec("y", 3), spec("draw", 3)])
    model = terrace.load("total.terrace")
    assert model.state["random_seed"] == 7
    (_, first), (y, second) = model(W), model(W)
    assert_matches(y, -2 * W)
    assert not np.isin(first, second).any()


def test_weights_in_blocks(output_of):
    x, w = random((2, 64)), random((64, 128))
    onnx.save(parse("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=w), "layer.onnx")
    output_of("compile layer.onnx --weights int8")
    assert output_of("inspect layer.terrace --json")["weight_bytes"] < w.nbytes / 3
    assert_matches(terrace.load("layer.terrace")(x), x @ w, 0.02)


def test_an_op_in_many_places_is_refused_in_a_few_lines(command):
    nodes = " ".join(f"[node{i}] v{i + 1} = Mystery(v0)" for i in range(9))
    outputs = ", ".join(f"v{i + 1}" for i in range(9))
    onnx.save(parse(f"(float[2] v0) => ({outputs}) {{ {nodes} }}"), "odd.onnx")
    with pytest.raises(
        terrace.UnsupportedError, match=r"'node2'\n +and in 6 more places$"
    ) as raised:
        terrace.compile("odd.onnx")
    assert raised.type is terrace.UnsupportedError
    status, output, _ = command("inspect odd.onnx --json")
    assert (status, len(json.loads(output)["unsupported"][0]["places"])) == (1, 9)


@pytest.mark.parametrize("name", ["compile", "run", "inspect", "verify", "kernels"])
def test_a_hugging_face_folder_gets_advice_that_fits(command, name):
    Path("hub/onnx").mkdir(parents=True)
    Path("hub/config.json").write_text("{}")
    assert "Load it in Python with from_pretrained" in command(f"{name} hub")[2]
    Path("hub/onnx/model.onnx").touch()
    assert "such as hub/onnx/model.onnx" in command(f"{name} hub")[2]


def test_inspect(output_of):
    facts = output_of("inspect net.onnx --shape x=4,3 --json")
    assert facts["outputs"] == [spec("z", 4, 3)]
    assert facts["ops"]
    for model in ("saved", "net.onnx"):
        assert "input   'y': float32[n, 3]\noutput  'z'" in output_of(f"inspect {model}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile absent.onnx", "cannot read absent.onnx"),
        ("compile x.npy", "not an ONNX model"),
        ("compile both.npz", "saved by neither torch.export.save nor"),
        ("compile saved", "is a folder"),
        ("compile net.onnx --shape 2,3", "as x=batch,3,224,224"),
        ("compile net.onnx --shape x=2,,3", "cannot read --shape"),
        ("compile net.onnx --shape x=-2,3", "holds '-2'"),
        ("compile net.onnx --shape x=2x", "holds '2x'"),
        ("compile net.onnx --state x", "must be INPUT=OUTPUT"),
        ("compile net.onnx --state x=q", "the model's outputs are 'z'"),
        ("compile net.onnx --seed -1", "seed must be"),
        ("compile net.onnx --weights int3", "'int3'"),
        ("run saved both.npz --weights int8", "--weights does not apply"),
        ("compile net.onnx --shape q=1,3", "the model's inputs are 'x', 'y'"),
        ("compile net.onnx --shape x=1", "has 1 dimensions"),
        ("compile net.onnx --target gpu", "'gpu' is not supported"),
        ("compile net.onnx --threads 0", "threads must be"),
        ("compile net.onnx --threads many", "Invalid value for '--threads'"),
        ("compile net.onnx -o x.npy", "left alone"),
        ("compile net.onnx --dump-dir x.npy", "x.npy"),
        ("compile net.onnx --fast", "No such option"),
        ("compile", "Missing argument"),
        ("run saved x.npy", "input 'y' is missing"),
        ("run saved x.npy y.npy y.npy", "one more than the model's 2 inputs"),
        ("run saved both.npz x=x.npy", "'x' is given twice"),
        ("run saved x=both.npz", "names its own arrays"),
        ("run saved both.npz q=x.npy", "there is no input 'q'"),
        ("run saved absent.npy", "cannot read absent.npy"),
        ("run saved net.onnx", "not a .npy or .npz file"),
        ("run saved both.npz -o absent/out.npz", "cannot write absent/out.npz"),
        ("run saved both.npz --shape x=2,3", "--shape does not apply"),
        ("run saved both.npz --target cpu:x86-64", "--target does not apply"),
        ("run . both.npz", "not a saved Terrace model"),
        ("bench saved --shape q=1", "--shape names 'q'"),
        ("bench saved --shape x=1,4", "(n, 3) is expected"),
        (f"bench saved --shape x={2**62},3", "too large"),
        ("bench saved --runs 0", "--runs"),
        ("inspect saved --shape x=2,3", "--shape does not apply"),
        ("inspect absent --json", "cannot read absent"),
    ],
)
def test_a_mistake_prints_a_few_plain_lines(command, line, message):
    status, output, errors = command(line)
    assert status != 0
    assert output == ""
    assert message in errors
    assert len(errors.splitlines()) <= 4


def test_the_installed_command():
    run = [Path(sysconfig.get_path("scripts"), "terrace"), "run", "saved", "--json"]
    printed = subprocess.check_output([*run, "both.npz"])
    assert json.loads(printed)["outputs"][0]["shape"] == [2, 3]
    failed = subprocess.run([*run, "x.npy"], capture_output=True, text=True)
    assert failed.returncode == 1
    assert failed.stderr.startswith("terrace: error: input 'y' is missing")
    assert failed.stderr.count("\n") == 1


@pytest.mark.parametrize("nodes", ["[Q] Qy = Add(Qx, Qw)", "[Q] Qy = Q.Q(Qx)"])
@pytest.mark.parametrize(
    "name", ["compile", "inspect", "run", "bench", "profile", "dump", "verify"]
)
def test_names_do_not_reach_the_terminal_raw(command, name, nodes):
    write_with_odd_names(Path("odd\x1b.onnx"), nodes)
    _, output, errors = command(f"{name} odd\x1b.onnx")
    assert output + errors
    assert_is_plain(output + errors)


def test_names_do_not_climb_out_of_an_archive(command):
    write_with_odd_names(Path("odd.onnx"))
    assert command("dump odd.onnx -n '*x' -o odd.npz")[0] == 0
    with np.load("odd.npz") as archive:
        assert [name[:4] for name in archive] == ["%2E."]
    assert command("run odd.onnx odd.npz")[0] == 0
