"""Compiling for the emulated GPU, and looking into its driver."""

import ctypes
import json
import re
from types import SimpleNamespace

import numpy as np
from typer.testing import CliRunner

import terrace
from terrace_tools import cli

EMULATED = {"target": "cuda:sm_80", "emulate": True}
_FIELDS = """driver_version devices capability most_blocks memory used launches cubins
    direct_launches graph_launches instantiations node_updates lookups allocations waits refusals
    graphs handles"""
_SHARED = "memref<256xf32, #gpu.address_space<workgroup>>"
_MODULE = """
module attributes {
  gpu.container_module, terrace.phase = "vectorize", terrace.target = {gpus = "sm_80"},
  terrace.inputs = [{name = "x", type = tensor<256xf32>}],
  terrace.outputs = [{name = "y", type = tensor<256xf32>}]
} {
  func.func @main(%x: memref<256xf32>) {
    %y = "terrace.output"() {position = 0} : () -> memref<256xf32>
    %one = arith.constant 1 : index
    %all = arith.constant 256 : index
    gpu.launch_func @kernels::@planted blocks in (%one, %one, %one) threads in (%all, %one, %one)
      args(%x : memref<256xf32>, %y : memref<256xf32>)
    return
  }
  gpu.module @kernels {
    gpu.func @planted(%x: memref<256xf32>, %y: memref<256xf32> {terrace.written})
        workgroup(%s: SHARED {llvm.align = 16}) kernel {
      %t = gpu.thread_id x
      %one = arith.constant 1 : index
      %next = arith.addi %t, %one : index
      %other = arith.xori %t, %one : index
      %own = memref.load %x[%t] : memref<256xf32>
      BODY
      memref.store %r, %y[%t] : memref<256xf32>
      gpu.return
    }
  }
}"""


class Machine(ctypes.Structure):
    """`terrace_emulated_machine`, in runtime/emulator/emulator.h."""

    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS.split())


def driver_of(folder):
    """The library that `terrace.load(folder)` will use, and the machine that it plays."""
    (path,) = folder.glob("emulator-*.so")
    driver = ctypes.CDLL(str(path.resolve()))
    return driver, Machine.in_dll(driver, "terrace_emulated_machine")


def compile_text(text, folder):
    (folder / "model.mlir").write_text(text)
    return terrace.compile(folder / "model.mlir", emulate=True, cache=False)


def planted(body, folder):
    """A model of one block of 256 threads, in which `body` computes each element `%r`."""
    return compile_text(_MODULE.replace("BODY", body).replace("SHARED", _SHARED), folder)


def ptx_of(model, folder):
    model.save(folder / "model")
    return (folder / "model" / "kernels.ptx").read_text()


class TorchOnEmulator:
    """What the loader uses of PyTorch, with the tensors in the emulated GPU's memory."""

    float32, int64 = np.dtype("float32"), np.dtype("int64")

    class Tensor:
        is_cuda = True

        def __init__(self, owner, shape, dtype, device):
            self.owner, self.shape, self.dtype, self.device = owner, shape, dtype, device
            self.address, self.size = ctypes.c_void_p(), np.empty(shape, dtype).nbytes
            if self.size:
                room = ctypes.c_size_t(owner.offset + self.size)
                owner.call("cuMemAlloc_v2", ctypes.byref(self.address), room)
                self.address.value += owner.offset

        def data_ptr(self):
            return self.address.value or 0

        def get_device(self):
            return int(self.device.removeprefix("cuda:"))

        def is_contiguous(self):
            return True

        def is_neg(self):
            return False

        def copy(self, name, *ends):
            if self.size:
                self.owner.call(name, *ends, ctypes.c_size_t(self.size), self.owner.stream)

        def start_reading(self):
            """The array is filled when somebody waits for the stream."""
            array = np.empty(self.shape, self.dtype)
            self.copy("cuMemcpyDtoHAsync_v2", array.ctypes, self.address)
            return array

        def read(self):
            array = self.start_reading()
            self.owner.call("cuStreamSynchronize", self.owner.stream)
            return array

    def __init__(self, driver, offset=0):
        """Each tensor starts `offset` bytes into its allocation, as a slice may."""
        self.offset = offset
        self.driver, self.stream, context = driver, ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 0)
        self._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda device: self.stream.value)

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0

    def device(self, kind, number):
        return f"{kind}:{number}"

    def empty(self, shape, dtype, device):
        return self.Tensor(self, shape, dtype, device)

    def upload(self, array, device="cuda:0"):
        tensor = self.empty(array.shape, array.dtype, device)
        tensor.copy("cuMemcpyHtoDAsync_v2", tensor.address, array.ctypes)
        return tensor


def kernel_calls(source, *arguments, **options):
    """The name of the kernel of each call in the host function."""
    text = terrace.lower(source, *arguments, until="fuse", target="cuda", **options)
    return re.findall(r"call @(\w+)", text)


def host_steps(model, folder):
    model.save(folder / "inspected")
    shown = CliRunner().invoke(cli.app, ["inspect", str(folder / "inspected"), "--json"]).stdout
    return {step["does"] for step in json.loads(shown)["host_steps"]}
