"""From a lowered module to object files, with a share of the kernels for each core."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_mlir import ir

from terrace.codegen import llvm_worker, targets
from terrace.codegen.llvm_text import respell_floats
from terrace.errors import CompileError
from terrace.loading.native import usable_cores
from terrace_dialects import bindings
from terrace_passes.target import Target

_LEAST_SHARE = 150_000
"""Characters of IR. Less is compiled sooner than a process starts."""
_DEFINITION = re.compile(
    r"^define (?:internal )?([^\n]*\))[^\n]*\{\n(?:[^}\n][^\n]*\n|\n)*\}\n", re.M
)


def split(text: str, count: int) -> list[str]:
    """Modules of about equal size. Each defines some of the functions, and declares the others."""
    functions = list(_DEFINITION.finditer(text))
    sizes, owners = [0] * count, {}
    for function in sorted(functions, key=lambda found: -len(found[0])):
        owners[function.start()] = lightest = sizes.index(min(sizes))
        sizes[lightest] += len(function[0])

    def share(number: int) -> str:
        def keep(function: re.Match[str]) -> str:
            if owners[function.start()] == number:
                return function[0].replace("define internal", "define hidden", 1)
            return f"declare {'hidden ' * function[0].startswith('define internal')}{function[1]}\n"

        return _DEFINITION.sub(keep, text)

    return [share(number) for number in range(count) if sizes[number]]


def _compile_apart(text: str, machine: tuple[str, str, str]) -> bytes | None:
    """llvmlite holds one lock over all its calls, so threads alone would take turns."""
    command = [sys.executable, "-P", llvm_worker.__file__, *machine]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    except (OSError, TypeError):  # An embedded interpreter may have no executable.
        return None
    return done.stdout if done.returncode == 0 and done.stdout.startswith(b"\x7fELF") else None


def to_llvm_ir(holder: ir.Operation) -> str:
    holder.verify()  # Translating invalid IR ends the process.
    return respell_floats(bindings.llvm_text_of(holder))


def emit_objects(holder: ir.Operation, target: Target, dump_dir: Path | None) -> list[bytes]:
    machine = targets.for_llvm(target)
    try:
        text = to_llvm_ir(holder)
        if dump_dir is not None:
            _dump(text, machine, dump_dir)
        count = min(usable_cores(), len(text) // _LEAST_SHARE)
        own, *others = split(text, count) if count > 1 else [text]
        with ThreadPoolExecutor(max(count, 1)) as pool:
            pending = [pool.submit(_compile_apart, share, machine) for share in others]
            objects = [llvm_worker.compile_text(own, *machine)]
        return objects + [
            found.result() or llvm_worker.compile_text(share, *machine)
            for found, share in zip(pending, others, strict=True)
        ]
    except (RuntimeError, ValueError) as error:
        raise CompileError(f"LLVM rejected the generated code: {error}") from error


def _dump(text: str, description: tuple[str, str, str], folder: Path) -> None:
    machine = llvm_worker.target_machine(*description)
    code = llvm_worker.optimize(text, machine)
    (folder / "model.ll").write_text(str(code), "utf-8")
    (folder / "model.s").write_text(machine.emit_assembly(code), "utf-8")
