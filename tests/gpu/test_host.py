"""The host's side of a GPU model: the driver, memory, streams, errors and the saved folder."""

import ctypes
import ctypes.util
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import terrace
from support.arrays import assert_matches, random
from support.gpu import EMULATED, TorchOnEmulator, compile_text, driver_of, planted
from support.onnx_models import parse
from terrace.codegen import cuda_toolkit
from terrace_tools import cli

GRAPH = """(float[n,8] x, int64[2] picks) => (float[n,2] y, int64[2,m] found) {
    p = MatMul(x, w)
    [pick] y = Gather<axis = 1>(p, picks)
    positive = Greater(y, zero)
    [find] found = NonZero(positive)
}"""
W, PICKS = random((8, 500)), np.array([3, -1])
SOURCE = parse(GRAPH, w=W, zero=np.float32(0))


def check(call, rows=5):
    x = random((rows, 8))
    y, found = call(x, PICKS)
    assert_matches(y, (x @ W)[:, PICKS])
    assert_matches(found, np.stack(np.nonzero(y > 0)))


@pytest.fixture(scope="module")
def compiled():
    return terrace.compile(SOURCE, target="cuda", emulate=True)


@pytest.fixture
def saved(compiled, tmp_path):
    compiled.save(tmp_path / "a model")
    return tmp_path / "a model"


def test_the_folder_has_cubins_and_ptx_which_are_checked(compiled, saved):
    names = {path.name for path in saved.glob("kernels.*")}
    assert names == {"kernels.ptx", "kernels.sm_80.cubin", "kernels.sm_90.cubin"}
    compiled.save(saved)
    check(terrace.load(saved))
    (saved / "kernels.sm_90.cubin").write_bytes(b"other")
    with pytest.raises(terrace.InvalidModelError, match=r"sm_90\.cubin is damaged"):
        terrace.load(saved)


@pytest.mark.parametrize(("capability", "cubins"), [(80, 1), (89, 1), (90, 1), (120, 0)])
def test_a_gpu_gets_its_cubin_or_else_the_ptx(saved, capability, cubins):
    _, machine = driver_of(saved)
    machine.capability = capability
    check(terrace.load(saved))
    assert machine.cubins == cubins


@pytest.mark.parametrize(("target", "capability"), [("cuda", 80), ("cuda:sm_89", 89)])
def test_the_emulated_gpu_is_the_models_first(target, capability, tmp_path):
    terrace.compile(SOURCE, target=target, emulate=True).save(tmp_path / "model")
    assert driver_of(tmp_path / "model")[1].capability == capability


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("driver_version", 11040, r"supports CUDA 11\.4, .* upgrade the driver"),
        ("devices", 0, "finds no GPU; check nvidia-smi"),
        ("capability", 75, r"capability 7\.5, but Terrace needs 8\.0"),
        ("memory", 1000, "memory for its weights, .* free some"),
    ],
)
def test_a_machine_that_falls_short_is_told_what_to_do(saved, field, value, message):
    _, machine = driver_of(saved)
    setattr(machine, field, value)
    with pytest.raises(terrace.ResourceError, match=message):
        terrace.load(saved)
    assert machine.used == 0


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_without_a_driver_a_model_compiles_and_saves_but_does_not_run(tmp_path):
    model = terrace.compile(SOURCE, target="cuda")
    model.save(tmp_path / "model")
    for attempt in (lambda: check(model), lambda: terrace.load(tmp_path / "model")):
        with pytest.raises(terrace.ResourceError, match=r"driver cannot be loaded .*; install it"):
            attempt()


def test_without_ptxas_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_toolkit, "_roots", lambda: [tmp_path])
    with pytest.raises(terrace.ResourceError, match=r"ptxas, which was not found; .*cuda extra"):
        terrace.compile(SOURCE, target="cuda")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ptxas").write_text("#!/bin/sh\necho release 11.2, V11.2.152")
    (tmp_path / "bin/ptxas").chmod(0o755)
    with pytest.raises(terrace.ResourceError, match="too old"):
        terrace.compile(SOURCE, target="cuda")


def test_arguments_that_do_not_apply(saved):
    with pytest.raises(terrace.InputError, match="needs target='cuda'"):
        terrace.compile(SOURCE, emulate=True)
    with pytest.raises(terrace.UnsupportedError, match="cuda:sm_80"):
        terrace.compile(SOURCE, target="cuda:sm_70")
    with pytest.raises(terrace.InputError, match="no device 1"):
        terrace.load(saved, device=1)


def test_failed_calls_hold_no_memory_and_leave_the_model_usable(saved):
    _, machine = driver_of(saved)
    model = terrace.load(saved)
    check(model)
    between_calls = machine.used
    with pytest.raises(terrace.InputError, match=r"index 500 is out of range .* 500, in .*'pick'"):
        model(random((5, 8)), np.array([0, 500]))
    assert machine.used == between_calls
    machine.memory = 100_000
    with pytest.raises(terrace.ResourceError, match="use smaller inputs"):
        check(model, 1000)
    assert machine.used < between_calls
    check(model)
    check(model, 0)
    model.close()
    assert machine.used == 0


def test_a_grid_beyond_the_limit_is_launched_in_parts(saved):
    _, machine = driver_of(saved)
    check(terrace.load(saved), 200)
    whole, machine.launches, machine.most_blocks = machine.launches, 0, 3
    check(terrace.load(saved), 200)
    assert machine.launches > whole


def test_the_host_knows_its_cubin_and_raises_the_limit_on_shared_memory(tmp_path):
    """The launch is edited to ask for 2,000 bytes for each unit of the architecture's number."""
    source = parse("(float[8] x) => (float[8] y) { y = Neg(x) }")
    text, count = re.subn(
        r"(%\w+ = llvm.call @terrace_device_launch\((%\w+),[^)]*)%\w+\)",
        r"""%number = llvm.call @terrace_device_architecture(\2) : (!llvm.ptr) -> i64
        %unit = llvm.mlir.constant(2000 : i64) : i64
        %shared = llvm.mul %number, %unit : i64
        \1%shared)""",
        terrace.lower(source, until="llvm", target="cuda"),
    )
    assert count == 1
    declaration = "llvm.func @terrace_device_architecture(!llvm.ptr) -> i64"
    text = re.sub(r"(?=llvm.func @terrace_device_launch)", f"{declaration}\n", text)
    compile_text(text, tmp_path).save(tmp_path / "saved")
    _, machine = driver_of(tmp_path / "saved")
    x = random((8,))
    for machine.capability in (80, 90, 120):
        assert_matches(terrace.load(tmp_path / "saved")(x), -x)
    machine.capability = 89
    with pytest.raises(terrace.ResourceError, match=r"160000 bytes .* capability 89 has 99 KB"):
        terrace.load(tmp_path / "saved")(x)


def test_a_kernel_must_be_in_the_code_that_was_loaded(saved):
    driver, _ = driver_of(saved)
    module, function = ctypes.c_void_p(), ctypes.byref(ctypes.c_void_p())
    ptx = (saved / "kernels.ptx").read_bytes()
    first, second = re.findall(rb"\.entry (\w+)", ptx)[:2]
    image = ptx.replace(second + b"(", b"other(")
    TorchOnEmulator(driver).call("cuModuleLoadData", ctypes.byref(module), image)
    assert driver.cuModuleGetFunction(function, module, first) == 0
    assert driver.cuModuleGetFunction(function, module, second) != 0


def test_threads_share_a_model(compiled):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check(compiled, rows), range(24)))


def test_cuda_tensors_are_used_in_place_and_in_the_callers_stream(saved, monkeypatch):
    driver, _ = driver_of(saved)
    model, torch = terrace.load(saved), TorchOnEmulator(driver)
    model._is_on_a_gpu = True
    monkeypatch.setitem(sys.modules, "torch", torch)

    def call(*arrays):
        return [tensor.read() for tensor in model(*map(torch.upload, arrays))]

    for rows in (5, 0):
        check(call, rows)
    waiting = torch.upload(W).start_reading()
    call(random((1, 8)), PICKS)
    assert_matches(waiting, W)
    with pytest.raises(terrace.InputError, match="has dtype float64"):
        call(random((1, 8), "float64"), PICKS)
    with pytest.raises(terrace.InputError, match="is on cuda:1, but the model is on cuda:0"):
        model(torch.upload(random((1, 8)), "cuda:1"), PICKS)


@pytest.mark.parametrize("offset", [0, 4, 8])
def test_kernels_get_aligned_buffers_whatever_the_caller_passes(offset, tmp_path, monkeypatch):
    wide = "{alignment = 16} : memref<256xf32>, vector<4xf32>"
    body = f"""%r = arith.negf %own : f32  %zero = arith.constant 0 : index
        %v = vector.load %x[%zero] {wide}  vector.store %v, %y[%zero] {wide}  gpu.barrier"""
    planted(body, tmp_path).save(tmp_path / "saved")
    driver, _ = driver_of(tmp_path / "saved")
    model, torch = terrace.load(tmp_path / "saved"), TorchOnEmulator(driver, offset)
    model._is_on_a_gpu = True
    monkeypatch.setitem(sys.modules, "torch", torch)
    x = random((256,))
    assert_matches(model(torch.upload(x)).read(), -x)


def test_inspect_lists_what_the_host_reads(saved, tmp_path):
    onnx.save(SOURCE, tmp_path / "model.onnx")
    for words in ([str(saved)], [str(tmp_path / "model.onnx"), "--target", "cuda"]):
        facts = json.loads(CliRunner().invoke(cli.app, ["inspect", *words, "--json"]).stdout)
        assert facts["gpus"] == ["sm_80", "sm_90"]
        assert facts["host_steps"] == [
            {"does": "read", "source": "'find'", "to_host": 1, "to_device": 0},
        ]
    shown = CliRunner().invoke(cli.app, ["inspect", str(saved)]).stdout
    assert "on host read for 'find': 1 copied to the host, 0 back" in shown


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["import", "fuse", "tile", "bufferize", "vectorize", "llvm"])
def test_a_model_runs_from_its_printed_ir(phase, tmp_path):
    weights = tmp_path / "weights.safetensors"
    text = terrace.lower(SOURCE, until=phase, target=EMULATED["target"], weights=weights)
    (tmp_path / "model.mlir").write_text(text)
    check(terrace.compile(tmp_path / "model.mlir", emulate=True, cache=False))


def test_the_drivers_declarations_agree_with_nvidias_header(tmp_path):
    roots = [*(Path(folder, "nvidia/cu13") for folder in sys.path), Path("/usr/local/cuda")]
    include = next((root / "include" for root in roots if (root / "include/cuda.h").exists()), None)
    if include is None:
        pytest.skip("NVIDIA's cuda.h is not installed")
    ours = Path(__file__).parents[2] / "runtime/cuda/driver.h"
    layout = """
        _Static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS) == 72, "");
        _Static_assert(offsetof(CUDA_KERNEL_NODE_PARAMS, blockDimX) == 20, "");
        _Static_assert(offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes) == 32, "");
        _Static_assert(offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams) == 40, "");
        _Static_assert((size_t)CU_STREAM_LEGACY == 1 && (size_t)CU_STREAM_PER_THREAD == 2, "");
        _Static_assert(sizeof(CUresult) + sizeof(CUdevice) + sizeof(CUdeviceptr) == 16, "");"""
    agreement = """
        #define VALUE(name, value) _Static_assert(name == value, #name);
        #define TYPE(name, ...) _Static_assert( \\
            __builtin_types_compatible_p(typeof(name), CUresult(__VA_ARGS__)), #name);
        TERRACE_DRIVER_CONSTANTS(VALUE) TERRACE_DRIVER_FUNCTIONS(TYPE)"""
    own = f'#include "{ours}"{layout}'
    # This declares every version of a function by its exported name, and redirects none.
    theirs = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n"
    for text in (own, f"{theirs}{own}{agreement}"):
        command = ["cc", "-fsyntax-only", f"-I{include}", "-xc", "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
