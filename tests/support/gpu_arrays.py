"""Array libraries over the emulated GPU's memory: a bare DLPack one, a JAX and a CuPy."""

import ctypes
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from support.gpu import TorchOnEmulator

CUDA, MANAGED = 2, 13
_OFFSET = 32
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuArray:
    """NumPy makes its capsules, for a twin on the host. They are then pointed at the GPU."""

    def __init__(self, library, memory, view=lambda x: x, place=(CUDA, 0)):
        self.library, self.memory, self.view, self.place = library, memory, view, place

    def read(self):
        return self.view(self.memory.read())

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, *, stream, **version):
        if version and not self.library.is_versioned:
            raise TypeError("unexpected keyword argument 'max_version'")
        whole = np.empty(self.memory.shape, self.memory.dtype)
        twin = self.view(whole)[...]
        capsule = twin.__dlpack__(**version)
        self.library.lend(stream)
        weakref.finalize(twin, self.library.events.append, ("returned", stream))
        name, header = (b"dltensor_versioned", 32) if version else (b"dltensor", 0)
        fields = (ctypes.c_uint64 * 6).from_address(_pointer_of(capsule, name) + header)
        if twin.size:
            fields[0] += self.memory.data_ptr() - whole.ctypes.data - _OFFSET
            fields[5] = _OFFSET
        else:
            fields[0] = 0
        return capsule


class Bare:
    """`events` has each loan, each return and each wait of Terrace's, with its stream."""

    Array = GpuArray

    def __init__(self, driver, is_versioned=True):
        self.gpu, self.is_versioned, self.events = TorchOnEmulator(driver), is_versioned, []

    def lend(self, stream):
        """The borrower's stream waits for this library's own. DLPack calls the default one 1."""
        self.events.append(("lent", stream))
        self.gpu.call("cuEventCreate", ctypes.byref(event := ctypes.c_void_p()), 0)
        self.gpu.call("cuEventRecord", event, self.gpu.stream)
        self.gpu.call(
            "cuStreamWaitEvent", ctypes.c_void_p(None if stream == 1 else stream), event, 0
        )
        self.gpu.call("cuEventDestroy_v2", event)

    def asarray(self, array, **options):
        return self.Array(self, self.gpu.upload(array), **options)


class Jax(Bare):
    __name__ = "jax.numpy"
    has_64_bits = True

    class Array(GpuArray):
        device = "the first"

        def __array_namespace__(self):
            return self.library

    def empty(self, shape, *, dtype, device):
        assert device == self.Array.device
        is_narrowed = dtype == np.int64 and not self.has_64_bits
        return self.asarray(np.zeros(shape, np.int32 if is_narrowed else dtype))


class CuPy(Bare):
    class Array(GpuArray):
        @property
        def flags(self):
            return self.read().flags

        @property
        def data(self):
            return SimpleNamespace(ptr=self.memory.data_ptr())

        def copy(self, order):
            return self.library.asarray(self.read().copy(order))

    ndarray = Array

    def __init__(self, driver):
        super().__init__(driver)
        stream = SimpleNamespace(ptr=self.gpu.stream.value)
        self.cuda = SimpleNamespace(get_current_stream=lambda device: stream, Device=nullcontext)

    def empty(self, shape, dtype):
        return self.asarray(np.zeros(shape, dtype))
