"""The host counts a loop's trips itself, and waits only where a condition depends on data."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.gpu import EMULATED
from support.onnx_models import parse
from support.streams import Driver

LOOP = """({given}float[4] x) => (float[4] y, float[n,4] all) {{
  {made}
  y, all = Loop(count, "", x) <body = trip(int64 i, bool go, float[4] h) =>
      (bool more, float[4] next, float[4] item) {{
    number = Cast<to = 1>(i)
    next = Add(h, number)
    item = Neg(next)
    more = {more}
  }}>
}}"""
FIXED = {"given": "", "made": "count = Constant<value = int64 {30}>()"}


def waits_of(source, feed, folder):
    terrace.compile(source, **EMULATED).save(folder / "saved")
    model = terrace.load(folder / "saved")
    with Driver(folder / "saved").counting() as call:
        outputs = model.run(feed)
    for name, expected in terrace.compile(source).run(feed).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-5, atol=1e-6)
    return call.waits


def test_a_fixed_count(tmp_path):
    source = parse(LOOP.format(**FIXED, more="Identity(go)"))
    assert waits_of(source, {"x": random((4,))}, tmp_path) == 1


@pytest.mark.parametrize("count", [0, 30])
def test_a_count_that_is_an_input_is_read_before_the_loop(count, tmp_path):
    source = parse(LOOP.format(given="int64 count, ", made="", more="Identity(go)"))
    assert waits_of(source, {"count": np.array(count), "x": random((4,))}, tmp_path) <= 4


def test_a_recurrent_layer_of_symbolic_length(tmp_path):
    graph = "(float[t,1,3] x) => (float[t,1,1,5] y) { y = LSTM<hidden_size = 5>(x, w, r) }"
    source = parse(graph, w=random((1, 20, 3)), r=random((1, 20, 5)))
    assert waits_of(source, {"x": random((40, 1, 3))}, tmp_path) == 1


def test_a_condition_on_data_is_read_on_every_trip(tmp_path):
    graph = """(float x) => (float y) {
      go = Constant<value = bool {1}>()
      y = Loop("", go, x) <body = trip(int64 i, bool c, float h) => (bool more, float next) {
        next = Add(h, h)
        limit = Constant<value = float {1000}>()
        more = Less(next, limit)
      }>
    }"""
    assert waits_of(parse(graph), {"x": np.float32(1)}, tmp_path) == 10 + 1
