"""PyTorch's own CUDA tensors, on a machine with no GPU. Their memory is the host's.

Dispatch, tracing and `torch.compile` are the real ones. Each CUDA kernel runs its CPU twin, and a
model for the GPU is emulated.
"""

import ctypes
import math
import warnings
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._triton import has_triton

from terrace.codegen import package
from terrace.loading import model, native

CPU = torch.device("cpu")
STREAM = 0x5EED
_COMPOSED_OF_KERNELS = ("copy_", "convolution", "_to_copy", "arange")


def _alias(tensor, device):
    """The same memory, said to be on another device."""
    own = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(own.data_ptr(), device, own.nbytes())
    storage.owner = own
    layout = {
        "size": tensor.shape,
        "stride": tensor.stride(),
        "storage_offset": tensor.storage_offset(),
    }
    if device == CPU:
        return torch.empty(0, dtype=tensor.dtype).set_(source=storage, **layout)
    facts = layout | {"dtype": tensor.dtype}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(facts, storage)


def _on_the_cpu(op, *args, **kwargs):
    leaves, layout = pytree.tree_flatten((args, kwargs))
    on_gpu = [x for x in leaves if isinstance(x, torch.Tensor) and x.is_cuda]
    device = kwargs.get("device") or on_gpu[0].device
    if "copy" not in op.name() and "index" not in op.name():
        strays = [x for x in leaves if isinstance(x, torch.Tensor) and x.ndim and not x.is_cuda]
        assert not strays, f"{op} is given tensors on two devices"

    def twin(x):
        if isinstance(x, torch.Tensor) and x.is_cuda:
            return _alias(x, CPU)
        return CPU if isinstance(x, torch.device) else x

    twins = list(map(twin, leaves))
    args, kwargs = pytree.tree_unflatten(twins, layout)
    originals = dict(zip(map(id, twins), leaves, strict=True))

    def result(x):
        if id(x) in originals:
            return originals[id(x)]
        return x if device == CPU else _alias(x, torch.device("cuda", device.index or 0))

    return pytree.tree_map_only(torch.Tensor, result, op(*args, **kwargs))


def _replace_kernels(library):
    for name in torch._C._dispatch_get_all_op_names():
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA")
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and (has_kernel or packet in _COMPOSED_OF_KERNELS):
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not op.is_view and packet != "set_":
                library.impl(op, partial(_on_the_cpu, op), "CUDA", allow_override=True)


def _memory(address, dtype, shape):
    size = math.prod(shape) * dtype.itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address or 0), dtype).reshape(shape)


@contextmanager
def pretend_gpu():
    """It gives its `capability`, the `devices` that models were loaded on, and their `calls`."""
    gpu = SimpleNamespace(capability=(8, 0), devices=[], calls=[])
    write, load = package.write, model.Model.__init__

    class Library(native.Library):
        @classmethod
        def load(cls, folder, threads, device):
            self = super().load(folder, threads, 0)
            self.dtypes = [spec.dtype for spec in model.read_manifest(folder).outputs]
            gpu.devices.append(device)
            return self

        def run_on(self, stream, inputs, output_count, allocate):
            """Each emulator knows only the memory that it allocated, so this copies."""
            given = [_memory(x.address, x.dtype, x.shape) for x in inputs]
            results = self.run(given, [None] * output_count, self.dtypes)
            outputs = [allocate(at, x.shape) if x.size else 0 for at, x in enumerate(results)]
            for address, x in zip(outputs, results, strict=True):
                ctypes.memmove(address, x.ctypes.data, x.nbytes)
            addresses = [x.address for x in inputs]
            gpu.calls.append(SimpleNamespace(stream=stream, inputs=addresses, outputs=outputs))
            return [x.shape for x in results]

    def write_emulated(module, folder, known, dump_dir, emulate=False, launches=None):
        write(module, folder, known, dump_dir, launches is not None, launches)

    def load_as_real(self, *args, **kwargs):
        load(self, *args, **kwargs)
        self._is_on_a_gpu = self._manifest.targets[0].gpu is not None

    has_triton()  # It keeps its first answer, and would ask a driver.
    torch._C._ensureCUDADeviceGuardSet()
    with (
        pytest.MonkeyPatch.context() as patch,
        torch.library._scoped_library("aten", "IMPL") as lib,
    ):
        with warnings.catch_warnings(action="ignore"):
            _replace_kernels(lib)
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.cuda, "get_rng_state", lambda *device: torch.get_rng_state())
        patch.setattr(torch.cuda, "set_rng_state", lambda *state: None)
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: gpu.capability)
        patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: STREAM)
        patch.setattr(torch.backends.cudnn, "enabled", False)
        patch.setattr(package, "write", write_emulated)
        patch.setattr(model, "Library", Library)
        patch.setattr(model.Model, "__init__", load_as_real)
        yield gpu
