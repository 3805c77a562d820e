"""Small ONNX models with several kinds of kernel, and with inputs for any size."""

import numpy as np

from support.arrays import random
from support.onnx_models import parse


def convolutional():
    """With a strided, a depthwise and a Winograd convolution."""
    graph = """(float[n,3,35,35] x) => (float[n,10] y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem)  b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(b, full)  d = Add(c, b)  e = HardSwish(d)
        f = Conv<pads = [1, 1, 1, 1], group = 40>(e, depthwise)
        g = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(f)
        h = GlobalAveragePool(g)  i = Flatten(h)  y = MatMul(i, dense)
    }"""
    shapes = {"stem": (40, 3, 3, 3), "full": (40, 40, 3, 3), "depthwise": (40, 1, 3, 3)}
    weights = {name: random(shape) / 8 for name, shape in shapes.items()}
    return parse(graph, dense=random((40, 10)), **weights), lambda n: [random((n, 3, 35, 35))]


def transformer():
    graph = """(int64[n] ids) => (float[n,48] y) {
        x = Gather(table, ids)  p = MatMul(x, qkv)  r = Reshape(p, heads)
        t = Transpose<perm = [1, 0, 2]>(r)  q, k, v = Split<num_outputs = 3>(t)
        kt = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, kt)  w = Softmax(s)  a = MatMul(w, v)
        b = Transpose<perm = [1, 0, 2]>(a)  c = Reshape(b, rows)  d = Add(c, x)
        e = LayerNormalization(d, scale)  f = MatMul(e, up)  g = Gelu(f)  h = MatMul(g, down)
        y = Add(h, e)
    }"""
    shapes = {"qkv": (48, 144), "up": (48, 100), "down": (100, 48)}
    weights = {name: random(shape) / 8 for name, shape in shapes.items()}
    weights |= {"table": random((50, 48)), "scale": random((48,))}
    model = parse(graph, heads=[0, 9, 16], rows=[0, 48], **weights)
    return model, lambda n: [np.arange(n) * 7 % 50]


def selecting():
    """Its outputs' sizes depend on data, and an index in `picks` may be out of range."""
    graph = """(float[n,64] x, int64[2] picks) => (float[m,64] rows, int64[1,m] found) {
        a = MatMul(x, w)  b = Tanh(a)  c = MatMul(b, w)  d = Softmax(c)
        two = Gather<axis = 1>(c, picks)  sum = ReduceSum<keepdims = 0>(two, one)
        mask = Greater(sum, zero)  found = NonZero(mask)  rows = Compress<axis = 0>(d, mask)
    }"""
    model = parse(graph, w=random((64, 64)) / 8, one=[1], zero=np.float32(0))
    return model, lambda n: [random((n, 64), seed=n), np.array([3, -1])]
