"""Many independent ONNX nodes in one graph, since a compile costs more than a node does."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import terrace
from support.arrays import assert_matches


def call(op, *inputs, outputs=1, **attributes):
    """An input is the name of a feed's array, "" to omit it, or else a constant."""
    return op, inputs, outputs, attributes


def model_of(calls, feeds, opset):
    """A size that differs between the feeds is symbolic."""
    nodes, constants = [], []
    for i, (op, inputs, outputs, attributes) in enumerate(calls):
        names = [x if isinstance(x, str) else f"c{i}_{j}" for j, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                constants.append(numpy_helper.from_array(np.asarray(x), name))
        results = [f"y{i}_{j}" for j in range(outputs)]
        nodes.append(helper.make_node(op, names, results, **attributes))
    inputs = []
    for name, array in feeds[0].items():
        columns = zip(*(feed[name].shape for feed in feeds), strict=True)
        shape = [n[0] if len(set(n)) == 1 else "_".join(map(str, ("d", *n))) for n in columns]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(name, element, shape))
    results = [helper.make_empty_tensor_value_info(name) for n in nodes for name in n.output]
    graph = helper.make_graph(nodes, "g", inputs, results, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def reference(model, feed):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feed)


def runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def compile_calls(calls, *feeds, opset=22):
    return terrace.compile(model_of(calls, feeds, opset), cache=False)


def assert_calls_match(calls, *feeds, opset=22, oracle=reference):
    """Compile once, and compare each feed's results with `oracle(model, feed)`."""
    model = model_of(calls, feeds, opset)
    compiled = terrace.compile(model, cache=False)
    sources = [item for item in calls for _ in range(item[2])]
    for feed in feeds:
        results = compiled.run(feed).values()
        for source, actual, wanted in zip(sources, results, oracle(model, feed), strict=True):
            try:
                assert_matches(actual, wanted)
            except AssertionError as error:
                shapes = [array.shape for array in feed.values()]
                raise AssertionError(f"{source[0]} {source[3]} on {shapes}: {error}") from None
    return compiled
