"""Compiling for the emulated GPU, and looking into its driver."""

import ctypes
from types import SimpleNamespace

import numpy as np

EMULATED = {"target": "cuda:sm_80", "emulate": True}
_FIELDS = "driver_version devices capability most_blocks memory used launches cubins"


class Machine(ctypes.Structure):
    """`terrace_emulated_machine`, in runtime/emulator/driver.c."""

    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS.split())


def driver_of(folder):
    """The library that `terrace.load(folder)` will use, and the machine that it plays."""
    (path,) = folder.glob("emulator-*.so")
    driver = ctypes.CDLL(str(path.resolve()))
    return driver, Machine.in_dll(driver, "terrace_emulated_machine")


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
                owner.call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(self.size))

        def data_ptr(self):
            return self.address.value or 0

        def detach(self):
            return self

        resolve_neg = contiguous = detach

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

    def __init__(self, driver):
        self.driver, self.stream, context = driver, ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 0)
        stream = SimpleNamespace(cuda_stream=self.stream.value)
        self.cuda = SimpleNamespace(current_stream=lambda device: stream)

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
