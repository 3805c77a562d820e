"""The emulator finds what would be wrong on a GPU, where that may pass unnoticed."""

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.gpu import compile_text, planted
from support.onnx_models import parse

X = random((256,))
SWAP = "memref.store %own, %s[%t] : SHARED  gpu.barrier  %r = memref.load %s[%other] : SHARED"


def test_threads_exchange_values_across_a_barrier(tmp_path):
    assert_matches(planted(SWAP, tmp_path)(X), X.reshape(-1, 2)[:, ::-1].ravel())


def test_shared_memory_starts_as_nan(tmp_path):
    assert np.isnan(planted("%r = memref.load %s[%t] : SHARED", tmp_path)(X)).all()


BRANCH = "%c = arith.cmpi ult, %t, %one : index  %r = arith.negf %own : f32  scf.if %c"
FAULTS = {
    "thread 255 reads 4 bytes out of range of its tensors": (
        "%r = memref.load %x[%next] : memref<256xf32>"
    ),
    "thread 0 writes 4 bytes out of range of its tensors": (
        "%r = arith.negf %own : f32  memref.store %r, %x[%t] : memref<256xf32>"
    ),
    "thread 255 reads 4 bytes out of range of shared memory": (
        "%r = memref.load %s[%next] : SHARED"
    ),
    "thread 1 reads 8 bytes at a misaligned address": (
        "%v = vector.load %s[%t] {alignment = 8} : SHARED, vector<2xf32>"
        "  %r = vector.extract %v[0] : f32 from vector<2xf32>"
    ),
    "thread 1 writes shared memory that thread 0 read": SWAP.replace("gpu.barrier", ""),
    "thread 0 writes shared memory that thread 31 read": (
        "%zero = arith.constant 0 : index  %r = memref.load %s[%zero] : SHARED"
        "  %i = arith.constant 1 : i32  %all32 = arith.constant 32 : i32"
        "  %v, %ok = gpu.shuffle xor %r, %i, %all32 : f32  memref.store %v, %s[%t] : SHARED"
    ),
    "thread 0 is at a barrier, and thread 1 is at the end": BRANCH + " { gpu.barrier }",
    "thread 0 is at a barrier, and thread 1 is at another": (
        BRANCH + " { gpu.barrier } else { memref.store %r, %s[%t] : SHARED  gpu.barrier }"
    ),
    "thread 0 is at a warp's operation, and thread 1 is at the end": (
        BRANCH + " { %i = arith.constant 32 : i32  %v, %ok = gpu.shuffle xor %own, %i, %i : f32"
        "  memref.store %v, %s[%t] : SHARED }"
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_reported_with_its_kernel_and_thread(message, tmp_path):
    model = planted(FAULTS[message], tmp_path)
    for _ in range(2):
        with pytest.raises(terrace.CompileError, match=f"kernel planted, .*{message}"):
            model(X)


@pytest.mark.parametrize(
    ("graph", "count"),
    [
        ("(float[40,40] x) => (float[40,40] y) { y = MatMul(x, x) }", 3),
        ("(float16[70,70] x) => (float16[70,70] y) { y = MatMul(x, x) }", 3),
        ("(float[4,2000] x) => (float[4,2000] y) { y = Softmax(x) }", 2),
    ],
    ids=["matmul", "tensor cores", "softmax"],
)
def test_removing_any_one_barrier_is_noticed(graph, count, tmp_path):
    source = parse(graph)
    text = terrace.lower(source, until="vectorize", target="cuda:sm_80")
    (spec,) = compile_text(text, tmp_path).inputs
    lines = text.splitlines()
    barriers = [number for number, line in enumerate(lines) if "gpu.barrier" in line]
    assert len(barriers) == count
    for number in barriers:
        model = compile_text("\n".join(lines[:number] + lines[number + 1 :]), tmp_path)
        with pytest.raises(terrace.CompileError, match="with no barrier between"):
            model(random(spec.shape, spec.dtype))
