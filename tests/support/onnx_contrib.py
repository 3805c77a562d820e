"""Calls of ONNX Runtime's own ops, which are checked against its kernels or against formulas."""

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import terrace
from support.arrays import assert_matches
from support.onnx_calls import model_of, runtime

_MICROSOFT = {s.name for s in get_all_operator_schema() if s.domain == "com.microsoft"}


def microsoft(calls, *feeds, opset=21):
    model = model_of(calls, feeds, opset)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for node in model.graph.node:
        node.domain = "com.microsoft" if node.op_type in _MICROSOFT else ""
    return model


def check(calls, *feeds, opset=21, formula=None):
    """`formula` takes a feed's arrays by name, and gives the results of all the calls."""
    model = microsoft(calls, *feeds, opset=opset)
    compiled = terrace.compile(model)
    for feed in feeds:
        expected = formula(**feed) if formula else runtime(model, feed)
        for (name, ours), theirs in zip(compiled.run(feed).items(), expected, strict=True):
            try:
                assert_matches(ours, theirs)
            except AssertionError as error:
                raise AssertionError(f"the output {name!r} differs: {error}") from None
    return compiled


def some_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)
