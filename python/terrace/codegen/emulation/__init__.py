"""The GPU's kernels as a library for this processor. `runtime/emulator` is the other side.

It starts from the LLVM IR that NVPTX is given, so that it can also run another compiler's kernels.
Each intrinsic and each piece of inline PTX becomes a call, and one precedes each access to memory.
"""

from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm
from torch_mlir import ir

from terrace.codegen import linking, llvm_worker, machine_code, targets
from terrace.codegen.emulation.module import for_this_processor
from terrace.errors import CompileError
from terrace_dialects import bindings
from terrace_passes.gpu.abi import BUFFERS, Buffer
from terrace_passes.gpu.target import GpuTarget


def library(kernels: ir.OpView, target: GpuTarget) -> bytes:
    """A stand-in for the driver, which can run every kernel of a `gpu.module`."""
    buffers = {
        op.sym_name.value: BUFFERS.get(op) or []
        for op in bindings.body_of(kernels).operations
        if "nvvm.kernel" in op.attributes
    }
    return library_from_text(machine_code.to_llvm_ir(kernels.operation), buffers, target)


def library_from_text(
    text: str, buffers: Mapping[str, Sequence[Buffer]], target: GpuTarget
) -> bytes:
    """`buffers` has those that each kernel may touch, by its name."""
    machine = llvm_worker.target_machine(*targets.for_llvm(target))
    capability = int(target.architectures[0].removeprefix("sm_"))
    try:
        emulated = for_this_processor(_in_registers(text, machine), buffers, capability)
        code = machine.emit_object(llvm_worker.optimize(emulated, machine))
    except RuntimeError as error:
        raise CompileError(f"LLVM rejected the emulated kernels: {error}") from error
    return linking.link([code], linking.EMULATOR, targets.machine_of(target))


def _in_registers(text: str, machine: llvm.TargetMachine) -> str:
    """With no allocas that a GPU would not have, and a name for every value and block."""
    code = llvm.parse_assembly(text, llvm.create_context())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_namer_pass()
    passes.run(code, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return str(code)
