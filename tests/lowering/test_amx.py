"""Contractions in AMX's tiles. Without those, they run on our own stand-in, and in Bochs."""

import copy
import ctypes
import platform
import re
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import terrace
from support import bochs, c_programs
from support.arrays import assert_matches, random
from support.guard_pages import guard_pages
from support.onnx_nodes import model_of
from support.processors import runs_here
from terrace.codegen import targets

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="written for an x86 host")

AMX, PLAIN = "cpu:sapphirerapids+amx", "cpu:sapphirerapids"
LONG = 8192


def levels(shape, dtype="uint8", axis=0):
    """The first two lines along `axis` hold only the lowest and the highest level."""
    info = np.iinfo(dtype)
    array = np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, True)
    if shape[axis] > 2:
        np.moveaxis(array, axis, 0)[0], np.moveaxis(array, axis, 0)[1] = info.min, info.max
    return array


def halves(shape):
    return random(shape).astype(ml_dtypes.bfloat16).astype(np.float32)


@dataclass
class Case:
    source: onnx.ModelProto
    feeds: list[list[np.ndarray]]
    steps: int
    """How many of its contractions are in tiles."""
    shapes: dict = field(default_factory=dict)

    def settings(self, target=AMX):
        is_float = self.feeds[0][0].dtype == np.float32
        options = terrace.Options(precision="bf16" if is_float else None)
        return {"target": target, "shapes": self.shapes or None, "options": options}


def matmul(depth, columns, counts, typical, steps=1):
    weights = levels((depth, columns), "int8", 1)
    source = model_of(f"uint8[m, {depth}] x", "y = MatMulInteger(x, w)", w=weights)
    shapes = {"x": (terrace.Dim("m", min=0, typical=typical), depth)}
    return Case(source, [[levels((m, depth))] for m in counts], steps, shapes)


def convolution(image, filters, attributes, steps=1):
    body = f"y = ConvInteger<{attributes}>(x, w, zero)"
    weights = levels(filters, "int8")
    source = model_of(f"uint8{list(image)} x", body, w=weights, zero=np.uint8(200))
    return Case(source, [[levels(image)]], steps)


CASES = {
    "long_sum": matmul(LONG, 70, [19], 64),
    "two_tiles_of_rows": matmul(128, 85, [0, 1, 2, 16, 17, 31, 32, 33, 65, 211], 128),
    "one_tile_of_rows": matmul(64, 113, [0, 1, 15, 16, 17, 33], 12),
    "narrow_panel": matmul(64, 9, [37], 37),
    "few_rows": matmul(64, 64, [3, 20], 3, steps=0),
    "ragged_terms": matmul(100, 64, [20], 20, steps=0),
    "few_columns": matmul(64, 8, [20], 20, steps=0),
    "pointwise": convolution((2, 64, 7, 7), (40, 64, 1, 1), "group = 1"),
    "padded": convolution((1, 64, 5, 19), (70, 64, 3, 3), "pads = [1, 1, 1, 1]"),
    "strided": convolution(
        (2, 128, 7, 25), (32, 128, 2, 3), "strides = [2, 2], dilations = [1, 2]"
    ),
    "grouped": convolution((1, 128, 4, 20), (96, 64, 2, 2), "group = 2"),
    "short_image_rows": convolution((1, 64, 9, 7), (32, 64, 3, 3), "group = 1", steps=0),
    "activations": Case(
        model_of("uint8[2, 21, 64] a, int8[2, 64, 35] b", "y = MatMulInteger(a, b)"),
        [[levels((2, 21, 64), axis=1), levels((2, 64, 35), "int8", 2)]],
        steps=1,
    ),
    "two_layers": Case(
        model_of(
            "uint8[1, h, w, 64] x",
            """_x = Transpose<perm = [0, 3, 1, 2]>(x)
            _a = QLinearConv<pads = [1, 1, 1, 1]>(_x, one, zero, f, one, none, step, zero, bias)
            _y = ConvInteger(_a, g)
            y = Transpose<perm = [0, 2, 3, 1]>(_y)""",
            f=levels((64, 64, 3, 3), "int8"),
            g=levels((20, 64, 1, 1), "int8"),
            bias=random((64,), "int32") * 1000,
            one=np.float32(1),
            step=np.float32(2048),
            zero=np.uint8(128),
            none=np.int8(0),
        ),
        [[levels((1, *size, 64))] for size in [(1, 1), (9, 35)]],
        steps=2,
        shapes={"x": (1, terrace.Dim("h", typical=56), terrace.Dim("w", typical=56), 64)},
    ),
    "bf16": Case(
        model_of(
            "float[45, 2048] a, float[45, 70] residual, float[1, 32, 4, 18] image",
            "_y = MatMul(a, w) y = Add(_y, residual) z = Conv<pads = [0, 1, 0, 1]>(image, f)",
            w=halves((2048, 70)),
            f=halves((24, 32, 2, 3)),
        ),
        [
            [halves((45, 2048)) * scale, random((45, 70)), halves((1, 32, 4, 18)) * scale]
            for scale in np.float32([1, 2.0**100])
        ],
        steps=2,
    ),
}
_QUICK = ("long_sum", "padded", "bf16")
NAMES = [pytest.param(x, marks=[] if x in _QUICK else pytest.mark.slow) for x in CASES]


def lowered(name, target):
    return terrace.lower(CASES[name].source, until="vectorize", **CASES[name].settings(target))


@pytest.mark.parametrize("name", NAMES)
def test_tiles_take_the_contractions_that_suit_them(name):
    text, steps = lowered(name, AMX), CASES[name].steps
    assert (text.count("ldtilecfg"), text.count("tilerelease")) == (steps, steps)
    assert ("x86.tdp" if steps else "vpdpbusd") in text


def test_only_a_name_with_amx_gets_it():
    assert "x86.tdp" not in lowered("narrow_panel", PLAIN) + lowered("narrow_panel", "cpu")
    assert targets.best_first([PLAIN, AMX]) == [AMX, PLAIN]


@pytest.mark.slow
@pytest.mark.skipif(runs_here(AMX), reason="this processor has AMX")
def test_a_processor_without_it_is_told_so_or_gets_the_next_target():
    case = CASES["narrow_panel"]
    with pytest.raises(terrace.UnsupportedError, match="this processor has no AMX"):
        terrace.compile(case.source, **case.settings("cpu+amx"))
    with pytest.raises(terrace.UnsupportedError, match=r"rapids\+amx, .* lacks .*amx-tile"):
        terrace.compile(case.source, **case.settings())(*case.feeds[0])
    assert terrace.compile(case.source, **case.settings([AMX, "cpu:x86-64"])).target == "cpu:x86-64"


def c_library(name, folder):
    source, path = Path(__file__).parents[1] / "runtime" / f"{name}.c", folder / f"{name}.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", path], check=True)
    return path


def assert_right(outputs, source, inputs):
    feed = {port.name: x for port, x in zip(source.graph.input, inputs, strict=True)}
    for actual, wanted in zip(outputs, ReferenceEvaluator(source).run(None, feed), strict=True):
        assert_matches(actual, wanted)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return c_library("amx_stand_in", tmp_path_factory.mktemp("stand_in"))


@pytest.fixture
def as_if_with_amx(monkeypatch):
    """`cpu+amx` compiles, and the loader does not look for AMX."""
    if not runs_here("cpu:cascadelake"):
        pytest.skip("this processor has no AVX-512 VNNI")
    if not runs_here(AMX):
        host = dict(llvm.get_host_cpu_features()) | dict.fromkeys(targets._AMX, True)
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: host)
        monkeypatch.setattr(targets, "features_of", lambda target: [])
    yield
    targets.describe.cache_clear()


@pytest.mark.parametrize("name", NAMES)
def test_results_are_right_and_no_tile_leaves_its_buffer(name, as_if_with_amx, stand_in, tmp_path):
    case, saved = CASES[name], tmp_path / "model"
    with guard_pages():
        terrace.compile(case.source, **case.settings("cpu+amx")).save(saved)
    program = c_programs.build_example(saved, tmp_path / "build")
    for inputs in case.feeds:
        outputs, _ = c_programs.run_example(
            program, saved, inputs, ["env", f"LD_PRELOAD={stand_in}"]
        )
        assert_right(outputs, case.source, inputs)
    if name == "long_sum":
        assert list(outputs[0][1, :2]) == [-128 * 255 * LONG, 127 * 255 * LONG]


class Decoded(ctypes.Structure):
    _names = "length opcode tile left right base index scale displacement".split()
    _fields_ = tuple((name, ctypes.c_int32) for name in _names)

    def __str__(self):
        """As objdump spells it."""
        names = [*"rax rcx rdx rbx rsp rbp rsi rdi".split(), *(f"r{n}" for n in range(8, 16))]
        index = f",%{names[self.index]},{self.scale}" * (self.index >= 0)
        memory, tile = f"{self.displacement:#x}(%{names[self.base]}{index})", f"%tmm{self.tile}"
        three = f"%tmm{self.right},%tmm{self.left},{tile}"
        return {
            0x0C0: "tilerelease",
            0x049: f"ldtilecfg {memory}",
            0x349: f"tilezero {tile}",
            0x34B: f"tileloadd {memory},{tile}",
            0x24B: f"tilestored {tile},{memory}",
            0x15E: f"tdpbusd {three}",
            0x25C: f"tdpbf16ps {three}",
        }[self.opcode]


@pytest.mark.slow
@c_programs.needs("objdump")
@pytest.mark.parametrize("name", ["two_tiles_of_rows", "two_layers", "bf16"])
def test_the_stand_in_decodes_as_objdump_does(name, stand_in, tmp_path):
    terrace.compile(CASES[name].source, **CASES[name].settings()).save(tmp_path)
    command = ["objdump", "--disassemble", "--insn-width=15", *tmp_path.glob("model-*.so")]
    listing = subprocess.check_output(command, text=True)
    decode = ctypes.CDLL(stand_in).decode
    decode.restype, found = Decoded, re.findall(r":\t(.*)\t((?:ldtile|tile|tdp).*)", listing)
    assert found
    for code, text in found:
        own = decode(bytes.fromhex(code))
        assert own.length == len(code.split())
        assert str(own).replace("0x0(", "(").split() == text.replace("0x0(", "(").split()


def without_signs(case):
    """Bochs 3.0's `tdpbusd` takes its signed factor as unsigned, so it is right only up to 127."""

    def cleared(array):
        return array & 127 if array.dtype == np.int8 else array

    source = copy.deepcopy(case.source)
    for x in source.graph.initializer:
        x.CopyFrom(onnx.numpy_helper.from_array(cleared(onnx.numpy_helper.to_array(x)), x.name))
    return replace(case, source=source, feeds=[list(map(cleared, x)) for x in case.feeds])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A folder for each call on a Sapphire Rapids, with its outputs and its log."""
    if not runs_here(AMX) and not bochs.IS_INSTALLED:
        pytest.skip("this processor has no AMX; see tests/runtime/fetch_bochs.sh")
    folder, lines = tmp_path_factory.mktemp("amx"), []

    def call(name, model, inputs, prefix=""):
        (folder / "results" / name).mkdir(parents=True)
        words = [prefix, program, folder / model]
        for number, array in enumerate(inputs):
            array.tofile(path := folder / f"{name}-{number}.bin")
            words += [path, ",".join(map(str, array.shape))]
        lines.append(f"(cd results/{name}; {' '.join(map(str, words))} >log 2>&1)\n")

    case, cases = CASES["narrow_panel"], {name: without_signs(x) for name, x in CASES.items()}
    terrace.compile(case.source, **case.settings([AMX, PLAIN])).save(folder / "both")
    program = c_programs.build_example(folder / "both", folder / "build")
    small_stack = f"LD_PRELOAD={c_library('small_signal_stack', folder)}"
    call("granted", "both", case.feeds[0])
    call("next", "both", case.feeds[0], small_stack)
    call("refused", "narrow_panel", case.feeds[0], small_stack)
    for name, case in cases.items():
        with guard_pages():
            terrace.compile(case.source, **case.settings()).save(folder / name)
        for number, inputs in enumerate(case.feeds):
            call(f"{name}-{number}", name, inputs)
    (folder / "script").write_text("".join(lines))
    if runs_here(AMX):
        subprocess.run(["sh", "script"], cwd=folder, check=False)
    else:
        bochs.run_script(folder, tmp_path_factory.mktemp("bochs"))
    return folder / "results"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_results_are_right_on_a_sapphire_rapids(name, results):
    case = without_signs(CASES[name])
    dtype = np.float32 if name == "bf16" else np.int32
    for number, inputs in enumerate(case.feeds):
        folder = results / f"{name}-{number}"
        log = (folder / "log").read_text()
        assert log.startswith(f"target {AMX}\n")
        outputs = [
            np.fromfile(folder / file, dtype).reshape(list(map(int, shape.split())))
            for file, shape in re.findall("wrote (.*):(.*)", log)
        ]
        assert_right(outputs, case.source, inputs)


@pytest.mark.slow
def test_a_refusal_by_linux_is_explained_or_picks_the_next_target(results):
    logs = {name: (results / name / "log").read_text() for name in ("granted", "next", "refused")}
    assert logs["granted"].startswith(f"target {AMX}\n")
    assert logs["next"].startswith(f"target {PLAIN}\n")
    assert "signal stack is too small for AMX" in logs["refused"]
