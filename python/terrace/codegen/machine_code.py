"""Optimizing LLVM IR and emitting an object file, with llvmlite."""

from functools import cache

import llvmlite.binding as llvm
from torch_mlir import ir
from torch_mlir.dialects.llvm import translate_module_to_llvmir

from terrace.codegen.llvm_text import respell_floats
from terrace.errors import CompileError
from terrace_passes.target import Target


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> llvm.TargetMachine:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def optimize(module: ir.Module) -> llvm.ModuleRef:
    module.operation.verify()  # Translating invalid IR ends the process.
    target = Target.of(module)
    machine = _machine(target)
    try:
        text = respell_floats(translate_module_to_llvmir(module.operation))
        code = llvm.parse_assembly(text, llvm.create_context())
        code.triple, code.data_layout = target.triple, str(machine.target_data)
        code.verify()
    except (RuntimeError, ValueError) as error:
        raise CompileError(f"LLVM rejected the generated code: {error}") from error
    # The passes before this have already chosen every vector.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(code, builder)
    return code


def emit_object(code: llvm.ModuleRef, target: Target) -> bytes:
    return _machine(target).emit_object(code)


def emit_assembly(code: llvm.ModuleRef, target: Target) -> str:
    return _machine(target).emit_assembly(code.clone())
