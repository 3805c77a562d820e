"""Compiling for a named processor."""

import platform

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches, random
from support.onnx_models import parse
from terrace.codegen import targets

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86")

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


def runs_here(target):
    with open("/proc/cpuinfo") as facts:
        return set(targets.required_cpu_flags(targets.describe(target))) <= set(
            facts.read().split()
        )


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
        expected = ReferenceEvaluator(MODEL).run(None, FEED)
        for actual, wanted in zip(model.run(FEED).values(), expected, strict=True):
            assert_matches(actual, wanted)


def test_a_model_for_a_newer_processor_can_be_saved_but_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "required_cpu_flags", lambda target: ["avx9000"])
    model = terrace.compile(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), cache=False)
    model.save(tmp_path)
    for use in (lambda: model([1.0]), lambda: terrace.load(tmp_path)):
        with pytest.raises(terrace.UnsupportedError, match="lacks avx9000"):
            use()


def test_a_level_requires_the_features_of_those_below_it_and_none_above():
    def required(cpu):
        return set(targets.required_cpu_flags(targets.describe(f"cpu:{cpu}")))

    assert required("x86-64") == set()
    assert {"sse4_2", "avx2", "fma", "bmi1", "abm"} <= required("haswell")
    assert "avx512f" in required("x86-64-v4") - required("haswell")
