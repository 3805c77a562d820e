"""The loops in which a GPU spends its time, read from their machine code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import terrace
from support.arrays import random
from support.onnx_models import parse
from terrace.debugging.kernels import describe_kernels

SIZE = 4096


def matmul(rows, **options):
    square = f"float16[{SIZE},{SIZE}]"
    graph = f"(float16[n,{SIZE}] x, {square} w) => (float16[n,{SIZE}] y) {{ y = MatMul(x, w) }}"
    return terrace.compile(parse(graph), shapes={"x": (rows, SIZE)}, **options)


def of_layer(make, row_shape, rows, **options):
    example = torch.zeros(rows if isinstance(rows, int) else 2, *row_shape, dtype=torch.float16)
    shapes = {"input": (rows, *row_shape)}
    return terrace.compile(make().half().eval(), (example,), shapes=shapes, **options)


def quantized(node, row_shape, weight_shape, zero_point, rows, **options):
    """One layer from bytes to bytes."""
    kind = f"{zero_point.dtype}[n,{','.join(map(str, row_shape))}]"
    graph = f"({kind} x) => ({kind} y) {{ y = {node}(x, s, z, w, s, zero, s, z) }}"
    given = {"s": np.float32(0.01), "z": zero_point, "zero": np.int8(0)}
    model = parse(graph, w=random(weight_shape, "int8"), **given)
    return terrace.compile(model, shapes={"x": (rows, *row_shape)}, **options)


int8_linear = partial(quantized, "QLinearMatMul", (SIZE,), (SIZE, SIZE), np.int8(3))
int8_convolution = partial(
    quantized, "QLinearConv<pads = [1, 1, 1, 1]>", (256, 14, 14), (256, 256, 3, 3), np.uint8(0)
)
linear = partial(of_layer, partial(nn.Linear, SIZE, SIZE), (SIZE,))
convolution = partial(of_layer, partial(nn.Conv2d, 256, 256, 3, padding=1), (256, 14, 14))


@dataclass
class Case:
    compile: Callable
    rows: int
    least: dict[str, int]
    """Multiply-adds for each instruction."""
    is_also_fixed: bool = True
    machine: str = "sm_90a"
    """The name for ptxas, which has its letter only where there is a `wgmma`."""


CASES = {
    "matmul": Case(matmul, SIZE, {"sm_80": 850, "sm_90": 2000}),
    "linear": Case(linear, SIZE, {"sm_80": 850, "sm_90": 2000}, is_also_fixed=False),
    "convolution": Case(convolution, 32, {"sm_80": 600, "sm_90": 1200}),
    "int8 linear": Case(int8_linear, SIZE, {"sm_80": 1700, "sm_90": 1700}, machine="sm_90"),
    "int8 convolution": Case(int8_convolution, 32, {"sm_80": 1200, "sm_90": 1200}, machine="sm_90"),
}


def checked_contractions(case, rows, folder, emulate):
    """One for each architecture."""
    options = terrace.Options(dump_dir=folder)
    model = case.compile(rows, target="cuda", emulate=emulate, options=options)
    feed = {
        x.name: random([n if isinstance(n, int) else 1 for n in x.shape], x.dtype)
        for x in model.inputs
    }
    kernels = describe_kernels(model, feed if emulate else None)
    assert [x.name for x in kernels if x.local_bytes or x.local_accesses] == []
    said = (folder / "ptxas.txt").read_text()
    assert f"for '{case.machine}'" in said
    assert "serialized" not in said
    found = [x for x in kernels if x.loop and x.loop.multiply_adds_each]
    assert [x.architecture for x in found] == list(case.least)
    for kernel in found:
        assert kernel.loop.multiply_adds_each >= case.least[kernel.architecture], kernel
    return found


def schedule_of(kernel):
    return kernel.threads, kernel.shared_bytes, kernel.loop.mix


@pytest.mark.sweep
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(x, id=n, marks=pytest.mark.sweep if "int8" in n else ())
        for n, x in CASES.items()
    ],
)
def test_a_large_contraction_is_dense_with_no_spills_or_bank_conflicts(case, tmp_path):
    """The full size is too slow to emulate, so one row runs in the schedule of many."""
    rows = terrace.Dim("n", typical=case.rows)
    symbolic = checked_contractions(case, rows, tmp_path / "symbolic", emulate=True)
    for kernel in symbolic:
        assert kernel.traffic.main_loop_banks.passes > 0
        assert kernel.traffic.main_loop_banks.conflicts == 0
    if case.is_also_fixed:
        fixed = checked_contractions(case, case.rows, tmp_path / "fixed", emulate=False)
        assert list(map(schedule_of, fixed)) == list(map(schedule_of, symbolic))
