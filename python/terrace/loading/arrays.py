"""From what callers pass to the arrays that a library reads, and back. Types are never changed."""

import ctypes
import sys
import zipfile
from collections.abc import Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from terrace.errors import InputError, ResourceError
from terrace.loading import dlpack
from terrace.loading.manifest import TensorSpec, dtype_named, plain_dtype
from terrace.loading.text import member_name

UNREADABLE = (BufferError, TypeError, ValueError, OverflowError, RuntimeError)
"""What another library raises for an array that it cannot hand over."""
_TORCH_BITS = {
    "bfloat16": "int16",
    **{f"float8_{form}": "int8" for form in "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()},
}
"""PyTorch exchanges these types with NumPy only as integers of the same width."""
_Anywhere = ctypes.c_char * 2**62
"""One type for memory of every size, since ctypes is slow to make each."""


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_torch(tensor: Any) -> np.ndarray:
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in _TORCH_BITS:
        return tensor.numpy(force=True)
    bits = tensor.detach().view(getattr(sys.modules["torch"], _TORCH_BITS[name]))
    return bits.numpy(force=True).view(dtype_named(name))


def address_to_read(tensor: Any) -> int:
    """`data_ptr` makes a copy-on-write tensor copy itself, but it is all that PyTorch 2.11 has."""
    return getattr(tensor, "const_data_ptr", tensor.data_ptr)()


def borrow(value: Any, spec: TensorSpec) -> Any:
    """A tensor as an array for one call, after which its owner may resize it and so move it.

    `Tensor.numpy` would forbid that for good. Anything else is left for `as_input` to judge.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return value
    is_plain = value.is_cpu and value.layout is torch.strided and not value.is_nested
    if not is_plain or not torch_has(spec.dtype) or value.dtype != torch_dtype(torch, spec.dtype):
        return value
    if not value.is_contiguous() or value.is_neg():
        value = value.detach().resolve_neg().contiguous()
    try:
        address, size = address_to_read(value), value.nbytes
    except RuntimeError:
        return value
    if not address:
        return value if size else np.empty(value.shape, spec.dtype)
    memory = _Anywhere.from_address(address)
    memory.owner = value  # type: ignore[attr-defined]
    return np.ndarray(value.shape, spec.dtype, memory)  # type: ignore[arg-type]


@cache
def torch_has(dtype: np.dtype[Any]) -> bool:
    """Its types of under 8 bits are placeholders, or are packed."""
    return dtype.name in _TORCH_BITS or plain_dtype(dtype) == dtype


@cache
def torch_dtype(torch: Any, dtype: np.dtype[Any]) -> Any:
    if not torch_has(dtype):
        raise InputError(f"PyTorch has no tensors of {dtype}; call this model with NumPy arrays")
    return getattr(torch, dtype.name)


def to_torch(array: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if plain_dtype(array.dtype) == array.dtype:
        return torch.from_numpy(array)
    dtype = torch_dtype(torch, array.dtype)
    return torch.from_numpy(array.view(_TORCH_BITS[array.dtype.name])).view(dtype)


def _from_python(value: Any, spec: TensorSpec) -> np.ndarray:
    """Python's numbers have no width, so they take the model's, if they are of its kind."""
    leaves = list(value) if isinstance(value, list | tuple) else [value]
    for _ in spec.shape[1:]:
        if set(map(type, leaves)) <= {list, tuple}:
            leaves = list(chain.from_iterable(leaves))
    types = set(map(type, leaves))
    if not types <= {bool, int, float}:
        return np.stack([as_input(item, spec) for item in value])
    widest = "f" if float in types else "i" if int in types else "b"
    kinds = {"b": "b", "i": "i", "u": "i"}.get(plain_dtype(spec.dtype).kind, "fi")
    if types and widest not in kinds:
        return np.array(value)
    array = np.array(value, spec.dtype)
    # NumPy checks the range of its own integers, but those of `ml_dtypes` wrap.
    if kinds == "i" and spec.dtype.kind == "V" and not np.array_equal(array.astype(int), value):
        raise OverflowError(f"a number is out of bounds for {spec.dtype}")
    return array


class _Capsule:
    """A bare DLPack capsule, in the form that NumPy takes."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, /, **versions: Any) -> Any:
        return self._capsule


def from_another_library(value: Any) -> np.ndarray:
    if type(value).__name__ == "PyCapsule":
        return np.from_dlpack(_Capsule(value))
    if (device := dlpack.gpu_of(value)) is not None:
        return dlpack.to_host(value, device)
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError):  # NumPy takes only its own, native types that way.
            if not hasattr(value, "__array__"):
                raise
    return np.asarray(value)


def unreadable(value: Any, spec: TensorSpec, error: Exception) -> InputError:
    return InputError(f"input {spec} cannot be read from a {type(value).__name__}: {error}")


def mistyped(found: str, spec: TensorSpec) -> InputError:
    return InputError(f"input {spec.name!r} {found}, but a tensor of {spec.dtype} is expected")


def as_input(value: Any, spec: TensorSpec) -> np.ndarray:
    try:
        if type(value) is np.ndarray:
            array = value
        elif is_torch_tensor(value):
            array = from_torch(value)
        elif type(value) in (bool, int, float, list, tuple):
            array = _from_python(value, spec)
        else:
            array = from_another_library(value)
    except UNREADABLE as error:
        raise unreadable(value, spec, error) from None
    if array.dtype != spec.dtype and array.dtype != spec.dtype.newbyteorder():
        found = (
            f"is a {type(value).__name__}" if array.dtype == object else f"has dtype {array.dtype}"
        )
        raise mistyped(found, spec)
    flags = array.flags
    is_usable = flags.c_contiguous and flags.aligned and array.dtype.isnative
    return array if is_usable else np.array(array, spec.dtype, order="C")


def check_output(array: Any, spec: TensorSpec, others: list[np.ndarray]) -> np.ndarray:
    """The library checks the type and the shape, once it knows the shape."""
    is_usable = isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative
    if not is_usable:
        raise InputError(f"output {spec.name!r} needs a writable, contiguous NumPy array")
    if any(np.may_share_memory(array, other) for other in others):
        raise InputError(f"output {spec.name!r} overlaps an input or another output")
    return array


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """`np.savez` takes names as keywords, and so cannot write an array called `file`."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{member_name(name)}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(plain_dtype(array.dtype), copy=False))
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None
