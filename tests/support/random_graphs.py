"""Seeded random ONNX graphs with awkward sizes, and their values by ONNX's reference evaluator."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.arrays import random

SIZES = (1, 2, 3, 4, 7, 8, 16, 17, 33)
OPSET = 21
LARGEST = 60_000


@dataclass
class Value:
    name: str
    arrays: list
    """What the tensor holds under each feed."""

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shape(self):
        """None for a size that differs between feeds."""
        columns = zip(*(array.shape for array in self.arrays), strict=True)
        return [sizes[0] if len(set(sizes)) == 1 else None for sizes in columns]


class Rejected(Exception):
    """The step does not suit its operand, so another is drawn."""


class RandomGraph:
    """Each step picks a float tensor, and adds a few nodes that give another."""

    def __init__(self, seed, symbolic):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers = [], []
        rank = self.pick((1, 2, 3, 4, 4, 4))
        shapes = [[self.pick(SIZES) for _ in range(rank)]] * (3 if symbolic else 1)
        declared = list(shapes[0])
        for axis in range(rank):
            if symbolic and self.pick((True, False)):
                declared[axis] = f"d{axis}"
                for feed, size in enumerate(self.random.choice(SIZES, 3, replace=False)):
                    shapes[feed] = [*shapes[feed][:axis], int(size), *shapes[feed][axis + 1 :]]
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)
        self.values = [Value("x", [random(shape, seed=seed) for shape in shapes])]
        for _ in range(60):
            count = len(self.nodes)
            try:
                self.values.append(self.pick(STEPS)(self, self.pick(self.values[-3:])))
            except Rejected:
                del self.nodes[count:]
            if len(self.values) > 9:
                break

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, array):
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return Value(name, [np.asarray(array)] * len(self.values[0].arrays))

    def weights(self, shape, fan_in=1):
        return self.constant(random(shape, seed=len(self.nodes)) / np.float32(math.sqrt(fan_in)))

    def add(self, op, *inputs, **attributes):
        node = helper.make_node(op, [v.name for v in inputs], [f"t{len(self.nodes)}"], **attributes)
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        feeds = [{v.name: v.arrays[i] for v in inputs} for i in range(len(inputs[0].arrays))]
        try:
            arrays = [np.asarray(evaluator.run(None, feed)[0]) for feed in feeds]
        except Exception as error:
            raise Rejected from error
        if not all(0 < array.size < LARGEST and np.abs(array).max() < 1e3 for array in arrays):
            raise Rejected
        self.nodes.append(node)
        return Value(node.output[0], arrays)

    def axis(self, x):
        if x.rank == 0:
            raise Rejected
        return int(self.random.integers(-x.rank, x.rank))

    def model(self):
        """The model, its outputs and its feeds. Besides the last value, one more is an output."""
        read = {name for node in self.nodes for name in node.input}
        outputs = {v.name: v for v in self.values if v.name not in read}
        outputs |= {v.name: v for v in [self.pick(self.values)]}
        declared = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs]
        graph = helper.make_graph(self.nodes, "g", [self.input], declared, self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        return model, list(outputs.values()), [{"x": array} for array in self.values[0].arrays]


def unary(g, x):
    return g.add(g.pick(("Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Identity", "Softplus")), x)


def binary(g, x):
    other = g.pick(g.values)
    if g.pick((True, False)):
        other = g.weights([g.pick((size or 1, 1)) for size in x.shape][g.pick((0, 0, 1)) :])
    return g.add(g.pick(("Add", "Sub", "Mul", "Max", "Min")), *g.pick(((x, other), (other, x))))


def where(g, x):
    bound = g.weights([size or 1 for size in x.shape[-1:]])
    return g.add("Where", g.add("Less", x, bound), bound, x)


def transpose(g, x):
    g.axis(x)
    return g.add("Transpose", x, perm=g.random.permutation(x.rank).tolist())


def reshape(g, x):
    if g.pick((True, False)):
        return g.add("Flatten", x, axis=g.axis(x))
    return g.add("Unsqueeze", x, g.constant([g.axis(x)]))


def reshape_by_own_shape(g, x):
    leading = g.add("Slice", g.add("Shape", x), g.constant([0]), g.constant([g.axis(x)]))
    return g.add("Reshape", x, g.add("Concat", leading, g.constant([-1]), axis=0))


def strided_slice(g, x):
    step = g.pick((1, 1, 2, 3, -1, -2))
    bounds = (g.pick((0, 1, -3, 2)), g.pick((2**63 - 1, -1, 5, 40)))
    if step < 0:
        bounds = (g.pick((-1, 6, 2**63 - 1)), g.pick((-(2**63), 0, -9)))
    return g.add("Slice", x, *(g.constant([n]) for n in (*bounds, g.axis(x), step)))


def concat(g, x):
    parts = [g.pick((x, g.values[-1])), *(unary(g, x) for _ in range(g.pick((1, 2, 4))))]
    if len({part.rank for part in parts}) > 1:
        raise Rejected
    return g.add("Concat", *parts, axis=g.axis(x))


def pad(g, x):
    amounts = g.constant([g.pick((0, 1, 2)), g.pick((0, 1, 3))])
    mode = g.pick(("constant", "constant", "edge", "reflect", "wrap"))
    return g.add("Pad", x, amounts, g.weights([]), g.constant([g.axis(x)]), mode=mode)


def reduce(g, x):
    axes = sorted({g.axis(x) % x.rank for _ in range(g.pick((1, 2)))})
    op = g.pick(("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1"))
    return g.add(op, x, g.constant(axes), keepdims=g.pick((0, 1)))


def softmax(g, x):
    return g.add("Softmax", x, axis=g.axis(x))


def gather(g, x):
    axis = g.axis(x)
    size = min(array.shape[axis] for array in x.arrays)
    indices = g.random.integers(-size, size, g.pick(((), (5,), (2, 9))))
    return g.add("Gather", x, g.constant(indices), axis=axis)


def matmul(g, x):
    if x.rank < 2:
        raise Rejected
    if x.shape[-1] is None or g.pick((True, False, False)):
        flipped = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return g.add("MatMul", g.add("Tanh", x), flipped)
    return g.add("MatMul", x, g.weights([x.shape[-1], g.pick((*SIZES, 70))], x.shape[-1]))


def _window(g, x):
    if x.rank not in (3, 4):
        raise Rejected
    sizes = [g.pick((1, 2, 3)) for _ in range(x.rank - 2)]
    pads = [g.pick(range(size)) for size in sizes * 2]
    if any(n < 3 for array in x.arrays for n in array.shape[2:]):
        sizes, pads = [1] * len(sizes), [0] * len(pads)
    return {"kernel_shape": sizes, "pads": pads, "strides": [g.pick((1, 1, 2)) for _ in sizes]}


def conv(g, x):
    window = _window(g, x)
    if (channels := x.shape[1]) is None:
        raise Rejected
    groups = g.pick([1, 1, *(n for n in range(1, channels + 1) if channels % n == 0)])
    filters = groups * g.pick(SIZES if groups < 4 else (1, 1, 2, 3, 8))
    shape = [filters, channels // groups, *window["kernel_shape"]]
    operands = g.weights(shape, math.prod(shape[1:])), g.weights([filters])
    return g.add("Conv", x, *operands, group=groups, **window)


def pool(g, x):
    return g.add("AveragePool", x, count_include_pad=g.pick((0, 1)), **_window(g, x))


STEPS = (
    *(unary, binary, binary, where, transpose, reshape, reshape_by_own_shape, strided_slice),
    *(concat, pad, reduce, softmax, gather, matmul, matmul, conv, conv, conv, pool),
)
