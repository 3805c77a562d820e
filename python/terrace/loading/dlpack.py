"""Reading another library's array on a GPU, through DLPack."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrace.loading.cuda_driver import Stream
from terrace.loading.manifest import dtype_named

_CUDA, _CUDA_MANAGED = 2, 13
_VERSION = (1, 0)
_LEGACY_DEFAULT_STREAM = 1
"""The driver also calls it 0, which DLPack forbids."""
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT8 = {10: "e4m3fn", 11: "e4m3fnuz", 12: "e5m2", 13: "e5m2fnuz", 14: "e8m0fnu"}


class _Tensor(ctypes.Structure):
    """A `DLTensor`, with which a `DLManagedTensor` begins."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """A `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Loan:
    """The memory is ours to use while this lives. Its capsule, never consumed, then frees it."""

    capsule: object
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, _row_major(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or step == dense for size, step, dense in axes)


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def gpu_of(value: Any, preferred: int = 0) -> int | None:
    """The GPU that an array is on, if any. Managed memory is on all, so it is on `preferred`."""
    try:
        kind, number = value.__dlpack_device__()
    except (AttributeError, BufferError, TypeError, ValueError):  # Reading it will say what it is.
        return None
    return number if kind == _CUDA else preferred if kind == _CUDA_MANAGED else None


def _tensor_in(capsule: object) -> _Tensor:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name))
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it gives version {managed.major} of DLPack, not {_VERSION[0]}")
    return managed.tensor


def _dtype_of(tensor: _Tensor) -> str:
    if tensor.code not in _KINDS | _FLOAT8 or tensor.lanes != 1:
        raise BufferError(f"DLPack's type {tensor.code}, in {tensor.lanes} lanes, is not supported")
    if tensor.bits < 8:
        raise BufferError(f"DLPack packs elements of {tensor.bits} bits; pass a NumPy array")
    if tensor.code in _FLOAT8:
        return f"float8_{_FLOAT8[tensor.code]}"
    return f"{_KINDS[tensor.code]}{tensor.bits}".replace("bool8", "bool")


def borrow(value: Any, stream: int) -> Loan:
    """The array's library makes `stream` wait for the work that writes the array."""
    stream = stream or _LEGACY_DEFAULT_STREAM
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # It is older than DLPack 1.0.
        capsule = value.__dlpack__(stream=stream)
    tensor = _tensor_in(capsule)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _row_major(shape)
    return Loan(capsule, tensor.data + tensor.byte_offset, _dtype_of(tensor), shape, strides)


def to_host(value: Any, device: int) -> np.ndarray:
    loan = borrow(value, 0)
    dtype = dtype_named(loan.dtype)
    if 0 in loan.shape:
        return np.empty(loan.shape, dtype)
    strides = [step * dtype.itemsize for step in loan.strides]
    reaches = [(size - 1) * step for size, step in zip(loan.shape, strides, strict=True)]
    behind = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    with Stream(device, 0) as stream:
        stream.download(loan.address - behind, span)
    return np.ndarray(loan.shape, dtype, span, behind, strides)
