import itertools
import json

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.gpu import EMULATED
from support.onnx_models import parse

GRAPH = """(float[n,64] x, int64 trips) => (float[n,48] y) {
    [dense] p = MatMul(x, w)
    ["line\nbreak"] r = Relu(p)
    y = Loop<body = step (int64 i, bool go, float[n,48] old) => (bool again, float[n,48] new) {
        again = Identity(go)
        [halve] new = Mul(old, half)
    }>(trips, "", r)
}"""
SOURCE = parse(GRAPH, w=random((64, 48)), half=np.float32(0.5))


def feed(rows, trips):
    return {"x": random((rows, 64)), "trips": np.array(trips)}


@pytest.mark.parametrize("options", [{}, EMULATED], ids=["cpu", "gpu"])
def test_each_kernel_has_its_source_ops_and_its_arithmetic(options, tmp_path):
    terrace.compile(SOURCE, **options).save(tmp_path / "model")
    profile = terrace.load(tmp_path / "model").profile(feed(10, 3), runs=3)
    rows = {op: kernel for kernel in profile for op in kernel.ops}
    assert rows["dense"].ops == ("dense", "line\nbreak")
    assert (rows["dense"].launches, rows["halve"].launches) == (1, 3)
    for name, flops in (("dense", 10 * 48 * (2 * 64 + 1)), ("halve", 3 * 10 * 48)):
        assert rows[name].gflops * rows[name].seconds * 1e9 == pytest.approx(flops)
    assert sum(kernel.share for kernel in profile) == pytest.approx(1)
    assert len(str(profile).splitlines()) == len(profile) + 2
    assert "dense, line\\nbreak" in str(profile)
    assert (
        json.loads(json.dumps(profile.to_json()))["kernels"][0]["kernel"]
        == profile.kernels[0].kernel
    )


def test_the_trace_has_every_launch_in_order(tmp_path):
    profile = terrace.compile(SOURCE).profile(feed(1, 5000), runs=1)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum("halve" in event["args"]["ops"] for event in events) == 5000
    assert {event["ph"] for event in events} == {"X"}
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(events))


def test_bad_arguments():
    model = terrace.compile(SOURCE)
    with pytest.raises(terrace.InputError, match="runs must be"):
        model.profile(feed(1, 1), runs=0)
    with pytest.raises(terrace.InputError, match="is missing"):
        model.profile({})
