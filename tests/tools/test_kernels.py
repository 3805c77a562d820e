"""`terrace kernels`."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import terrace
from support.gpu import planted
from support.onnx_models import parse
from terrace.codegen import cuda_toolkit
from terrace.debugging import occupancy
from terrace.debugging.inner_loop import InnerLoop, inner_loop
from terrace.loading.manifest import sealed
from terrace_passes.gpu.target import MULTIPROCESSORS
from terrace_tools import cli

MATMUL = "(float[n,k] x, float[k,64] w) => (float[n,64] y) { y = MatMul(x, w) }"
SHARED = "memref<256xf32, #gpu.address_space<workgroup>>"
TRANSPOSED = """
    %eight = arith.constant 8 : index
    %warp = arith.constant 32 : index
    %low = arith.remui %t, %eight : index
    %high = arith.divui %t, %eight : index
    %start = arith.muli %low, %warp : index
    %far = arith.addi %start, %high : index
"""
"""A warp's `%far` are four neighbours in each of eight rows of 32."""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MATMUL), "matmul.onnx")
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), "neg.onnx")


@pytest.fixture
def kernels(monkeypatch, capsys):
    """Gives the text, or the JSON's kernels. An error's message is in the `SystemExit`."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["terrace", "kernels", *shlex.split(line)])
        with pytest.raises(SystemExit) as raised:
            cli.main()
        if raised.value.code:
            raise raised.value
        output = capsys.readouterr().out
        return json.loads(output)["kernels"] if "--json" in line else output

    return run


def test_each_architecture_has_and_runs_its_own_form(kernels):
    older, newer = kernels("matmul.onnx --shape x=64,64 --shape w=64,64 --tf32 --emulate --json")
    assert (older["architecture"], newer["architecture"]) == ("sm_80", "sm_90")
    assert newer["name"] == f"{older['name']}_sm_90"
    for kernel in (older, newer):
        assert kernel["shared_bytes"] >= 4096
        assert kernel["traffic"]["stores"]["needed_bytes"] == 64 * 64 * 4


def test_a_saved_model_needs_no_gpu_and_shows_what_its_source_does(kernels):
    terrace.compile("matmul.onnx", target="cuda:sm_86").save("saved")
    text = kernels("saved")
    assert text == kernels("matmul.onnx --target cuda:sm_86")
    keys = [line[:10].strip() for line in text.splitlines()]
    assert keys == ["kernel", "loop", "mix", "thread", "block", "occupancy"]
    assert all(words in text for words in ("on sm_86", "FFMA", "no spills", "of 48 warps"))


def test_a_saved_emulator_runs_on_the_given_inputs_or_shape(kernels):
    terrace.compile("neg.onnx", target="cuda:sm_80", emulate=True).save("saved")
    np.save("x.npy", np.ones(512, np.float32))
    for flags, size in (("x.npy", 512), ("--shape x=96", 96), ("", 1)):
        (kernel,) = kernels(f"saved {flags} --json")
        assert kernel["traffic"]["loads"]["needed_bytes"] == 4 * size


@pytest.mark.parametrize(("place", "conflicts"), [("%t", "0 of 16"), ("%far", "56 of 72")])
def test_bank_conflicts_are_shown(place, conflicts, kernels, tmp_path):
    body = f"""{TRANSPOSED}
        memref.store %own, %s[%t] : {SHARED}
        gpu.barrier
        %r = memref.load %s[{place}] : {SHARED}"""
    planted(body, tmp_path).save("saved")
    text = kernels("saved")
    assert f"conflicts no accesses in the main loop, {conflicts} passes overall" in text
    assert "256 threads, 1024 bytes of shared memory" in text


def test_poor_coalescing_is_shown(kernels, tmp_path):
    planted(f"{TRANSPOSED} %r = memref.load %x[%far] : memref<256xf32>", tmp_path).save("saved")
    text = kernels("saved")
    assert "loads     50% of 2048 bytes moved are needed; 4 bytes wide" in text
    assert "stores    100% of 1024 bytes" in text


def test_spills_are_shown(kernels, tmp_path):
    """All of shared memory is read, and kept while it is overwritten. That is too many values."""
    lines = [f"memref.store %own, %s[%t] : {SHARED}", "gpu.barrier"]
    for i in range(256):
        lines += [
            f"%i{i} = arith.constant {i} : index",
            f"%v{i} = memref.load %s[%i{i}] : {SHARED}",
        ]
    lines += ["gpu.barrier", f"memref.store %own, %s[%other] : {SHARED}", "gpu.barrier"]
    lines += [f"%p0 = memref.load %s[%t] : {SHARED}"]
    lines += [f"%p{i + 1} = arith.mulf %p{i}, %v{i} : f32" for i in range(256)]
    planted("\n".join([*lines, "%r = arith.negf %p256 : f32"]), tmp_path).save("saved")
    spills = r"255 registers, [1-9]\d* bytes of spills or local arrays, used by [1-9]"
    assert re.search(spills, kernels("saved"))


def test_the_inner_loop_is_the_densest():
    def among(*loops):
        return inner_loop([opcode for loop in loops for opcode in loop], loops)

    inner = ["LDSM.16", "HMMA.16816.F32", "HMMA.1688.F32.TF32", "IADD3", "BRA"]
    mix = {"LDSM.16": 1, "HMMA.16816.F32": 1, "HMMA.1688.F32.TF32": 1}
    assert among([*inner, "FFMA", "BRA"], inner) == InnerLoop(5, 3072 // 5, mix)
    assert among(["HGMMA.64x128x16.F32", "BRA"]).multiply_adds_each == 16 * 128 * 16 // 2
    assert among(["IADD3", "BRA"], ["LDG.E", "BRA"]).mix == {"LDG.E": 1}


def test_an_unrolled_sum_is_not_mistaken_for_the_loop_that_stores_it():
    stores = ["FFMA", "STG.E", "BRA"]
    found = inner_loop(["HMMA.16816.F32", *stores], [stores])
    assert (found.is_unrolled, found.instructions) == (True, 4)


@pytest.mark.parametrize(
    ("architecture", "threads", "registers", "kilobytes", "blocks", "limit"),
    [
        ("sm_80", 256, 129, 0, 1, "registers"),
        ("sm_80", 32, 200, 0, 8, "registers"),
        ("sm_80", 128, 32, 82, 1, "shared memory"),
        ("sm_90", 128, 32, 82, 2, "shared memory"),
        ("sm_86", 256, 16, 0, 6, "warps"),
        ("sm_80", 32, 16, 0, 32, "blocks"),
    ],
)
def test_occupancy(architecture, threads, registers, kilobytes, blocks, limit):
    found = occupancy.occupancy(architecture, threads, registers, 1024 * kilobytes)
    assert (found.blocks, found.limited_by) == (blocks, [limit])


def test_every_target_has_an_occupancy():
    assert all(occupancy.occupancy(name, 128, 32, 0).blocks for name in MULTIPROCESSORS)


@pytest.mark.parametrize(
    ("target", "line", "message"),
    [
        (None, "neg.onnx --target cpu", "--target cpu has no GPU kernels"),
        (None, "neg.onnx x.npy", "add --emulate"),
        ("cpu", "saved", "is for cpu.*no GPU kernels"),
        ("cuda", "saved --emulate", "compiled to be emulated"),
        ("cuda", "saved --tf32", "--tf32 does not apply"),
        ("cuda", "saved --shape x=3", "--shape does not apply"),
    ],
)
def test_mistakes(target, line, message, kernels):
    if target:
        terrace.compile("neg.onnx", target=target).save("saved")
    with pytest.raises(SystemExit, match=message):
        kernels(line)


def test_a_model_saved_without_its_launches_must_be_compiled_again(kernels):
    terrace.compile("neg.onnx", target="cuda").save("saved")
    fields = json.loads((manifest := Path("saved/manifest.json")).read_text())
    del fields["targets"][0]["summary"]["launches"]
    manifest.write_text(sealed(fields))
    with pytest.raises(SystemExit, match=r"earlier Terrace.*compile it from its source"):
        kernels("saved")


def test_a_missing_nvdisasm_is_named(kernels, monkeypatch):
    terrace.compile("neg.onnx", target="cuda").save("saved")
    monkeypatch.setattr(cuda_toolkit, "_roots", list)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match="pip install nvidia-cuda-nvdisasm"):
        kernels("saved")
