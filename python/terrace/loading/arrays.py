"""From what callers pass to the arrays that a library reads, and back. Types are never changed."""

import sys
import zipfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from terrace.errors import InputError, ResourceError
from terrace.loading import dlpack
from terrace.loading.manifest import TensorSpec, dtype_named
from terrace.loading.text import member_name

UNREADABLE = (BufferError, TypeError, ValueError, OverflowError, RuntimeError)
"""What another library raises for an array that it cannot hand over."""


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_torch(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(dtype_named("bfloat16"))
    return tensor.numpy(force=True)


def to_torch(array: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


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
    kinds = {"b": "b", "i": "i", "u": "i"}.get(spec.dtype.kind, "fi")
    return np.array(value, spec.dtype if widest in kinds or not types else None)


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
        except (BufferError, RuntimeError):  # NumPy takes no bf16 or byte-swapped data that way.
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
                    # The format has no bfloat16, and f32 holds each of its values exactly.
                    np.save(
                        member,
                        array.astype(np.float32) if array.dtype.name == "bfloat16" else array,
                    )
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None
