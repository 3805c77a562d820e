"""Saving a model, and loading it again."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

import terrace
from support.arrays import assert_matches, random
from support.damaged_manifests import damaged_copies
from support.onnx_models import parse
from terrace import InputError, InvalidModelError
from terrace.loading import folder as folders
from terrace.loading.manifest import sealed
from terrace_tools import cli

W, X = random((40, 40)), random((2, 40))  # Small constants would be part of the code.


@pytest.fixture(scope="module")
def model():
    return terrace.compile(parse("(float[n,40] x) => (float[n,40] y) { y = MatMul(x, w) }", w=W))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.terrace")
    return tmp_path / "model.terrace"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(sealed(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "name",
    [
        "m",
        "new/folders/m",
        "two words",
        "модель 模型",
        "a'b\"%s$(c)",
        "$ORIGIN/m",
        "a${LIB}b",
        "\udcff",
    ],
)
def test_round_trip(model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    model.save(name)
    loaded = terrace.load(name, threads=1)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert_matches(loaded(X), X @ W)


def test_saving_over_an_earlier_model_disturbs_none_that_is_loaded(saved):
    earlier = terrace.load(saved)
    terrace.compile(parse("(float[n,40] x) => (float[n,40] y) { y = Neg(x) }")).save(saved)
    assert_matches(terrace.load(saved)(X), -X)
    assert_matches(earlier(X), X @ W)
    assert len(list(saved.glob("model-*.so"))) == 1
    assert list(saved.parent.iterdir()) == [saved]


def test_a_loaded_model_saves_over_its_own_folder_or_without_it(saved):
    loaded = terrace.load(saved)
    loaded.save(saved)
    shutil.rmtree(saved)
    loaded.save(saved)
    assert_matches(terrace.load(saved)(X), X @ W)


@pytest.mark.parametrize("file", ["place", "place/notes.txt", "place/manifest.json"])
def test_saving_never_replaces_what_is_not_a_model(model, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("{}")
    with pytest.raises(InputError, match="not a Terrace model, so it is left alone"):
        model.save(tmp_path / "place")
    assert contents(tmp_path) == {tmp_path / file: b"{}"}


def test_saving_never_deletes_a_file_that_was_put_beside_a_model(model, saved):
    (saved / "labels.txt").write_text("cat")
    before = contents(saved)
    with pytest.raises(InputError, match=r"would delete 'labels\.txt'"):
        model.save(saved)
    assert contents(saved) == before


def test_saving_leaves_the_current_folder_in_place(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (".", tmp_path):
        with pytest.raises(InputError, match="is the current folder"):
            model.save(path)
    assert tmp_path.samefile(".")


def test_saving_from_a_deleted_folder(model, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(terrace.ResourceError, match="cannot save the model"):
        model.save("model")
    model.save(tmp_path / "model")


def test_a_private_folder_stays_private(model, saved):
    saved.chmod(0o710)
    model.save(saved)
    assert saved.stat().st_mode & 0o777 == 0o710


def test_a_place_that_cannot_be_written(model, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(terrace.ResourceError, match="cannot save the model"):
        model.save(tmp_path / "file" / "model")


@pytest.mark.parametrize("path", [None, 3, ""])
def test_what_is_not_a_path(model, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (model.save, terrace.load):
        with pytest.raises(InputError, match="must be a path"):
            use(path)


def test_loading_what_is_not_a_model(tmp_path):
    (tmp_path / "m.onnx").touch()
    for name, reason in (("q", "no such folder"), ("m.onnx", "it is a file"), (".", "manifest")):
        with pytest.raises(InvalidModelError, match=f"not a saved Terrace model: .*{reason}"):
            terrace.load(tmp_path / name)


FILES = ["manifest.json", "weights.bin", "model-*.so", "libterrace-*.so", "terrace.h"]


@pytest.mark.parametrize("pattern", FILES)
def test_a_missing_file_is_named(saved, pattern):
    (path,) = saved.glob(pattern)
    path.unlink()
    with pytest.raises(InvalidModelError, match=path.name):
        terrace.load(saved)


@pytest.mark.parametrize("pattern", FILES)
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: bytes([data[0] ^ 1]) + data[1:]],
    ids=["truncated", "flipped"],
)
def test_a_damaged_file_is_named(saved, pattern, damage):
    (path,) = saved.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InvalidModelError, match=path.name):
        terrace.load(saved)


@pytest.mark.parametrize(
    "changes",
    [
        {"inputs": None},
        {"inputs": []},
        {"outputs": [{"name": "y", "dtype": "float33", "shape": []}]},
        {"structure": {}},
        {"structure": {"positional": 1, "parameters": [["x", {"tensor": 0}]], "result": 0}},
        {"targets": []},
        {"files": {"../other": {"bytes": 0, "crc32": 0}}},
        {"outputs": [{"name": "y", "dtype": "float64", "shape": [-3]}]},
    ],
)
def test_a_manifest_that_makes_no_sense(saved, changes):
    edit_manifest(saved, **changes)
    with pytest.raises(InvalidModelError, match=r"manifest\.json is damaged"):
        terrace.load(saved)


def test_a_newer_format(saved):
    edit_manifest(saved, version=999)
    with pytest.raises(InvalidModelError, match=r"format version 999.*upgrade Terrace"):
        terrace.load(saved)


def test_a_manifest_may_be_spaced_anew_but_not_changed(saved):
    path = saved / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent="\t").replace("\n", "\r\n")
    path.write_text(text)
    assert_matches(terrace.load(saved)(X), X @ W)
    path.write_text(text.replace("float32", "float64"))
    with pytest.raises(InvalidModelError, match=r"manifest\.json is damaged: its checksum"):
        terrace.load(saved)


@pytest.mark.slow
def test_a_thousand_damaged_manifests(model, saved, tmp_path):
    refused = 0
    for copy in damaged_copies(saved, tmp_path / "damaged", 1000):
        shown = CliRunner().invoke(cli.app, ["inspect", str(copy)])
        assert isinstance(shown.exception, terrace.TerraceError | None)
        try:
            loaded = terrace.load(copy, threads=1)
            if (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs):
                assert_matches(loaded.run({"x": X})["y"], X @ W)
                loaded(X)
        except terrace.TerraceError:
            refused += 1
    assert 500 < refused < 1000


def test_a_pipe_in_place_of_a_file_does_not_block(saved):
    (saved / "weights.bin").unlink()
    os.mkfifo(saved / "weights.bin")
    with pytest.raises(InvalidModelError, match=r"weights\.bin is damaged: it has 0 bytes"):
        terrace.load(saved)


KILLED_SAVE = """
import itertools, os, signal, sys
import terrace
model, steps = terrace.load(sys.argv[1]), itertools.count()

def die_in_time(event, arguments):
    if event in ("open", "os.rename", "os.remove", "os.rmdir") and next(steps) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_in_time)
model.save(sys.argv[2])
"""


@pytest.fixture(scope="module")
def negation(tmp_path_factory):
    path = tmp_path_factory.mktemp("negation")
    terrace.compile(parse("(float[n,40] x) => (float[n,40] y) { y = Neg(x) }")).save(path)
    return path


def which_model(path):
    y = terrace.load(path)(X)
    assert_matches(y, -X if (is_negation := np.array_equal(y, -X)) else X @ W)
    return "negation" if is_negation else "product"


@pytest.mark.slow
def test_a_save_that_is_killed_at_any_step_leaves_one_model_whole(model, saved, negation):
    found = set()
    for step in range(200):
        command = [sys.executable, "-c", KILLED_SAVE, negation, saved, str(step)]
        if (status := subprocess.run(command).returncode) == 0:
            break
        assert status == -signal.SIGKILL
        found.add(which_model(saved))
        model.save(saved)
        assert not list(saved.parent.glob(".*/new"))
        for empty in saved.parent.glob(".terrace-saving-*"):  # Each would be one more step.
            empty.rmdir()
    assert (found, which_model(saved)) == ({"product", "negation"}, "negation")


def test_loads_during_saves_get_one_model_or_the_other(model, saved, negation):
    both = [terrace.load(negation), model]
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(both[number % 2].save, saved) for number in range(100)]
        while not saves[-1].done():
            which_model(saved)
    assert [save.result() for save in saves] == [None] * 100
    assert list(saved.parent.iterdir()) == [saved]


def test_a_save_that_another_overtakes_while_it_checks(model, saved, negation, monkeypatch):
    other, loads = terrace.load(negation), json.loads

    def overtake(text):
        monkeypatch.setattr(json, "loads", loads)
        other.save(saved)
        return loads(text)

    monkeypatch.setattr(json, "loads", overtake)
    model.save(saved)
    assert which_model(saved) == "product"


def test_a_file_system_that_cannot_exchange_folders(saved, negation, monkeypatch):
    monkeypatch.setattr(folders, "_exchange", lambda a, b: False)
    terrace.load(negation).save(saved)
    assert which_model(saved) == "negation"
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("pickles", [False, True])
def test_closing_a_model_lets_a_copy_in_progress_end(saved, tmp_path, monkeypatch, pickles):
    model, chunks = terrace.load(saved), folders._chunks
    monkeypatch.setattr(folders, "_chunks", lambda file: model.close() or chunks(file))
    if pickles:
        copy = pickle.loads(pickle.dumps(model))
    else:
        model.save(tmp_path / "copy")
        copy = terrace.load(tmp_path / "copy")
    assert_matches(copy(X), X @ W)


def test_a_pickle_holds_the_whole_model_and_no_path(saved, tmp_path):
    data = pickle.dumps(terrace.load(saved, threads=3))
    shutil.rmtree(saved)
    assert os.fsencode(tmp_path) not in data
    script = """
import pickle, sys
model, x = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
pickle.dump((model, model(x)), sys.stdout.buffer)
"""
    answer = subprocess.check_output([sys.executable, "-c", script], input=data + pickle.dumps(X))
    again, y = pickle.loads(answer)
    assert_matches((y, again(X)), (X @ W, X @ W))
    assert again.threads == 3


ON_A_NOEXEC_MOUNT = """
import os, pickle, sys
import terrace
model = pickle.loads(pickle.dumps(terrace.load(sys.argv[1])))
model.save(sys.argv[2])
for use in (lambda: model([[0] * 40]), lambda: model.save(os.environ["TMPDIR"])):
    try:
        use()
    except terrace.TerraceError as error:
        print(repr(error))
"""


def test_a_temporary_folder_that_is_a_noexec_mount(saved, tmp_path):
    (mount := tmp_path / "mount").mkdir()
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o noexec none "$0" && "$@"', mount]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this user cannot have mounts of their own")
    program = [sys.executable, "-c", ON_A_NOEXEC_MOUNT, saved, tmp_path / "copy"]
    printed = subprocess.check_output([*mounted, "env", f"TMPDIR={mount}", *program], text=True)
    assert re.fullmatch(r"ResourceError.*noexec.*TMPDIR.*\nInputError.*a mount point.*\n", printed)
    assert which_model(tmp_path / "copy") == "product"


def test_loading_and_running_import_only_numpy(saved):
    script = """
import sys
import numpy as np
before = set(sys.modules)
import terrace
print(terrace.load(sys.argv[1])(np.ones((1, 40), np.float32))[0, 0])
new = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(new - sys.stdlib_module_names - {"numpy"}))
"""
    value, packages = subprocess.check_output(
        [sys.executable, "-c", script, saved], text=True
    ).splitlines()
    assert_matches(np.float32(value), W[:, 0].sum())
    assert packages == "terrace"
