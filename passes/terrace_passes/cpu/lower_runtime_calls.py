from torch_mlir import ir

from terrace_passes.framework import module_pass
from terrace_passes.llvm.host_function import lower_host


@module_pass
def lower_runtime_calls(module: ir.Module) -> None:
    """Give the host and the kernels their C signatures, and call the runtime for their ops."""
    lower_host(module)
