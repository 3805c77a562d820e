"""Corrupted ONNX files, one for each seed. `python -m support.corruption FIRST END` tries some."""

import faulthandler
import resource
import sys
import tempfile
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx import numpy_helper

import terrace
from support.arrays import random
from support.onnx_models import parse

SECONDS_FOR_A_FILE = 60
MEMORY_BYTES = 6 * 2**30

_INTEGERS = [-3, -2, -1, 0, 1, 2, 3, 4, 5, 7, 9, 64, 65, 1000]
_INTEGERS += [2**31 - 1, -(2**31), 2**32, 2**40, 2**61, 2**62 + 1, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.3, 7.0, 1e-30, 1e9, 1e30, np.inf, -np.inf, np.nan]
_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
_GRAPHS = [
    """(float[n, 2, 6, 6] x) => (y) {
      c = Conv<pads = [1, 1, 1, 1], strides = [1, 1], dilations = [1, 1], group = 1>(x, filters)
      y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(c) }""",
    """(float[1, 2, h, 5] x) => (y) {
      c = ConvTranspose<strides = [2, 1], output_padding = [1, 0]>(x, filters)
      y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 0]>(c) }""",
    """(float[n, 4] x) => (y) <int64[3] shape = {-1, 2, 4}> {
      a = Gemm<transB = 1, alpha = 2.0>(x, matrix)  b = Reshape(a, shape)
      t = Transpose<perm = [0, 2, 1]>(b)  m = MatMul(t, b)  y = Softmax<axis = -1>(m) }""",
    """(int64[n] i) => (y) <int64[1] from = {3}, int64[1] to = {0}, int64[1] by = {-2},
                            int64[1] axes = {1}, int64[4] pads = {1, 0, 2, 1}> {
      g = Gather<axis = 0>(matrix, i)  s = Slice(g, from, to, axes, by)
      y = Pad<mode = "reflect">(s, pads) }""",
    """(float[1, 1, h, 4] x) => (y) <float[4] scales = {1, 1, 2, 1.5}> {
      y = Resize<mode = "linear", coordinate_transformation_mode = "half_pixel">(x, "", scales)
    }""",
    """(float[n, 4] x) => (y, z) <int64[2] shape = {1, 4}, int64[2] repeats = {1, 2},
                                  int64 start = {0}, int64 end = {8}, int64 step = {2}> {
      c = ConstantOfShape<value = float[1] {2}>(shape)  s = Shape(x)  e = Expand(c, s)
      t = Tile(e, repeats)  y, unused = Split<axis = 1, num_outputs = 2>(t)
      z = Range(start, end, step) }""",
    """(float[3, 2] x, bool c) => (y) {
      s = SplitToSequence<axis = 1>(x)
      y = If(c) <then_branch = t () => (r) { r = ConcatFromSequence<axis = 0>(s) },
                 else_branch = e () => (r) { r = Softsign(x) }> }""",
    """(float[2] x) => (y, items) <int64 trips = {3}, bool go = {1}, int64 last = {4}> {
      y, items = Loop(trips, go, x) <body = b (i, on, v) => (more, w, item) {
        more = Less(i, last)  w = Add(v, x)  item = Neg(v) }> }""",
    """(float[n, 4] x) => (y, i) <int64[1] k = {2}> {
      a = local.Outer<along = 1>(x)  y, i = TopK<axis = 1>(a, k) }""",
]
_FUNCTIONS = [
    "Outer <along> (x) => (y) { a = local.Inner(x)  y = Concat<axis: int = @along>(a, x) }",
    "Inner (x) => (y) { m = ReduceMean<keepdims = 1>(x)  y = Sub(x, m) }",
]


@cache
def originals():
    weights = {"filters": random((2, 2, 3, 3)), "matrix": random((8, 4))}
    models = [parse(text, **{k: v for k, v in weights.items() if k in text}) for text in _GRAPHS]
    header = '<domain: "local", opset_import: ["": 21]>'
    models[-1].functions.extend(onnx.parser.parse_function(header + text) for text in _FUNCTIONS)
    return [model.SerializeToString() for model in models]


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(item)


def _change_list(items, choices, rng):
    position, action = rng.randrange(len(items) + 1), rng.random()
    if position == len(items):
        items.append(rng.choice(choices))
    elif action < 0.15:
        del items[position]
    else:
        items[position] = rng.choice(choices)


def _change_tensor(tensor, rng):
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):  # An earlier change has broken it.
        return
    action, values = rng.random(), array.ravel().tolist()
    if action < 0.1:
        _change_list(tensor.dims, _INTEGERS, rng)
    elif action < 0.2:
        tensor.data_type = rng.randrange(26)
    elif array.dtype in (np.float32, np.int64):
        _change_list(values, _FLOATS if array.dtype == np.float32 else _INTEGERS, rng)
        shape = array.shape if len(values) == array.size else len(values)
        changed = np.array(values, array.dtype).reshape(shape)
        tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))


def _change_structure(model, rng):
    """A change after which the file still parses."""
    kinds = onnx.NodeProto | onnx.AttributeProto | onnx.TensorProto | onnx.TypeProto.Tensor
    kinds |= onnx.TensorShapeProto.Dimension | onnx.OperatorSetIdProto
    parts = [part for part in _messages(model) if isinstance(part, kinds)]
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    names = ["", *(name for node in nodes for name in (*node.input, *node.output))]
    match part := rng.choice(parts):
        case onnx.NodeProto() if rng.random() < 0.4:
            part.op_type = rng.choice(_OPS)
            del part.attribute[:]
        case onnx.NodeProto():
            _change_list(rng.choice([part.input, part.input, part.output]), names, rng)
        case onnx.AttributeProto(type=onnx.AttributeProto.INTS):
            _change_list(part.ints, _INTEGERS, rng)
        case onnx.AttributeProto():
            part.i, part.f = rng.choice(_INTEGERS), rng.choice(_FLOATS)
            part.s = rng.choice([b"", b"cubic", b"nearest", b"wrap", b"edge", b"align_corners"])
        case onnx.TensorProto():
            _change_tensor(part, rng)
        case onnx.TypeProto.Tensor():
            part.elem_type = rng.randrange(26)
        case onnx.OperatorSetIdProto():
            part.version = rng.choice([*range(26), *_INTEGERS])
        case _ if rng.random() < 0.2:
            part.dim_param = rng.choice(["n", "{}", "{\x1b[2J\n"])
        case _:
            part.dim_value = rng.choice(_INTEGERS)


def corrupted(seed):
    rng = Random(seed)
    data, way = bytearray(rng.choice(originals())), rng.random()
    position = rng.randrange(len(data))
    if way < 0.05:
        del data[position:]
    elif way < 0.1:
        data[position:position] = rng.randbytes(rng.randint(1, 4))
    elif way < 0.4:
        data[position] ^= 1 << rng.randrange(8)
    else:
        model = onnx.ModelProto.FromString(bytes(data))
        for _ in range(rng.randint(1, 3)):
            _change_structure(model, rng)
        return model.SerializeToString()
    return bytes(data)


def outcome(path):
    """What came of compiling and running the file. Anything but a clean refusal is raised."""
    stage = "compiling"
    try:
        with terrace.compile(path, threads=1) as model:
            stage, feed = "running", {}
            for spec in model.inputs:
                shape = [min(n, 1000) if isinstance(n, int) else 3 for n in spec.shape]
                feed[spec.name] = np.ones(shape if np.prod(shape) < 10**6 else (), spec.dtype)
            model.run(feed)
    except terrace.CompileError:
        raise
    except terrace.TerraceError as error:
        assert str(error).replace("\n", "").isprintable(), repr(error)
        return f"{type(error).__name__} while {stage}"
    return "result"


def main(first, end):
    """Each seed is printed before it is tried, so that a crash or a hang leaves it last."""
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for seed in range(first, end):
            print(seed, end=" ", flush=True)
            faulthandler.dump_traceback_later(SECONDS_FOR_A_FILE, exit=True)
            path.write_bytes(corrupted(seed))
            print(outcome(path), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
