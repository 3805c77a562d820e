"""Gemm, Einsum and Det."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import assert_results, check_nodes, compile_nodes, float32, shapes_of

EQUATIONS = [
    ("bij,bjk->bik", "x, y"),
    ("...ij, ...jA", "x, y"),
    ("bij,bjk,kl->lb", "x, y, s"),
    ("...jk,...ij->...ik", "y, x"),
    ("ii", "s"),
    ("ii,bji->bi", "s, y"),
    ("ij,kl->ikl", "s, s"),
    ("bij,bj->i", "x, r"),
]


def test_einsum_with_symbolic_and_broadcast_sizes():
    body = "\n".join(f'y{i} = Einsum<equation="{e}">({x})' for i, (e, x) in enumerate(EQUATIONS))
    fixed = {"s": random((3, 3)), "r": random((1, 1))}
    sizes = [(1, 1), (2, 7), (2, 0), (0, 3), (3, 17)]
    feeds = [{"x": random((b, 5, n)), "y": random((b, n, 3))} | fixed for b, n in sizes]
    model = check_nodes("float[b,5,n] x, float[b,n,3] y, float[3,3] s, float[1,1] r", body, feeds)
    assert shapes_of(model)["y1"] == ("b", 3, 5)


@pytest.mark.parametrize(
    "equation", ["ij", "ij,jk", "ij,j", "ij,kj->x", "ij,kj->ii", "ii,jk", "i1,jk", "......,ij"]
)
def test_invalid_equations(equation):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("float[2,3] x", f'y = Einsum<equation="{equation}">(x, x)')


def test_gemm_of_batches_and_vectors():
    body = (
        """a = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, c)  b = Gemm<transA=1, transB=1>(c, w)"""
    )
    feeds = [{"x": random((2, 3, n)), "w": random((3, 4)), "c": random((4,))} for n in (1, 7)]
    check_nodes("float[2,3,n] x, float[3,4] w, float[4] c", body, feeds, 29)
    with pytest.raises(terrace.InvalidModelError, match="matrices"):
        compile_nodes("float[2,3,3] x, float[3,4] w", "y = Gemm(x, w)", 13)


def test_det():
    feeds = [{"x": random((2, n, n))} for n in (0, 1, 2, 7, 17)]
    model = check_nodes("float[b,m,n] x", "y = Det(x)", feeds)
    special = float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]], [[1, np.nan], [0, 1]]])
    assert_results(model.run({"x": special}), {"y": float32([-1, 0, 0, np.nan])})
    with pytest.raises(terrace.InputError, match="square"):
        model(random((1, 2, 3)))
