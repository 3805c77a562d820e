"""Small models that ask different things of a GPU's host, and what each should give."""

import numpy as np

from support.arrays import random
from support.onnx_models import parse

W, V = random((8, 64), seed=1) / 4, random((64, 8), seed=2) / 8
_LAYERS = "h = MatMul(x, w)  r = Relu(h)  p = MatMul(r, v)"


def layers():
    """It has several kernels and an arena, and can raise no error from data."""
    return parse(f"(float[n,8] x) => (float[n,8] y) {{ {_LAYERS}  y = Softmax(p) }}", w=W, v=V)


def before_softmax(x):
    return np.maximum(x @ W, 0) @ V


def after_layers(x):
    powers = np.exp(before_softmax(x))
    return powers / powers.sum(1, keepdims=True)


def picking():
    """An index may be out of range."""
    body = f"{_LAYERS}  [pick] y = Gather<axis = 1>(p, picks)"
    return parse(f"(float[n,8] x, int64[2] picks) => (float[n,2] y) {{ {body} }}", w=W, v=V)


def branching():
    """The host reads a condition, with several kernels before it and after it."""
    body = f"""{_LAYERS}  total = ReduceSum<keepdims = 0>(x)  is_up = Greater(total, zero)
        y = If(is_up) <
            then_branch = up () => (float[n,8] a) {{ s = MatMul(p, w)  a = MatMul(s, v) }},
            else_branch = down () => (float[n,8] b) {{ b = Neg(p) }}>"""
    return parse(f"(float[n,8] x) => (float[n,8] y) {{ {body} }}", w=W, v=V, zero=np.float32(0))


def growing():
    """A loop's tensor gains a copy of `x` on each trip."""
    return parse("""(float[n] x, int64 trips) => (float[m] y) {
        y = Loop(trips, "", x) <body = b (i, go, float[k] v) => (go, float[j] next) {
            next = Concat<axis = 0>(v, x)
        }>
    }""")
