"""The emulator agrees with a compiler that is proven on GPUs, on layouts and on ordering."""

import re
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import pytest

from support import triton_kernels
from support.arrays import assert_matches, random
from support.lone_kernels import Fault, LoneKernel


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@dataclass(frozen=True)
class Case:
    text: str
    shared: int
    arguments: list
    capability: int
    warps: int
    grid: tuple
    expected: np.ndarray

    def run(self):
        kernel = LoneKernel(self.text, self.arguments, self.capability)
        kernel.allow_shared(self.shared)
        return kernel.run(32 * self.warps, self.shared, self.grid)


def matmul(capability, dtype="float16", rows=128, columns=128, depth=64, majors="KK", warps=4):
    """`majors` names the axis along which each factor is contiguous. The last step is ragged."""
    height, width, terms = 2 * rows, 2 * columns, 5 * depth + 16
    a, b = random((height, terms), dtype), random((terms, width), dtype, seed=1)
    constants = {"rows": rows, "columns": columns, "depth": depth}
    constants |= {"transposes_left": majors[0] == "M", "transposes_right": majors[1] == "K"}
    stored = a.T if majors[0] == "M" else a, b.T if majors[1] == "K" else b
    arguments = [*stored, np.zeros((height, width), "float32"), height, width, terms]
    code = triton_kernels.compile_kernel(
        triton_kernels.matmul, arguments, constants, capability, warps
    )
    a, b = ((x.astype("float32").view("int32") & ~0x1FFF).view("float32") for x in (a, b))
    return Case(*code, arguments, capability, warps, (2, 2), a @ b)


def attention(capability):
    length, size = 320, 64
    q, k, v = (random((length, size), "float16", seed) / 2 for seed in range(3))
    arguments = [q, k, v, np.zeros((length, size), "float32"), length]
    code = triton_kernels.compile_kernel(
        triton_kernels.attention, arguments, {"size": size}, capability, 4
    )
    shares = np.exp2(q.astype("float32") @ k.astype("float32").T)
    expected = shares / shares.sum(1, keepdims=True) @ v.astype("float32")
    return Case(*code, arguments, capability, 4, (length // size, 1), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
@pytest.mark.parametrize(("make", "tolerance"), [(matmul, 1e-5), (attention, 1e-3)])
def test_tritons_kernels_give_the_right_numbers(make, tolerance, capability, instruction):
    case = make(capability)
    assert instruction in case.text
    assert "cp.async.cg" in case.text
    assert_matches(case.run(), case.expected, tolerance)


@pytest.mark.parametrize("majors", ["KK", pytest.param("MN", marks=pytest.mark.sweep)])
def test_tritons_int8_matmul_is_exact(majors):
    """Triton has no product of unsigned bytes, so that form is its kernel with one word changed."""
    side, terms, generator = 64, 5 * 64 + 16, np.random.default_rng(0)
    a, b = (generator.integers(-128, 128, x, "int8") for x in [(side, terms), (terms, side)])
    is_turned = majors == "MN"
    stored = (a.T, b) if is_turned else (a, b.T)
    arguments = [*stored, np.zeros((side, side), "int32"), side, side, terms]
    constants = {"rows": side, "columns": side, "depth": 64}
    constants |= {"transposes_left": is_turned, "transposes_right": not is_turned}
    code = triton_kernels.compile_kernel(triton_kernels.matmul, arguments, constants, 80, 4)
    case = Case(*code, arguments, 80, 4, (1, 1), a.astype("int32") @ b)
    assert re.search(r"mma.sync.aligned.m16n8k32.*s32.s8.s8.s32", case.text)
    assert_matches(case.run(), case.expected)
    unsigned = replace(case, text=case.text.replace("s32.s8.s8", "s32.u8.s8"))
    assert_matches(unsigned.run(), a.view("uint8").astype("int32") @ b)


BF16 = ml_dtypes.bfloat16
LAYOUTS = {
    "B of two swizzle atoms": (90, {"majors": "KN"}, r"n128k16.* 0, 1;"),
    "B of four": (90, {"majors": "KN", "columns": 256, "warps": 8}, r"n256k16.* 0, 1;"),
    "B with a 64-byte swizzle": (90, {"majors": "KN", "columns": 32}, r"n32k16.* 0, 1;"),
    "B with a 32-byte swizzle": (90, {"majors": "KN", "columns": 16}, r"n16k16.* 0, 1;"),
    "transposed A": (90, {"majors": "MK", "columns": 64}, r"n64k16.* 1, 0;"),
    "depth 32": (90, {"depth": 32, "columns": 64}, r"n64k16.* 0, 0;"),
    "depth 16": (90, {"depth": 16, "columns": 64}, r"n64k16.* 0, 0;"),
    "wgmma of bf16": (90, {"dtype": BF16, "columns": 64}, r"wgmma.*bf16"),
    "wgmma of tf32": (90, {"dtype": "float32", "depth": 32, "columns": 64}, r"wgmma.*tf32"),
    "transposing ldmatrix": (80, {"majors": "MN", "columns": 64}, r"ldmatrix.*trans"),
    "mma.sync of bf16": (80, {"dtype": BF16, "columns": 64}, r"mma.sync.*bf16"),
    "mma.sync of tf32": (80, {"dtype": "float32", "depth": 32, "columns": 64}, r"mma.sync.*tf32"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_other_layouts_and_types(name):
    capability, form, instruction = LAYOUTS[name]
    case = matmul(capability, **form)
    assert re.search(instruction, case.text)
    assert_matches(case.run(), case.expected, 1e-5)


def call_of(intrinsic):
    return rf"(?:tail )?call void @llvm.nvvm.{intrinsic}.*"


BARRIER = call_of("barrier")
OMISSIONS = {
    "commit of copies": (80, call_of("cp.async.commit"), "no cp.async.commit_group and wait"),
    "wait for copies": (80, call_of("cp.async.wait"), "no cp.async.commit_group and wait"),
    "barrier after it": (80, rf"(?<=wait.group\(i32 2\)\n)  {BARRIER}", "no barrier between"),
    "barrier before wgmma": (90, rf"(?<=wait.group\(i32 2\)\n)  {BARRIER}", "wgmma .* no barrier"),
    "barrier before refill": (90, rf"{BARRIER}(?=(?:\n(?!.*@llvm).*)*cp.async.cg)", "wgmma"),
    "proxy fence": (90, call_of("fence.proxy"), "no fence.proxy.async"),
    "wgmma fence": (90, call_of("wgmma.fence"), "no wgmma.fence"),
    "wgmma commit": (90, call_of("wgmma.commit"), "no wgmma.commit_group"),
    "wait in the loop": (90, r"wgmma.wait_group.sync.aligned 1;", "a wgmma is reading"),
    "last wait": (90, r"wgmma.wait_group.sync.aligned 0;", "in flight, with no wgmma.wait_group"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OMISSIONS)
def test_an_omission_from_tritons_code_is_noticed(name):
    capability, omitted, message = OMISSIONS[name]
    case = matmul(capability, rows=64, columns=64)
    text, count = re.subn(omitted, "", re.sub(r", !dbg !\d+", "", case.text))
    assert count
    with pytest.raises(Fault, match=rf"block 0 of the kernel matmul, thread \d+ .*{message}"):
        replace(case, text=text).run()
