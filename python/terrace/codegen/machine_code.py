"""From a module to object files: one for its host, and one for each of its kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch_mlir import ir

from terrace.caching.objects import ObjectCache
from terrace.codegen import llvm_worker, targets
from terrace.codegen.assembling import Assembler
from terrace.codegen.llvm_text import respell_floats
from terrace.errors import CompileError
from terrace_dialects import bindings
from terrace_passes import pipeline
from terrace_passes.framework import finished_phase
from terrace_passes.vectorize.parts import separate


def to_llvm_ir(holder: ir.Operation) -> str:
    holder.verify()  # Translating invalid IR ends the process.
    return respell_floats(bindings.llvm_text_of(holder))


@contextmanager
def _calling_llvm() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CompileError(f"LLVM rejected the generated code: {error}") from error


def emit_objects(module: ir.Module, known: ObjectCache, dump_dir: Path | None) -> list[bytes]:
    """`module` has been through `llvm`, or through the phase at which its back end splits it."""
    machine = targets.for_llvm(pipeline.target_of(module))
    if finished_phase(module) != "llvm":
        return _emit_parts(module, known, machine)
    with _calling_llvm():
        text = to_llvm_ir(module.operation)
        if dump_dir is not None:
            _dump(text, machine, dump_dir)
        return [llvm_worker.compile_text(text, *machine)]


def _emit_parts(
    module: ir.Module, known: ObjectCache, machine: tuple[str, str, str]
) -> list[bytes]:
    parts = {known.key_of(part.digest, machine): part.module for part in separate(module)}
    found = known.fetch(parts)
    with Assembler(machine) as assembler:
        for key, part in parts.items():
            if key not in found:
                pipeline.lower(part)
                assembler.add(key, respell_floats(bindings.llvm_text_of(part.operation)))
        with _calling_llvm():
            made = assembler.finish()
    known.store(made)
    return [found.get(key) or made[key] for key in parts]


def _dump(text: str, description: tuple[str, str, str], folder: Path) -> None:
    machine = llvm_worker.target_machine(*description)
    code = llvm_worker.optimize(text, machine)
    (folder / "model.ll").write_text(str(code), "utf-8")
    (folder / "model.s").write_text(machine.emit_assembly(code), "utf-8")
