"""Reductions, contractions and scalar functions in every element type, against NumPy."""

import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest

from support.arrays import assert_matches, random
from support.programs import compile_builders
from terrace_dialects import composites, ops
from terrace_dialects.composites import Window

NUMBERS = ["float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8", "uint64"]
UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def widened(x):
    return x.astype(np.float64) if x.dtype.kind not in "biu" else x


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
@pytest.mark.parametrize("shape", [("m", "n"), (17, 33)], ids=["symbolic", "fixed"])
def test_reductions_along_and_across_the_lanes(dtype, shape):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    cases = [(k, axis) for k in UFUNCS for axis in (0, 1) if k != "add" or dtype.kind != "b"]
    model = compile_builders(
        lambda x: [ops.reduce(k, x, [axis]) for k, axis in cases], (dtype, shape)
    )
    for size in [(17, 33)] if shape == (17, 33) else [(1, 1), (7, 33), (70, 3)]:
        x = random(size, dtype)
        for actual, (kind, axis) in zip(model(x), cases, strict=True):
            assert_matches(
                actual, UFUNCS[kind].reduce(widened(x), axis, keepdims=True).astype(dtype)
            )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_matmul_with_every_remainder(dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    model = compile_builders(ops.matmul, (dtype, ["m", "k"]), (dtype, ["k", "n"]))
    for m, k, n in [(1, 1, 1), (7, 17, 33), (33, 7, 17), (6, 0, 16), (0, 3, 5), (200, 65, 150)]:
        a, b = random((m, k), dtype), random((k, n), dtype, seed=1)
        assert_matches(model(a, b), (widened(a) @ widened(b)).astype(dtype))


def test_a_long_float_sum_stays_accurate():
    model = compile_builders(lambda x: ops.reduce("add", x, [0]), ("float32", ["n", 2]))
    x = np.full((3_000_000, 2), 0.1, np.float32)
    assert_matches(model(x), x.astype(np.float64).sum(0, keepdims=True).astype(np.float32), 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log1p_and_expm1_keep_small_inputs(dtype):
    model = compile_builders(
        lambda x: [ops.elementwise(k, x) for k in ("log1p", "expm1")], (dtype, ["n"])
    )
    sizes = np.logspace(-30, 30, 241)
    x = np.concatenate([sizes, -sizes, [0, -1, 88.5, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        for actual, function in zip(model(x), (np.log1p, np.expm1), strict=True):
            np.testing.assert_allclose(actual, function(x), rtol=4 * np.finfo(dtype).eps)


def beside_a_guard_page(array, at_end):
    """A copy that touches an inaccessible page, so that one step out of range ends the process."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("size", [1, 7, 17, 33, "n"])
def test_no_lane_is_read_or_written_out_of_range(size):
    def several(x, w):
        window = Window((1,), (1,), (1,), (0,), (0,))
        return [
            x + w,
            ops.reduce("max", x, [1]),
            ops.reduce("add", x, [0]),
            ops.matmul(x, w) + x,
            ops.pad(x, [1, 3], [2, 2]),
            ops.strided_slice(x, 1, None, None, -2),
            ops.transpose(x, [1, 0]),
            composites.convolution(ops.unsqueeze(x, [2]), ops.unsqueeze(w, [2]), None, window, 1),
        ]

    model = compile_builders(several, *[("float32", [size, size])] * 2)
    for n in (1, 7, 17, 33) if size == "n" else (size,):
        x, w = random((n, n)), random((n, n), seed=1)
        expected = [x + w, x.max(1)[:, None], x.sum(0)[None], x @ w + x]
        expected += [np.pad(x, [(1, 2), (3, 2)]), x[:, ::-2], x.T, (x @ w.T)[..., None]]
        for at_end in (False, True):
            feed = {"x0": beside_a_guard_page(x, at_end), "x1": beside_a_guard_page(w, at_end)}
            out = {
                f"y{i}": beside_a_guard_page(np.zeros_like(y), at_end)
                for i, y in enumerate(expected)
            }
            for actual, wanted in zip(model.run(feed, out=out).values(), expected, strict=True):
                assert_matches(actual, wanted)


@pytest.mark.parametrize("dtype", ["int64", "int8", "float32"])
def test_every_length_of_a_partial_vector(dtype):
    lengths = [*range(5, 16), 17]

    def remainders(column, *rows):
        return [ops.elementwise("rem", column, row) for row in rows]

    model = compile_builders(remainders, (dtype, [3, 1]), *((dtype, [1, n]) for n in lengths))
    column, rows = random((3, 1), dtype) * 9, [abs(random((1, n), dtype)) + 1 for n in lengths]
    for actual, row in zip(model(column, *rows), rows, strict=True):
        np.testing.assert_array_equal(actual, np.fmod(column, row))
