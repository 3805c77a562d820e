"""Compiling for a named processor."""

import platform
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import terrace
from support import c_programs, small_models
from support.arrays import assert_matches, random
from support.c_programs import needs, needs_arm, qemu
from support.onnx_models import parse
from support.processors import runs_here
from terrace.codegen import targets

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="written for an x86 host")

# Older levels have no instruction for FMA, rounding or f16, and call the C library instead.
MODEL = parse(
    """(float[1,3,7,7] image, float[7,9] a, float[19] x, float16[19] h)
    => (float[1,20,7,7] conv, float[7,70] product, float[19] round, float[19] floor,
        float16[19] square, float16[19] narrowed) {
        conv = Conv<pads = [1, 1, 1, 1]>(image, filters)
        product = MatMul(a, w)
        round = Round(x)
        floor = Floor(x)
        square = Mul(h, h)
        narrowed = Cast<to = 10>(x)
    }""",
    filters=random((20, 3, 3, 3)),
    w=random((9, 70)),
)
FEED = {
    "image": random((1, 3, 7, 7)),
    "a": random((7, 9)),
    "x": np.arange(-9, 10, dtype=np.float32) / 2,
    "h": random((19,), "float16"),
}


def assert_right(outputs, source=MODEL, feed=FEED):
    for actual, wanted in zip(outputs, ReferenceEvaluator(source).run(None, feed), strict=True):
        assert_matches(actual, wanted)


@pytest.mark.parametrize(
    ("target", "widest"),
    [("x86-64", "xmm"), ("x86-64-v2", "xmm"), ("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")],
)
def test_a_level_uses_its_widest_registers_and_gives_right_numbers(target, widest, tmp_path):
    options = terrace.Options(dump_dir=tmp_path)
    model = terrace.compile(MODEL, target=f"cpu:{target}", options=options)
    assembly = (tmp_path / "model.s").read_text()
    assert [name for name in ("xmm", "ymm", "zmm") if f"%{name}" in assembly][-1] == widest
    if runs_here(f"cpu:{target}"):
        assert_right(model.run(FEED).values())


def test_a_model_for_a_newer_processor_can_be_saved_but_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "features_of", lambda target: ["avx9000"])
    model = terrace.compile(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), cache=False)
    model.save(tmp_path)
    for use in (lambda: model([1.0]), lambda: terrace.load(tmp_path)):
        with pytest.raises(terrace.UnsupportedError, match="lacks avx9000"):
            use()


def test_a_level_requires_the_features_of_those_below_it_and_none_above():
    def required(cpu):
        return set(targets.features_of(targets.describe(f"cpu:{cpu}")))

    assert required("x86-64") == set()
    assert {"sse4.2", "avx2", "fma", "bmi", "lzcnt"} <= required("haswell")
    assert "avx512f" in required("x86-64-v4") - required("haswell")


def test_the_loader_finds_the_features_that_llvm_does(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "features_of", lambda target: [*targets.CHECKED_FEATURES, "end"])
    model = terrace.compile(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), cache=False)
    with pytest.raises(terrace.UnsupportedError) as refusal:
        model([1.0])
    lacking = re.search("lacks (.*), end;", str(refusal.value))[1].split(", ")
    host = llvm.get_host_cpu_features()
    assert lacking == [name for name in targets.CHECKED_FEATURES if not host.get(name)]


LEVELS = ["cpu:x86-64-v2", "cpu:x86-64-v4", "cpu:x86-64-v3"]


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    terrace.compile(MODEL, target=LEVELS).save(folder / "model")
    return c_programs.build_example(folder / "model", folder / "build"), folder / "model"


def test_a_model_of_several_targets_runs_the_best(several, tmp_path):
    terrace.load(several[1]).save(tmp_path)
    model = terrace.load(tmp_path)
    assert model.target == max(filter(runs_here, LEVELS))
    assert_right(model.run(FEED).values())
    assert len(list(tmp_path.glob("model-*.so"))) == 3


def test_targets_that_pack_weights_alike_share_them(tmp_path):
    options = terrace.Options(dump_dir=tmp_path / "ir")
    model = terrace.compile(MODEL, target="cpu:x86-64, cpu:x86-64-v2", options=options)
    model.save(tmp_path / "model")
    assert [path.name for path in (tmp_path / "model").glob("*.bin")] == ["weights.bin"]
    assert {p.parent.name for p in tmp_path.rglob("model.s")} == {"cpu-x86-64", "cpu-x86-64-v2"}
    assert_right(model.run(FEED).values())


@needs("qemu-x86_64")
@pytest.mark.parametrize(
    ("cpu", "level"), [("Nehalem", "v2"), ("SandyBridge", "v2"), ("Haswell", "v3")]
)
def test_an_older_processor_gets_the_target_that_it_can_run(several, cpu, level):
    outputs, lines = c_programs.run_example(*several, FEED.values(), qemu("x86_64", cpu))
    assert lines[0] == f"target cpu:x86-64-{level}"
    assert_right(outputs)


@needs("qemu-x86_64")
def test_a_processor_that_can_run_none_gets_a_message(several):
    message = r"(?s)status 1: .*for cpu:x86-64-v2, this processor lacks sse4\.1, sse4\.2, popcnt;"
    with pytest.raises(RuntimeError, match=message):
        c_programs.run_example(*several, FEED.values(), qemu("x86_64", "Conroe"))


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    terrace.compile(MODEL, target=["cpu:aarch64", "cpu", "cpu:neoverse-n1"]).save(folder / "model")
    return c_programs.build_example(folder / "model", folder / "build", "aarch64"), folder / "model"


@needs_arm
@pytest.mark.parametrize(("cpu", "target"), [("cortex-a53", "aarch64"), ("max", "neoverse-n1")])
def test_one_model_serves_both_architectures(on_arm, cpu, target):
    outputs, lines = c_programs.run_example(*on_arm, FEED.values(), qemu("aarch64", cpu))
    assert lines[0] == f"target cpu:{target}"
    assert_right(outputs)
    assert_right(terrace.load(on_arm[1]).run(FEED).values())


@pytest.mark.slow
@needs_arm
@pytest.mark.parametrize("build", [small_models.convolutional, small_models.transformer])
def test_networks_for_aarch64_use_neon_and_give_the_results_of_python(build, on_arm, tmp_path):
    (source, inputs), options = build(), terrace.Options(dump_dir=tmp_path)
    model = terrace.compile(source, target="cpu:aarch64", options=options)
    assert re.search(r"fmla\s+v\d+\.4s", (tmp_path / "model.s").read_text())
    with pytest.raises(terrace.UnsupportedError, match="is for aarch64, but this is x86_64"):
        model(*inputs(1))
    model.save(saved := tmp_path / "model")
    native, launcher = terrace.compile(source), qemu("aarch64", "cortex-a53")
    for size in (1, 19):
        outputs, _ = c_programs.run_example(on_arm[0], saved, inputs(size), launcher)
        assert_right(outputs, source, {native.inputs[0].name: inputs(size)[0]})
        assert_matches(outputs[0], native(*inputs(size)))
