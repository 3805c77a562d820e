"""Small ONNX models, written in ONNX's own text syntax."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches


def parse(graph, opset=21, **initializers):
    """`graph` is what follows the graph's name: `(float[n] x) => (float[n] y) { y = Relu(x) }`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def assert_matches_reference(model, *feeds, tolerance=None, **options):
    """Compile once, and compare with ONNX's reference evaluator on each feed."""
    compiled = terrace.compile(model, cache=False, **options)
    for feed in feeds:
        with np.errstate(all="ignore"):
            expected = ReferenceEvaluator(model).run(None, feed)
        for actual, wanted in zip(compiled.run(feed).values(), expected, strict=True):
            assert_matches(actual, wanted, tolerance)
    return compiled
