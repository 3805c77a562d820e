"""Calling a GPU model on arrays that are on the GPU: in place, and in the caller's stream.

The library that the arguments come from chooses the stream, and allocates the results. It reuses
its own memory in that stream's order, so a call on its arrays alone may return before the work has
ended. Any other memory has to be held until then, so a call that uses some waits.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from terrace.errors import InputError, ResourceError
from terrace.loading import arrays, dlpack
from terrace.loading.cuda_driver import Stream
from terrace.loading.manifest import Manifest, TensorSpec
from terrace.loading.native import DeviceTensor, Library

Shape = tuple[int, ...]


class Call:
    """One call. This class knows only DLPack, so its results are copied to NumPy arrays."""

    def __init__(self, device: int, stream: int = 0) -> None:
        self._device, self._stream = device, stream
        self._held: list[object] = []
        self._ending: ExitStack | None = None

    def run(self, library: Library, manifest: Manifest, values: Sequence[Any]) -> list[Any]:
        specs = manifest.outputs
        results: list[Any] = [None] * len(specs)

        def allocate(position: int, shape: Shape) -> int:
            results[position], address = self._new_result(specs[position], shape)
            return address

        try:
            inputs = list(map(self._take, values, manifest.inputs))
            shapes = library.run_on(self._stream, inputs, len(specs), allocate)
            for position, shape in enumerate(shapes):
                if results[position] is None:
                    allocate(position, shape)
            if not self._ending:
                return results
            return [self._download(x) if type(x) is DeviceTensor else x for x in results]
        finally:
            if self._ending:
                self._ending.close()

    def _awaited(self) -> Stream:
        """The stream, which the call will now wait for before it returns."""
        if not self._ending:
            self._ending = ExitStack()
            self._open_stream = self._ending.enter_context(Stream(self._device, self._stream))
        return self._open_stream

    def _take(self, value: Any, spec: TensorSpec) -> DeviceTensor:
        if dlpack.gpu_of(value) is None:
            array = arrays.as_input(value, spec)
            address = self._awaited().upload(array) if array.size else 0
            return DeviceTensor(address, spec.dtype, array.shape)
        self._awaited()
        return self._borrow(value, spec)

    def _borrow(self, value: Any, spec: TensorSpec) -> DeviceTensor:
        self._check_device(dlpack.gpu_of(value, self._device), spec)
        try:
            loan = dlpack.borrow(value, self._stream)
        except arrays.UNREADABLE as error:
            raise arrays.unreadable(value, spec, error) from None
        self._held.append(loan)
        if loan.dtype != spec.dtype.name:
            raise arrays.mistyped(f"has dtype {loan.dtype}", spec)
        if not loan.is_contiguous:
            raise InputError(
                f"input {spec.name!r} has the strides {loan.strides} for the shape {loan.shape}; "
                "pass a contiguous copy, in row-major order"
            )
        return DeviceTensor(loan.address, spec.dtype, loan.shape)

    def _check_device(self, device: int | None, spec: TensorSpec) -> None:
        if device != self._device:
            raise InputError(
                f"input {spec.name!r} is on cuda:{device}, but the model is on "
                f"cuda:{self._device}; move it, or load the model with another `device`"
            )

    def _new_result(self, spec: TensorSpec, shape: Shape) -> tuple[Any, int]:
        """A result, and the address to write its elements at."""
        address = self._awaited().allocate(math.prod(shape) * spec.dtype.itemsize)
        return DeviceTensor(address, spec.dtype, shape), address

    def _download(self, tensor: DeviceTensor) -> np.ndarray:
        array = np.empty(tensor.shape, tensor.dtype)
        self._awaited().download(tensor.address, array)
        return array


class ArrayApiCall(Call):
    """For JAX, and any other library of the array API standard, which has no streams.

    JAX's arrays are immutable, but a result is written before anybody else has seen it.
    """

    def __init__(self, device: int, example: Any) -> None:
        super().__init__(device)
        self._namespace, self._place = example.__array_namespace__(), example.device

    def _new_result(self, spec: TensorSpec, shape: Shape) -> tuple[Any, int]:
        dtype = getattr(self._namespace, spec.dtype.name, spec.dtype)
        try:
            result = self._namespace.empty(shape, dtype=dtype, device=self._place)
            loan = dlpack.borrow(result, self._stream)
        except (MemoryError, RuntimeError) as error:
            raise _no_room(error) from None
        if loan.dtype != spec.dtype.name or not loan.is_contiguous:
            raise InputError(
                f"output {spec.name!r} is a row-major tensor of {spec.dtype}, which "
                f"{self._namespace.__name__} does not make; JAX needs jax_enable_x64 for 64 bits"
            )
        self._held.append(loan)
        return result, loan.address


class CuPyCall(Call):
    def __init__(self, device: int) -> None:
        self._cupy = sys.modules["cupy"]
        super().__init__(device, self._cupy.cuda.get_current_stream(device).ptr)

    def run(self, library: Library, manifest: Manifest, values: Sequence[Any]) -> list[Any]:
        try:
            with self._cupy.cuda.Device(self._device):
                return super().run(library, manifest, values)
        except MemoryError as error:
            raise _no_room(error) from None

    def _take(self, value: Any, spec: TensorSpec) -> DeviceTensor:
        if not isinstance(value, self._cupy.ndarray):
            return super()._take(value, spec)
        self._check_device(dlpack.gpu_of(value, self._device), spec)
        return self._borrow(value if value.flags.c_contiguous else value.copy(order="C"), spec)

    def _new_result(self, spec: TensorSpec, shape: Shape) -> tuple[Any, int]:
        result = self._cupy.empty(shape, spec.dtype)
        return result, result.data.ptr


class TorchCall(Call):
    """It asks tensors for their addresses, since DLPack would take several times as long."""

    def __init__(self, device: int) -> None:
        self._torch = sys.modules["torch"]
        # The public `current_stream` builds an object, which takes longer than all else here.
        super().__init__(device, self._torch._C._cuda_getCurrentRawStream(device))

    def _take(self, value: Any, spec: TensorSpec) -> DeviceTensor:
        if not (isinstance(value, self._torch.Tensor) and value.is_cuda):
            if dlpack.gpu_of(value) is not None:
                return super()._take(value, spec)
            value = self._upload(arrays.as_input(value, spec))
        self._check_device(value.get_device(), spec)
        if value.dtype is not arrays.torch_dtype(self._torch, spec.dtype):
            raise arrays.mistyped(f"has dtype {str(value.dtype).removeprefix('torch.')}", spec)
        if not value.is_contiguous() or value.is_neg():
            value = value.detach().resolve_neg().contiguous()
        self._held.append(value)
        return DeviceTensor(arrays.address_to_read(value), spec.dtype, value.shape)

    def _upload(self, array: np.ndarray) -> Any:
        """A copy waits for the stream. A lone number need not, as the argument of a kernel."""
        tensor, place = arrays.to_torch(array.copy()), _torch_device(self._torch, self._device)
        if array.size != 1:
            return tensor.to(place)
        return self._torch.full(array.shape, tensor.item(), dtype=tensor.dtype, device=place)

    def _new_result(self, spec: TensorSpec, shape: Shape) -> tuple[Any, int]:
        torch = self._torch
        dtype, place = arrays.torch_dtype(torch, spec.dtype), _torch_device(torch, self._device)
        try:
            result = torch.empty(shape, dtype=dtype, device=place)
        except torch.OutOfMemoryError as error:
            raise _no_room(error) from None
        return result, result.data_ptr()


@cache
def _torch_device(torch: Any, number: int) -> Any:
    return torch.device("cuda", number)


def _no_room(error: Exception) -> ResourceError:
    return ResourceError(f"the GPU has no room for a tensor: {error}")


def call_for(values: Sequence[Any], device: int) -> Call | None:
    """None if no value is on a GPU. Of several libraries, PyTorch leads, and else the first."""
    for value in values:
        if arrays.is_torch_tensor(value) and value.is_cuda:
            return TorchCall(device)
    first = next((value for value in values if dlpack.gpu_of(value) is not None), None)
    if first is None:
        return None
    if isinstance(first, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CuPyCall(device)
    return ArrayApiCall(device, first) if hasattr(first, "__array_namespace__") else Call(device)
