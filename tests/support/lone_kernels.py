"""Running one kernel of LLVM IR on the emulator, with no model around it."""

import ctypes
import re
import tempfile

import numpy as np

from support.gpu import TorchOnEmulator
from terrace.codegen import emulation, targets

_MOST_DYNAMIC_SHARED_BYTES = 8
_MODULE = """
@shared = external addrspace(3) global [0 x i8], align 1024
define ptx_kernel void @planted(ptr %x, ptr %y) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %own.x = getelementptr <4 x float>, ptr %x, i32 %t
  %own.y = getelementptr <4 x float>, ptr %y, i32 %t
  %own = getelementptr <4 x float>, ptr addrspace(3) @shared, i32 %t
  %wide = ptrtoint ptr addrspace(3) %own to i64
  %at = trunc i64 %wide to i32
  %is.first = icmp eq i32 %t, 0
  BODY
  ret void
}"""
BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"


def ptx(text, constraints="", arguments=""):
    return f'call void asm sideeffect "{text}", "{constraints}"({arguments})'


def planted_kernel(lines, x, capability=80):
    """Thread `%t` has four floats of `%x`, of `%y` and of shared memory, the last also at `%at`."""
    text = _MODULE.replace("BODY", "\n".join(lines))
    return LoneKernel(text, [x, np.zeros_like(x)], capability)


class Fault(Exception):
    """What the emulated driver says of a call that failed."""


class LoneKernel:
    """Its arguments are arrays and 32-bit integers. It may write the last of the arrays."""

    def __init__(self, text, arguments, capability):
        name = re.search(r"define ptx_kernel void @(\w+)", text)[1]
        arrays = {i: x for i, x in enumerate(arguments) if isinstance(x, np.ndarray)}
        buffers = [emulation.Buffer(i, x.nbytes, 0, i == max(arrays)) for i, x in arrays.items()]
        target = targets.describe(f"cuda:sm_{capability}")
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(emulation.library_from_text(text, {name: buffers}, target))
            file.flush()
            self.driver = ctypes.CDLL(file.name)
        memory = TorchOnEmulator(self.driver)
        tensors = {i: memory.upload(np.ascontiguousarray(x)) for i, x in arrays.items()}
        self._output = tensors[max(arrays)]
        self._values = [
            tensors[i].address if i in tensors else ctypes.c_int32(x)
            for i, x in enumerate(arguments)
        ]
        self._values += [ctypes.c_void_p()] * 2  # Triton's kernels end with two unused pointers.
        module, self._function = ctypes.c_void_p(), ctypes.c_void_p()
        image = f".target sm_80 .entry {name}(".encode()
        self._call("cuModuleLoadData", ctypes.byref(module), image)
        self._call("cuModuleGetFunction", ctypes.byref(self._function), module, name.encode())

    def _call(self, name, *arguments):
        if result := getattr(self.driver, name)(*arguments):
            text = ctypes.c_char_p()
            self.driver.cuGetErrorString(result, ctypes.byref(text))
            raise Fault(text.value.decode())

    def allow_shared(self, size):
        self._call("cuFuncSetAttribute", self._function, _MOST_DYNAMIC_SHARED_BYTES, size)

    def run(self, threads, shared=0, grid=(1, 1)):
        addresses = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        shape = *grid, 1, threads, 1, 1
        self._call("cuLaunchKernel", self._function, *shape, shared, None, addresses, None)
        self._call("cuStreamSynchronize", None)
        return self._output.read()
