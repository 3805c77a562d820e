"""Small float models to quantize, with inputs for them."""

import numpy as np

from support.arrays import random
from support.onnx_models import parse


def weights(*shape, terms):
    return random(shape) / np.float32(terms**0.5)


def residual_network():
    """A stem, a pool, a block with a projected shortcut, a concatenation and a classifier."""
    return parse(
        """(float[n,3,12,12] x) => (float[n,10] y) {
        [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w0, b)
        [act] r = Relu(a)
        [pool] p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
        ["block.first"] c = Conv<pads = [1, 1, 1, 1]>(p, w1, b)
        ["block.act"] d = Relu(c)
        ["block.second"] e = Conv(d, w2, b)
        ["block.shortcut"] s = Conv(p, w3, b)
        ["block.add"] f = Add(e, s)
        ["block.out"] g = Relu(f)
        [join] j = Concat<axis = 1>(g, p)
        [mix] m = Conv(j, w4, b)
        [skip] k = Add(m, g)
        [mean] t = GlobalAveragePool(k)
        [flat] u = Flatten(t)
        [head] y = Gemm(u, w5)
    }""",
        b=random((16,)) / 4,
        w0=weights(16, 3, 3, 3, terms=27),
        w1=weights(16, 16, 3, 3, terms=144),
        w2=weights(16, 16, 1, 1, terms=16),
        w3=-weights(16, 16, 1, 1, terms=16)[::-1],
        w4=weights(16, 32, 1, 1, terms=32),
        w5=weights(16, 10, terms=16),
    )


def images(*counts, seed=0):
    return [random((count, 3, 12, 12), seed=seed + i) for i, count in enumerate(counts)]


def transformer():
    """One head. Its norm makes one channel large, and a few rows of its table are large too."""
    table, gain = random((512, 32)), np.ones(32, np.float32)
    table[::32] *= 30
    gain[5] = 40
    query = weights(32, 32, terms=1024) / gain[:, None]
    return parse(
        """(int64[n,s] ids) => (float[n,s,32] y) {
        [embed] e = Gather(table, ids)
        [norm] h = LayerNormalization(e, gain)
        [query] q = MatMul(h, wq)
        [value] v = MatMul(h, wv)
        [turn] t = Transpose<perm = [0, 2, 1]>(q)
        [scores] a = MatMul(q, t)
        [weigh] p = Softmax(a)
        [attend] o = MatMul(p, v)
        [stream] r = Add(e, o)
        [out] m = MatMul(r, wo)
        [last] y = Add(m, r)
    }""",
        table=table,
        gain=gain,
        wq=query,
        wv=query[:, ::-1] * 6,
        wo=weights(32, 32, terms=32),
    )


def tokens(*shapes, seed=0):
    return [np.random.default_rng([seed, *shape]).integers(512, size=shape) for shape in shapes]


def perceptron():
    return parse(
        """(float[n,24] x) => (float[n,8] y) {
        [first] h = Gemm(x, w, b)  [act] r = Relu(h)  [second] y = MatMul(r, v)
    }""",
        w=weights(24, 16, terms=24),
        b=random((16,)),
        v=weights(16, 8, terms=16),
    )


def error(actual, expected):
    return float(np.linalg.norm(np.asarray(actual - expected)) / np.linalg.norm(expected))
