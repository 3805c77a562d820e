"""The C interface, called through ctypes. `runtime/terrace.h` is the other side."""

import ctypes
import json
import math
import os
import platform
import struct
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from terrace.errors import (
    CompileError,
    InputError,
    InvalidModelError,
    ResourceError,
    TerraceError,
    UnsupportedError,
)

MAX_RANK = 16
_USUAL_LAUNCHES = 2**12
_ERRORS: dict[int, type[TerraceError]] = {
    1: InputError,
    2: ResourceError,
    3: InvalidModelError,
    4: ResourceError,
    5: CompileError,
    6: UnsupportedError,
}
_DTYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
    "int4 uint4 int2 uint2 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn"
)
DTYPE_CODES = {name: code for code, name in enumerate(_DTYPE_NAMES.split(), start=1)}

_libc = ctypes.CDLL(None)
_libc.free.argtypes = [ctypes.c_void_p]
_libc.free.restype = None


_TENSOR = struct.Struct(f"@Pii{MAX_RANK}q")
"""A `terrace_tensor`: data, dtype, rank and shape. Packing is faster than a ctypes structure."""
_POINTER = struct.Struct("@P")
_SPAN = struct.Struct("@Pq")
_ZEROS = (0,) * MAX_RANK
_ABSENT = bytes(_TENSOR.size)


class _Timing(ctypes.Structure):
    _fields_ = (
        ("label", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("flops", "start", "end")),
    )


_Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p)


class _Stream(ctypes.Structure):
    _fields_ = (("handle", ctypes.c_void_p), ("allocate", _Allocator), ("context", ctypes.c_void_p))


class DeviceTensor(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Timing(NamedTuple):
    """One launch. It starts so many seconds after the call's first."""

    kernel: str
    ops: tuple[str, ...]
    flops: int
    start: float
    seconds: float


@lru_cache(maxsize=256)
def _after_the_data(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    sizes = (shape + _ZEROS)[:MAX_RANK]
    return _TENSOR.pack(0, DTYPE_CODES.get(dtype.name, 0), len(shape), *sizes)[_POINTER.size :]


def _address_of(array: np.ndarray) -> int:
    try:  # Three times as fast, but only for what is writable, not empty and of NumPy's own types.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


def _describe(array: np.ndarray | None) -> bytes:
    if array is None:
        return _ABSENT
    return _POINTER.pack(_address_of(array)) + _after_the_data(array.dtype, array.shape)


def _adopt(tensors: Any, position: int, dtype: np.dtype[Any]) -> np.ndarray:
    """An array over memory that the library allocated, which is freed with the array."""
    data, _, rank, *shape = _TENSOR.unpack_from(tensors, position * _TENSOR.size)
    memory = (ctypes.c_char * (math.prod(shape[:rank]) * dtype.itemsize)).from_address(data)
    weakref.finalize(memory, _libc.free, data).atexit = False
    return np.frombuffer(memoryview(memory), dtype).reshape(shape[:rank])


def runtime_file(name: str) -> Path:
    # An editable install keeps what CMake built apart from the sources, so there may be two roots.
    for root in sys.modules["terrace"].__path__:
        if (path := Path(root) / "native" / name).exists():
            return path
    raise ResourceError(f"Terrace's {name} is missing; install Terrace with pip to build it")


def loader_name(machine: str) -> str:
    return f"libterrace-{machine}.so"


@cache
def _loader() -> ctypes.CDLL:
    loader = ctypes.CDLL(str(runtime_file(loader_name(platform.machine()))))
    loader.terrace_last_error.restype = loader.terrace_target.restype = ctypes.c_char_p
    loader.terrace_time_kernels.restype = ctypes.c_int64
    return loader


def _check(status: int) -> None:
    if status:
        raise _ERRORS[status](_loader().terrace_last_error().decode(errors="replace"))


def usable_cores(root: str = "") -> int:
    """Within the process's affinity and its container's quota."""
    return _loader().terrace_usable_cores(os.fsencode(root))


def fingerprints(spans: Sequence[tuple[int, int]], threads: int) -> list[int]:
    """A hash of each piece of memory, which is given by its address and its size in bytes."""
    prints = (ctypes.c_uint64 * len(spans))()
    packed = b"".join(starmap(_SPAN.pack, spans))
    _check(_loader().terrace_fingerprint(packed, prints, len(spans), threads))
    return prints[:]


def check_folder(path: Path) -> None:
    """Check a saved model's version and files, without running any of its code."""
    _check(_loader().terrace_check(os.fsencode(path)))


class Library:
    """Unloads when the last reference goes, so a call in progress always keeps it alive."""

    def __init__(self, open_into: Callable[[Any], int]) -> None:
        self._loader, self._handle = _loader(), ctypes.c_void_p()
        weakref.finalize(self, self._loader.terrace_close, self._handle).atexit = False
        _check(open_into(ctypes.byref(self._handle)))
        self.target: str = self._loader.terrace_target(self._handle).decode(errors="replace")

    @classmethod
    def load(cls, folder: Path, threads: int, device: int) -> Self:
        return cls(partial(_loader().terrace_load_on, os.fsencode(folder), threads, device))

    def clone(self) -> "Library":
        return Library(partial(self._loader.terrace_clone, self._handle))

    def reset(self) -> None:
        _check(self._loader.terrace_reset(self._handle))

    def get_state(self, position: int, dtype: np.dtype[Any]) -> np.ndarray:
        copy = ctypes.create_string_buffer(_TENSOR.size)
        _check(self._loader.terrace_get_state(self._handle, position, copy))
        return _adopt(copy, 0, dtype)

    def set_state(self, position: int, array: np.ndarray) -> None:
        _check(self._loader.terrace_set_state(self._handle, position, _describe(array)))

    def run(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray | None],
        dtypes: Sequence[np.dtype[Any]],
    ) -> list[np.ndarray]:
        """All arrays are contiguous and aligned. The library allocates each output that is None."""
        given = b"".join(map(_describe, inputs))
        results = bytearray().join(map(_describe, outputs))
        first = ctypes.byref(ctypes.c_char.from_buffer(results)) if outputs else None
        _check(self._loader.terrace_run(self._handle, given, len(inputs), first, len(outputs)))
        return [
            _adopt(results, position, dtypes[position]) if array is None else array
            for position, array in enumerate(outputs)
        ]

    def run_on(
        self,
        stream: int,
        inputs: Sequence[DeviceTensor],
        output_count: int,
        allocate: Callable[[int, tuple[int, ...]], int],
    ) -> list[tuple[int, ...]]:
        """Gives the outputs' shapes. `allocate` gives the address for each that has elements.

        The work may still be in the stream when this returns.
        """
        results, failures = ctypes.create_string_buffer(_TENSOR.size * output_count), []

        def shape_of(position: int) -> tuple[int, ...]:
            _, _, rank, *shape = _TENSOR.unpack_from(results, position * _TENSOR.size)
            return tuple(shape[:rank])

        def on_request(context: int, position: int, output: int) -> int:
            try:
                return allocate(position, shape_of(position))
            except BaseException as error:  # It cannot pass through the library.
                failures.append(error)
                return 0

        given = b"".join(
            _POINTER.pack(x.address) + _after_the_data(x.dtype, x.shape) for x in inputs
        )
        place = _Stream(stream, _Allocator(on_request))
        status = self._loader.terrace_enqueue(
            self._handle, ctypes.byref(place), given, len(inputs), results, output_count
        )
        if failures:
            raise failures[0]
        _check(status)
        return list(map(shape_of, range(output_count)))

    def time_kernels(self, call: Callable[[], object]) -> tuple[list[Timing], float]:
        """The launches that `call` makes, and its own seconds. It is repeated if they are many."""
        record, count = self._loader.terrace_time_kernels, _USUAL_LAUNCHES
        entries = (_Timing * 0)()
        while count > len(entries):
            entries = (_Timing * count)()
            record(entries, ctypes.c_int64(count))
            started = time.perf_counter()
            try:
                call()
                seconds = time.perf_counter() - started
            finally:
                count = record(None, ctypes.c_int64(0))
        timings = []
        for entry in entries[:count]:
            kernel, *ops = json.loads(entry.label)
            times = (entry.start - entries[0].start) / 1e9, (entry.end - entry.start) / 1e9
            timings.append(Timing(kernel, tuple(ops), entry.flops, *times))
        return timings, seconds
