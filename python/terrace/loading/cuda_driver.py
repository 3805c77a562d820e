"""The little of NVIDIA's driver that is needed for arrays whose own library cannot be asked."""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import Any, Self

import numpy as np

from terrace.errors import ResourceError


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ResourceError(f"an array on a GPU needs NVIDIA's driver: {error}") from None


def _call(function: str, *arguments: Any) -> None:
    if result := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(result, byref(text))
        reason = text.value.decode(errors="replace") if text.value else f"error {result}"
        raise ResourceError(f"the GPU's driver failed in {function}: {reason}")


class Stream:
    """A `with` block that ends once the stream's work has, and then frees what it allocated."""

    def __init__(self, device: int, handle: int) -> None:
        self._number, self._handle = device, c_void_p(handle)
        self._in_flight: list[np.ndarray] = []

    def __enter__(self) -> Self:
        device, context = ctypes.c_int(), c_void_p()
        with ExitStack() as undo:
            _call("cuDeviceGet", byref(device), self._number)
            _call("cuDevicePrimaryCtxRetain", byref(context), device)
            undo.callback(_call, "cuDevicePrimaryCtxRelease_v2", device)
            _call("cuCtxPushCurrent_v2", context)
            undo.callback(_call, "cuCtxPopCurrent_v2", byref(context))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._undo:
            _call("cuStreamSynchronize", self._handle)

    def allocate(self, size: int) -> int:
        address = c_void_p()
        if size:
            _call("cuMemAlloc_v2", byref(address), c_size_t(size))
            self._undo.callback(_call, "cuMemFree_v2", address)
        return address.value or 0

    def upload(self, array: np.ndarray) -> int:
        address = self.allocate(array.nbytes)
        self._copy("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array)
        return address

    def download(self, address: int, array: np.ndarray) -> None:
        """The array is filled by the end of the block."""
        self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array)

    def _copy(self, function: str, target: int, source: int, array: np.ndarray) -> None:
        if array.size:
            self._in_flight.append(array)
            ends = c_void_p(target), c_void_p(source)
            _call(function, *ends, c_size_t(array.nbytes), self._handle)
