"""A model's shared library, called through ctypes. `runtime/terrace.h` is the other side."""

import ctypes
import math
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from terrace.errors import InputError, InvalidModelError, ResourceError, TerraceError

MAX_RANK = 16
_ERRORS: dict[int, type[TerraceError]] = {1: InputError, 2: ResourceError, 3: InvalidModelError}
_DTYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
)
DTYPE_CODES = {name: code for code, name in enumerate(_DTYPE_NAMES.split(), start=1)}

_libc = ctypes.CDLL(None)
_libc.free.argtypes = _libc.dlclose.argtypes = [ctypes.c_void_p]
_libc.free.restype = None


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


def _describe(arrays: Sequence[np.ndarray | None]) -> "ctypes.Array[_Tensor]":
    tensors = (_Tensor * len(arrays))()
    for tensor, array in zip(tensors, arrays, strict=True):
        if array is not None:
            tensor.data, tensor.rank = array.ctypes.data, array.ndim
            tensor.dtype = DTYPE_CODES.get(array.dtype.name, 0)
            tensor.shape[: min(array.ndim, MAX_RANK)] = array.shape[:MAX_RANK]
    return tensors


def _adopt(tensor: _Tensor, dtype: np.dtype[Any]) -> np.ndarray:
    """An array over memory that the library allocated, which is freed with the array."""
    shape = tensor.shape[: tensor.rank]
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(tensor.data)
    weakref.finalize(memory, _libc.free, tensor.data).atexit = False
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _unload(library: ctypes.CDLL, handle: ctypes.c_void_p) -> None:
    library.terrace_close(handle)
    _libc.dlclose(library._handle)


class Library:
    """Unloads when the last reference goes, so a call in progress always keeps it alive."""

    def __init__(self, path: Path, weights: Path, threads: int) -> None:
        try:
            self._library = ctypes.CDLL(str(path.resolve()))
        except OSError as error:
            raise InvalidModelError(f"cannot load the model's library: {error}") from None
        self._library.terrace_last_error.restype = ctypes.c_char_p
        self._handle = ctypes.c_void_p()
        weakref.finalize(self, _unload, self._library, self._handle).atexit = False
        self._check(
            self._library.terrace_open(os.fsencode(weights), threads, ctypes.byref(self._handle))
        )

    def _check(self, status: int) -> None:
        if status:
            raise _ERRORS[status](self._library.terrace_last_error().decode(errors="replace"))

    def run(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray | None],
        dtypes: Sequence[np.dtype[Any]],
    ) -> list[np.ndarray]:
        """All arrays are contiguous and aligned. The library allocates each output that is None."""
        given, results = _describe(inputs), _describe(outputs)
        self._check(
            self._library.terrace_run(self._handle, given, len(given), results, len(results))
        )
        return [
            _adopt(result, dtype) if array is None else array
            for array, result, dtype in zip(outputs, results, dtypes, strict=True)
        ]
