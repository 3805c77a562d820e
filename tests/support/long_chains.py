"""Models that are one long chain of ops."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_TURN = np.roll(np.eye(8, dtype=np.float32), 1, 0)
_STEPS = {
    "elementwise": [("Add", "half", np.add), ("Neg", None, np.negative)],
    "mixed": [
        ("MatMul", "turn", np.matmul),
        ("Add", "half", np.add),
        ("Transpose", None, np.transpose),
        ("Neg", None, np.negative),
        ("Abs", None, np.abs),
        ("Sub", "half", np.subtract),
        ("Neg", None, np.negative),
    ],
}


def long_chain(kind, length):
    """The model, an input and its output."""
    weights = {"half": np.float32(0.5), "turn": _TURN}
    x = y = np.arange(64, dtype=np.float32).reshape(8, 8) / 64 - 0.75
    nodes = []
    for i, (op, weight, function) in zip(range(length), itertools.cycle(_STEPS[kind])):
        operands = [weight] if weight else []
        nodes.append(helper.make_node(op, [f"t{i}", *operands], [f"t{i + 1}"]))
        y = function(y, *map(weights.get, operands))
    first, last = (
        helper.make_tensor_value_info(f"t{i}", TensorProto.FLOAT, x.shape) for i in (0, length)
    )
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    return helper.make_model(helper.make_graph(nodes, "chain", [first], [last], stored)), x, y
