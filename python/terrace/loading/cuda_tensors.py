"""Calling a GPU model on PyTorch's CUDA tensors, in place and in the caller's stream."""

import sys
from collections.abc import Sequence
from typing import Any

from terrace.errors import InputError, ResourceError
from terrace.loading import arrays
from terrace.loading.manifest import Manifest, TensorSpec
from terrace.loading.native import DeviceTensor, Library


def is_cuda_tensor(value: object) -> bool:
    return arrays.is_torch_tensor(value) and value.is_cuda  # type: ignore[attr-defined]


def _as_input(value: Any, spec: TensorSpec, place: Any) -> Any:
    if not is_cuda_tensor(value):
        return arrays.to_torch(arrays.as_input(value, spec).copy()).to(place)
    if value.device != place:
        raise InputError(
            f"input {spec.name!r} is on {value.device}, but the model is on {place}; move it, or "
            "load the model with another `device`"
        )
    if (dtype := str(value.dtype).removeprefix("torch.")) != spec.dtype.name:
        raise InputError(
            f"input {spec.name!r} has dtype {dtype}, but a tensor of {spec.dtype} is expected"
        )
    return value.detach().resolve_neg().contiguous()


def run(library: Library, manifest: Manifest, device: int, values: Sequence[Any]) -> list[Any]:
    """Inputs that are elsewhere are copied to the device. PyTorch allocates the results."""
    torch = sys.modules["torch"]
    place, results = torch.device("cuda", device), {}
    tensors = [_as_input(x, spec, place) for x, spec in zip(values, manifest.inputs, strict=True)]

    def allocate(position: int, shape: tuple[int, ...]) -> int:
        dtype = getattr(torch, manifest.outputs[position].dtype.name)
        try:
            results[position] = torch.empty(shape, dtype=dtype, device=place)
        except torch.cuda.OutOfMemoryError as error:
            raise ResourceError(f"the GPU has no room for a result: {error}") from None
        return results[position].data_ptr()

    inputs = [
        DeviceTensor(tensor.data_ptr(), spec.dtype, tuple(tensor.shape))
        for tensor, spec in zip(tensors, manifest.inputs, strict=True)
    ]
    stream = torch.cuda.current_stream(place).cuda_stream
    for position, shape in enumerate(
        library.run_on(stream, inputs, len(manifest.outputs), allocate)
    ):
        if position not in results:
            allocate(position, shape)
    return [results[position] for position in range(len(results))]
