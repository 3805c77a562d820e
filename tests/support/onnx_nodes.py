"""Many ONNX nodes in one model, each an output, so that a table of cases costs one compile."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches
from support.onnx_models import parse


def type_name(dtype):
    """How ONNX's text syntax spells a NumPy type."""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.TensorProto.DataType.Name(code).lower()


def model_of(inputs, body, opset=None, **initializers):
    """Every result is an output, except those whose names start with an underscore."""
    opset = opset or onnx.defs.onnx_opset_version()
    model = parse(f"({inputs}) => () {{ {body} }}", opset, **initializers)
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if not n.startswith("_"))
    return model


def compile_nodes(inputs, body, opset=None, **initializers):
    return terrace.compile(model_of(inputs, body, opset, **initializers), cache=False)


def assert_results(results, expected):
    for name, wanted in expected.items():
        try:
            assert_matches(results[name], wanted)
        except AssertionError as error:
            raise AssertionError(f"the output {name!r} differs: {error}") from None


def check_nodes(inputs, body, feeds, opset=None, **initializers):
    """Compile once, and compare with ONNX's reference evaluator on each feed."""
    model = model_of(inputs, body, opset, **initializers)
    compiled, reference = terrace.compile(model, cache=False), ReferenceEvaluator(model)
    for feed in feeds:
        with np.errstate(all="ignore"):
            expected = dict(zip(reference.output_names, reference.run(None, feed), strict=True))
        assert_results(compiled.run(feed), expected)
    return compiled


def shapes_of(compiled):
    return {output.name: output.shape for output in compiled.outputs}


def int64(values):
    return np.array(values, np.int64)


def float32(values):
    return np.array(values, np.float32)
