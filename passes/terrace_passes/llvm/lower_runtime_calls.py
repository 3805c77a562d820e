from torch_mlir import ir

from terrace_dialects import bindings, program
from terrace_dialects.errors import IllFormed
from terrace_dialects.program import Signature
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.framework import module_pass
from terrace_passes.fuse.count_flops import flop_terms
from terrace_passes.gpu.abi import lower_gpu_kernel
from terrace_passes.llvm.abi import Symbols
from terrace_passes.llvm.host_function import Kernels, lower_host
from terrace_passes.llvm.task_functions import lower_cpu_kernel
from terrace_passes.target import Target


@module_pass
def lower_runtime_calls(module: ir.Module) -> None:
    """Give the host and the kernels their C signatures, and call the runtime for their ops.

    Expects no `affine` ops. The host's control flow becomes branches first, because it returns
    early on an error, which structured control flow cannot say.
    """
    signature, symbols = Signature.of(module), Symbols(module)
    if signature is None:
        raise IllFormed("the module has no terrace.inputs and terrace.outputs attributes")
    function = program.entry_function(module)
    bindings.run_upstream("convert-scf-to-cf", function)
    for kernel in focus.each(host.kernels(module)):
        lower_cpu_kernel(kernel, symbols)
    messages = {
        kernel.name.value: lower_gpu_kernel(kernel)
        for kernel in focus.each(host.gpu_kernels(module))
    }
    kernels = Kernels(flop_terms(module), messages if Target.of(module).gpus else None)
    lower_host(function, signature, symbols, kernels)
