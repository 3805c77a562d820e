"""Names from a model stay text in IR, in file names and in messages."""

import re

import pytest

import terrace
from support.arrays import assert_matches, random
from support.odd_names import ODD, assert_is_plain, write_with_odd_names
from terrace.loading.text import member_name, name_of_member
from terrace_passes.pipeline import PHASE_NAMES

X = random((2, 70))


@pytest.mark.parametrize("phase", PHASE_NAMES[:-1])
def test_printed_ir_parses_back(tmp_path, phase):
    path = write_with_odd_names(tmp_path / "model.onnx")
    text = terrace.lower(path, until=phase, weights=tmp_path / "weights")
    assert_is_plain(text)
    (tmp_path / "model.mlir").write_text(text)
    model = terrace.compile(tmp_path / "model.mlir")
    assert model.inputs == terrace.compile(path).inputs
    assert_matches(model.run({f"{ODD}x": X})[f"{ODD}y"], X + 1)


def test_no_file_or_kernel_is_named_by_the_model(tmp_path):
    path, options = write_with_odd_names(tmp_path / "m"), terrace.Options(dump_dir=tmp_path / "ir")
    model = terrace.compile(path, options=options)
    model.save(tmp_path / "saved")
    names = [file.name for file in tmp_path.rglob("*")]
    names += [row.kernel for row in model.profile({f"{ODD}x": X}, runs=1)]
    assert all(re.fullmatch(r"[\w.-]+", name) for name in names)


@pytest.mark.parametrize(
    "nodes",
    [
        "[Q] Qy = Q.Q(Qx)",
        "[Q] Qy = Q(Qx)",
        "[Q] Qy = Abs<Q = 1>(Qx)",
        "[Q] Qy = Add(Qx, Qy)",
        "[Q] Qy = Q.Q(Q)",
        "[Q] Qy = Transpose<perm = [0, 0]>(Qx)",
        "[Q] Qy = Q.Qself(Qx)",
    ],
)
def test_errors_in_compiling(tmp_path, nodes):
    with pytest.raises((terrace.InvalidModelError, terrace.UnsupportedError)) as caught:
        terrace.compile(write_with_odd_names(tmp_path / "model.onnx", nodes))
    assert_is_plain(str(caught.value))


def test_errors_in_running(tmp_path):
    with pytest.raises(terrace.InputError) as caught:
        terrace.compile(write_with_odd_names(tmp_path / "model.onnx"))(X.T)
    assert_is_plain(str(caught.value))


@pytest.mark.parametrize("name", ["../x", "a/.../../b", "..\\x", "a\0b", "%2E./", "%25", ODD])
def test_a_member_of_an_archive_cannot_climb(name):
    member = member_name(name)
    assert member.isprintable() and "../" not in member and "\\" not in member
    assert name_of_member(member) == name


@pytest.mark.parametrize("name", ["/layer1/Conv_output_0", "input.1", "50%", "a%20b", "名"])
def test_a_usual_name_is_its_own_member(name):
    assert member_name(name) == name_of_member(name) == name
