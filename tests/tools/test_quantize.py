"""`terrace quantize`, and the files that it takes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from support.arrays import random
from support.quantized_models import perceptron
from terrace import InputError, TensorSpec
from terrace_tools import cli
from terrace_tools.calibration_files import read_batches

X, IDS = random((4, 24)), np.arange(12).reshape(4, 3)
ONE = [TensorSpec("x", X.dtype, (1, 24))]
TWO = [TensorSpec("x", X.dtype, ("n", 24)), TensorSpec("ids", IDS.dtype, ("n", 3))]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            elif isinstance(content, dict):
                np.savez(file, **content)
            elif name.endswith(".pb"):
                file.write(onnx.numpy_helper.from_array(content).SerializeToString())
            else:
                np.save(file, content)


def command(line):
    return CliRunner().invoke(cli.app, line, catch_exceptions=False).stdout


def test_the_result_is_a_source_for_the_other_commands():
    onnx.save(perceptron(), "net.onnx")
    write({"data/a.npy": X, "data/b.npy": X[:1]})
    facts = json.loads(command("quantize net.onnx data --keep-float sec* --json"))
    assert (facts["path"], facts["batches"]) == ("net.int8.mlir", 2)
    assert [layer["method"] for layer in facts["layers"]][1:] == ["float"]
    assert "'y': float32[4, 8]" in command("run net.int8.mlir data/a.npy --precision bf16")
    assert command("verify net.int8.mlir data/a.npy").startswith("ok")


@pytest.mark.parametrize(
    "files",
    [
        {"d/all.npy": X},
        {"d/all.NPY": X.astype(np.float64), "d/._all.npy": b"\0", "d/README.txt": b"hello"},
        {"d/all.npy": np.asfortranarray(X.astype(">f4"))},
        {"d/stacked.npy": X[:, None]},
        {f"d/sample{8 + i}.npy": row for i, row in enumerate(X)},
        {"d/all.npz": {"x": X, "labels": np.arange(4)}},
        {"d/all.npz": {"images": X}},
        {"d/cats/0.npy": X[:2], "d/dogs/0.npy": X[2:]},
    ],
)
def test_samples_as_people_store_them(files):
    write(files)
    batches = read_batches(["d"], ONE)
    np.testing.assert_array_equal([batch["x"] for batch in batches], X[:, None], strict=True)


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"a.npy": X, "b.npy": IDS.astype(np.int32)}, ["a.npy", "b.npy"]),
        ({"a.npy": X, "b.npy": IDS}, ["ids=b.npy", "x=a.npy"]),
        ({"a.npz": {"arr_0": X, "arr_1": IDS}}, ["a.npz"]),
        ({"d/ids.npy": IDS, "d/x.npy": X, "d/labels.npy": IDS}, ["d"]),
        ({"d/0/input_0.pb": X, "d/0/input_1.pb": IDS, "d/0/output_0.pb": X}, ["d"]),
    ],
)
def test_several_inputs(files, flags):
    write(files)
    np.testing.assert_equal(read_batches(flags, TWO), [{"x": X, "ids": IDS}])


def test_a_large_stack_is_cut_into_batches():
    write({"a.npz": {"x": X.repeat(10, 0), "ids": IDS.repeat(10, 0)}})
    assert [len(batch["ids"]) for batch in read_batches(["a.npz"], TWO)] == [16, 16, 8]


@pytest.mark.parametrize(
    ("files", "specs", "message"),
    [
        ({"d/cat.jpg": b"\xff"}, ONE, r"d has no \.npy"),
        ({"d/a.npy": b"1,2,3"}, ONE, r"a\.npy is not a \.npy"),
        ({"d/a.npy": X.astype(np.uint8)}, ONE, r"a\.npy gives uint8\[1, 24\] for the input 'x'"),
        ({"d/a.npy": X.T}, ONE, r"a\.npy gives float32\[1, 4\]"),
        ({"d/a.npz": {"p": X, "q": X}}, ONE, "holds 'p', 'q', but the model takes 'x'"),
        ({"d/a.npy": X, "d/b.npy": IDS}, TWO, r"a\.npy lacks 'ids'"),
    ],
)
def test_files_that_do_not_fit(files, specs, message):
    write(files)
    with pytest.raises(InputError, match=message):
        read_batches(["d"], specs)
