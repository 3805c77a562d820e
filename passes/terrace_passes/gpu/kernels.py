"""Finding the kernels that run on the GPU."""

from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import gpu

from terrace_dialects import bindings
from terrace_dialects.attributes import ARGUMENT, Attribute, Flag
from terrace_passes.analysis import host

GPU_MODULE = "kernels"
WRITTEN = Flag("written", ARGUMENT)


@dataclass(frozen=True)
class Variant:
    """One form of a kernel that has several."""

    of: str
    architecture: str
    """That of its family of GPUs."""


VARIANT = Attribute("variant", Variant, ["gpu.func", "llvm.func"])


def gpu_module(module: ir.Module) -> gpu.GPUModuleOp | None:
    return next((op for op in module.body.operations if isinstance(op, gpu.GPUModuleOp)), None)


def gpu_kernels(module: ir.Module) -> list[gpu.GPUFuncOp]:
    holder = gpu_module(module)
    return [] if holder is None else list(bindings.body_of(holder).operations)


def launches(module: ir.Module) -> list[gpu.LaunchFuncOp]:
    ops = (op for block in host.host_blocks(module) for op in block.operations)
    return [op for op in ops if isinstance(op, gpu.LaunchFuncOp)]
