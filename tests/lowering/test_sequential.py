"""The ops that schedule their own kernels, against NumPy."""

import numpy as np
import pytest
import torch
import torchvision

import terrace
from support.arrays import assert_matches, random
from support.programs import compile_builders
from terrace_dialects import ops

LENGTHS = (0, 1, 2, 3, 7, 16, 17, 33, 1000)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64", "bool"])
def test_argsort_is_stable_in_both_directions_and_puts_nan_last(dtype):
    model = compile_builders(
        lambda x: [ops.argsort(x, 0, d) for d in (False, True)], (dtype, ["n", 3])
    )
    for length in LENGTHS:
        x = random((length, 3), "uint8").astype(dtype)
        if x.dtype.kind == "f":
            x[x == 4] = np.nan
        for actual, descending in zip(model(x), (False, True), strict=True):
            assert_matches(
                actual, torch.tensor(x).argsort(dim=0, descending=descending, stable=True)
            )


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_the_first_few_positions_are_those_of_a_whole_sort(dtype):
    def heads(x, like):
        return [ops.argsort(x, 0, d, like.shape[0]) for d in (False, True)]

    model = compile_builders(heads, (dtype, ["n", 3]), ("bool", ["k"]))
    for length in LENGTHS:
        x = random((length, 3), "uint8").astype(dtype)
        x[:, 0].sort()
        if x.dtype.kind == "f":
            x[x == 4] = np.nan
        for count in {0, min(length, 1), min(length, 6), length // 2, length}:
            for actual, descending in zip(
                model(x, np.ones(count, bool)), (False, True), strict=True
            ):
                order = torch.tensor(x).argsort(dim=0, descending=descending, stable=True)
                assert_matches(actual, order[:count])


def test_a_long_scan_keeps_its_precision():
    model = compile_builders(
        lambda x: [ops.scan(k, x, 0) for k in ("add", "mul")], ("float32", ["n"])
    )
    for value in (0.1, 1.000001):
        x = np.full(3_000_000, value, np.float32)
        for actual, ufunc in zip(model(x), (np.add, np.multiply), strict=True):
            expected = ufunc.accumulate(x, dtype=np.float64).astype(np.float32)
            np.testing.assert_allclose(actual, expected, rtol=2e-7)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scan(dtype):
    model = compile_builders(
        lambda x: [ops.scan(k, x, 1) for k in ("add", "max")], (dtype, [2, "n", 3])
    )
    for length in LENGTHS:
        x = random((2, length, 3), dtype)
        for actual, ufunc in zip(model(x), (np.add, np.maximum), strict=True):
            assert_matches(actual, ufunc.accumulate(x, 1, dtype))


def test_scatter_applies_updates_in_order_and_leaves_its_source_alone():
    def both(x, indices, rows):
        return [ops.scatter(x, indices, rows), ops.scatter(x, indices, rows, "add"), x]

    model = compile_builders(both, ("float32", [5, "w"]), ("int32", ["n"]), ("float32", ["n", "w"]))
    x, indices, rows = random((5, 7)), np.array([1, -4, 4, 0], np.int32), random((4, 7))
    replaced, added = x.copy(), x.copy()
    replaced[indices] = rows
    np.add.at(added, indices, rows)
    for actual, expected in zip(model(x, indices, rows), (replaced, added, x), strict=True):
        assert_matches(actual, expected)
    with pytest.raises(terrace.InputError, match="index 5 is out of range"):
        model(x, indices + 1, rows)


def test_suppress_agrees_with_torchvision():
    inputs = ("float32", [2, "n", 4]), ("bool", [2, "n"]), ("float32", []), ("int64", [])
    model = compile_builders(
        lambda boxes, flags, *rest: ops.nms(boxes, flags, ops.constant(False), *rest), *inputs
    )
    for length, limit in zip(LENGTHS, (5, 5, 0, 9, 2, 99, 99, 4, 999), strict=True):
        corners = random((2, length, 2))
        boxes = np.concatenate([corners, corners + np.abs(random((2, length, 2), seed=1)) + 1], -1)
        candidates = random((2, length)) < 1
        expected = np.zeros_like(candidates)
        for row, (chosen,) in enumerate(map(np.nonzero, candidates)):
            kept = torchvision.ops.nms(
                torch.tensor(boxes[row, chosen]), -torch.tensor(chosen).float(), 0.3
            )
            expected[row, chosen[kept[:limit].numpy()]] = True
        assert_matches(model(boxes, candidates, 0.3, limit), expected)


@pytest.mark.parametrize("shape", [["n", "w"], [9, 7]])
def test_a_counted_loop_stacks_its_items(shape):
    def running_sums(x):
        def step(trip, values):
            total = values[0] + ops.gather(x, trip, 0)
            return [total], [total, trip]

        values, stacks = ops.counted_loop(
            x.shape[0], [ops.broadcast(ops.constant(0, x.dtype), x.shape[1:])], step
        )
        return values + stacks

    model = compile_builders(running_sums, ("float32", shape))
    for length in (9,) if shape == [9, 7] else (0, 1, 9):
        x = random((length, 7))
        for actual, expected in zip(
            model(x), (x.sum(0), x.cumsum(0), np.arange(length)), strict=True
        ):
            assert_matches(actual, expected)
