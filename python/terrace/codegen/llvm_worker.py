"""From LLVM IR to an object file. It also runs as a script, so it imports nothing of Terrace's."""

import pickle
import sys
from functools import cache

import llvmlite.binding as llvm


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    _initialize()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


def optimize(text: str, machine: llvm.TargetMachine, library: bytes = b"") -> llvm.ModuleRef:
    """`library` is bitcode, of which the result keeps the functions that it calls."""
    context = llvm.create_context()
    code = llvm.parse_assembly(text, context)
    code.triple, code.data_layout = machine.triple, str(machine.target_data)
    if library:
        own = {function.name for function in code.functions if not function.is_declaration}
        others = llvm.parse_bitcode(library, context)
        others.triple, others.data_layout = code.triple, code.data_layout
        code.link_in(others)
        for function in code.functions:
            if not function.is_declaration and function.name not in own:
                function.linkage = "internal"
    code.verify()
    # The passes before this have already chosen every vector.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    manager = builder.getModulePassManager()
    manager.run(code, builder)
    # llvmlite never frees a manager, since another base class hides the method that would.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return code


def compile_text(text: str, triple: str, cpu: str, features: str) -> bytes:
    machine = target_machine(triple, cpu, features)
    return machine.emit_object(optimize(text, machine))


def _serve(machine: list[str]) -> None:
    """Its first answer is empty, and says that it has started."""
    code = b""
    while True:
        pickle.dump(code, sys.stdout.buffer)
        sys.stdout.flush()
        code = compile_text(pickle.load(sys.stdin.buffer), *machine)


if __name__ == "__main__":
    _serve(sys.argv[1:])
