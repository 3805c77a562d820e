from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects import ops
from terrace_passes import focus
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.values import integer
from terrace_passes.framework import module_pass
from terrace_passes.gpu.abi import lower_gpu_kernel
from terrace_passes.gpu.kernels import VARIANT, gpu_kernels
from terrace_passes.llvm.abi import to_word
from terrace_passes.llvm.host_function import Host, address_of, lower_host, packed_words

_ON_THE_DEVICE = "input output weights arena allocate free copy architecture".split()


@dataclass(frozen=True)
class _Kernel:
    label: str
    """What a profile calls it, whichever of its forms runs."""
    messages: list[str]


class _GpuHost(Host):
    def __init__(self, *arguments: Any, kernels: dict[str, _Kernel]) -> None:
        super().__init__(*arguments)
        self._kernels = kernels

    def _function_for(self, request: str) -> str:
        return (
            f"terrace_device_{request}"
            if request in _ON_THE_DEVICE
            else super()._function_for(request)
        )

    def lower(self, op: ir.OpView) -> Sequence[ir.Value] | None:
        if isinstance(op, gpu.LaunchFuncOp):
            self._launch_on_gpu(op)
        elif isinstance(op, ops.TransferOp):
            size = index.product(shaped.shape_of(op.source)) * shaped.element_bytes(op.source.type)
            self._attempt("device_to_host", *map(address_of, op.operands), to_word(size))
        elif isinstance(op, ops.ArchitectureOp):
            return [
                values.apply(
                    "arith.index_cast", [self._runtime("architecture", integer(64))], op.result.type
                )
            ]
        else:
            return super().lower(op)
        return []

    def _launch_on_gpu(self, op: gpu.LaunchFuncOp) -> None:
        name, arguments = op.kernel.value[-1], list(op.kernelOperands)
        kernel = self._kernels[name]
        site, label, flops = self._about(kernel.label, arguments)
        string = self._symbols.string
        about = string(site), string(label), to_word(flops), string(name)
        packed = [*packed_words(arguments), *map(string, kernel.messages)]
        shared = 0 if op.dynamicSharedMemorySize is None else index.of(op.dynamicSharedMemorySize)
        numbers = len(packed), len(kernel.messages), op.gridSizeX, op.blockSizeX, shared
        self._attempt("device_launch", *about, self._words.write(packed), *map(to_word, numbers))


@module_pass
def lower_runtime_calls(module: ir.Module) -> None:
    """Give the host and the kernels their C signatures, and call the runtime for their ops."""
    kernels = {}
    for kernel in focus.each(gpu_kernels(module)):
        name, variant = kernel.name.value, VARIANT.get(kernel)
        kernels[name] = _Kernel(variant.of if variant else name, lower_gpu_kernel(kernel))
    lower_host(module, partial(_GpuHost, kernels=kernels))
