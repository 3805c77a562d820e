"""Using the emulated driver as a model's caller would: its streams, memory and captures."""

import ctypes
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from support.gpu import Machine, driver_of
from terrace.loading.native import DeviceTensor, Library

LEGACY, PER_THREAD = ctypes.c_void_p(1), ctypes.c_void_p(2)
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class DriverError(Exception):
    """Its text is the result's number, and then what the driver says of it."""


@dataclass(frozen=True)
class Buffer:
    address: ctypes.c_void_p
    shape: tuple
    dtype: np.dtype

    @property
    def size(self):
        return ctypes.c_size_t(np.empty(self.shape, self.dtype).nbytes)


class Driver:
    """The emulator in a model's folder. `driver.cuName(...)` raises if it fails."""

    def __init__(self, folder):
        self.library, self.machine = driver_of(folder)

    def __getattr__(self, name):
        def call(*arguments):
            context, text = ctypes.c_void_p(), ctypes.c_char_p()
            self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            self.library.cuCtxPushCurrent_v2(context)
            result = getattr(self.library, name)(*arguments)
            self.library.cuCtxPopCurrent_v2(ctypes.byref(context))
            if result:
                self.library.cuGetErrorString(result, ctypes.byref(text))
                raise DriverError(f"{result}: {text.value.decode()}")

        return call

    def make(self, name, *arguments):
        getattr(self, name)(ctypes.byref(handle := ctypes.c_void_p()), *arguments)
        return handle

    def stream(self, is_blocking=False):
        return self.make("cuStreamCreate", int(not is_blocking))

    def empty(self, shape, dtype, offset=0):
        """As PyTorch's allocator does, this relaxes the thread's capture mode."""
        room = ctypes.c_size_t(max(offset + np.empty(shape, dtype).nbytes, 1))
        with self.mode(RELAXED):
            start = self.make("cuMemAlloc_v2", room)
        return Buffer(ctypes.c_void_p(start.value + offset), shape, np.dtype(dtype))

    def write(self, buffer, array, stream):
        self.cuMemcpyHtoDAsync_v2(buffer.address, array.ctypes, buffer.size, stream)
        return buffer

    def upload(self, array, stream, offset=0):
        return self.write(self.empty(array.shape, array.dtype, offset), array, stream)

    def read(self, buffer, stream):
        array = np.empty(buffer.shape, buffer.dtype)
        self.cuMemcpyDtoHAsync_v2(array.ctypes, buffer.address, buffer.size, stream)
        self.cuStreamSynchronize(stream)
        return array

    def instantiate(self, graph):
        return self.make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))

    @contextmanager
    def mode(self, mode):
        other = ctypes.byref(ctypes.c_uint(mode))
        self.cuThreadExchangeStreamCaptureMode(other)
        try:
            yield
        finally:
            self.cuThreadExchangeStreamCaptureMode(other)

    @contextmanager
    def capture(self, stream, mode=GLOBAL):
        """The handle that it gives is the graph's, once the capture has ended."""
        self.cuStreamBeginCapture_v2(stream, mode)
        try:
            yield (graph := ctypes.c_void_p())
        finally:
            self.cuStreamEndCapture(stream, ctypes.byref(graph))

    @contextmanager
    def counting(self):
        """At the end, what it gives has the change in each of the machine's counters."""
        before, change = Machine.from_buffer_copy(self.machine), SimpleNamespace()
        yield change
        for name, _ in Machine._fields_:
            setattr(change, name, getattr(self.machine, name) - getattr(before, name))


class OnDevice:
    """A saved model whose inputs and float32 outputs are in the emulated GPU's memory."""

    def __init__(self, folder, output_count=1):
        self.driver, self.library = Driver(folder), Library.load(folder, 1, 0)
        self.machine, self._output_count = self.driver.machine, output_count

    def enqueue(self, stream, *inputs, offset=0, meanwhile=lambda: None):
        """Gives the first output. `meanwhile` is called in the midst of the model's call."""
        outputs = {}

        def allocate(position, shape):
            meanwhile()
            outputs[position] = self.driver.empty(shape, "float32", offset)
            return outputs[position].address.value

        tensors = [DeviceTensor(x.address.value, x.dtype, x.shape) for x in inputs]
        self.library.run_on(stream.value, tensors, self._output_count, allocate)
        return outputs[0]

    def close(self):
        del self.library
