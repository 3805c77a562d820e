"""The IR is the whole truth: each phase's text is enough to finish compiling from."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_models import assert_matches_reference, parse
from terrace_passes.pipeline import PHASE_NAMES
from terrace_tools import opt

GRAPH = """
(float[batch, 3, h, 11] x, int64[2] picks) => (float[batch, 2] y, int64[2, n] found, float[m] z) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    n = BatchNormalization(c, scale, shift, shift, variance)
    r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    a = GlobalAveragePool(p)
    f = Flatten(a)
    g = Gemm(f, dense)
    s = Softmax(g)
    [pick] y = Gather<axis = 1>(s, picks)
    large = Greater(g, zero)
    found = NonZero(large)
    z = Loop<body = step (int64 i, bool go, float[k] old) => (bool again, float[j] new) {
        again = Identity(go)
        new = Concat<axis = 0>(old, shift)
    }>(trips, yes, scale)
}"""
FEEDS = [{"x": random((n, 3, h, 11)), "picks": np.array([4, -1])} for n, h in ((1, 9), (3, 14))]


@pytest.fixture(scope="module")
def source():
    return parse(
        GRAPH,
        w=random((20, 3, 3, 3)),
        scale=random((20,)),
        shift=random((20,), seed=1),
        variance=random((20,)) ** 2 + 1,
        dense=random((20, 9)) / 9,
        zero=np.float32(0),
        trips=3,
        yes=True,
    )


@pytest.fixture(scope="module")
def direct(source):
    return assert_matches_reference(source, *FEEDS)


def assert_behaves_the_same(path, direct):
    model = terrace.compile(path, cache=False)
    assert (model.inputs, model.outputs) == (direct.inputs, direct.outputs)
    for feed in FEEDS:
        np.testing.assert_equal(model.run(feed), direct.run(feed))
    with pytest.raises(terrace.InputError, match="'pick'"):
        model(FEEDS[0]["x"], np.array([0, 9]))


@pytest.mark.slow
@pytest.mark.parametrize("phase", PHASE_NAMES)
def test_a_model_runs_from_its_ir_after_each_phase(phase, source, direct, tmp_path):
    printed, reprinted = tmp_path / "printed.mlir", tmp_path / "reprinted.mlir"
    printed.write_text(terrace.lower(source, until=phase, weights=tmp_path / "weights.safetensors"))
    assert opt.run([str(printed), "--mlir-print-debuginfo", "-o", str(reprinted)]) == 0
    assert_behaves_the_same(reprinted, direct)


def test_terrace_opt_takes_a_model_through_the_phases_one_at_a_time(source, direct, tmp_path):
    path = tmp_path / "import.mlir"
    path.write_text(terrace.lower(source, until="import", weights=tmp_path / "import.safetensors"))
    for phase in PHASE_NAMES[1:]:
        before, path = path, tmp_path / f"{phase}.mlir"
        flags = [f"--terrace-{phase}", "--mlir-print-debuginfo"]
        assert opt.run([str(before), *flags, "-o", str(path)]) == 0
    assert_behaves_the_same(path, direct)
    assert_behaves_the_same(tmp_path / "import.mlir", direct)


def test_ir_without_its_weights_says_how_to_get_them(source, tmp_path):
    (tmp_path / "model.mlir").write_text(terrace.lower(source, until="fuse"))
    with pytest.raises(terrace.InvalidModelError, match="weights=PATH"):
        terrace.compile(tmp_path / "model.mlir")
