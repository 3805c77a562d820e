"""Linking a model's object code with the runtime, by a C compiler for its architecture."""

import os
import platform
import shlex
import subprocess
from functools import cache

from terrace.errors import CompileError, ResourceError
from terrace.loading.native import loader_name, runtime_file
from terrace.loading.scratch import scratch_folder

CPU_RUNTIME, CUDA_RUNTIME, EMULATOR = [
    f"libterrace_{name}.a" for name in ("runtime", "cuda_runtime", "emulator")
]
_C_FLAGS = ["-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE"]
_TRIAL = """#include <stdlib.h>
#ifndef __{machine}__
#error "this compiler is not for {machine}"
#endif
"""


def cross_compiler(machine: str) -> str | None:
    """What compiles the runtime for `machine`, or None if the one that CMake built will do."""
    default = None if machine == platform.machine() else f"{machine}-linux-gnu-gcc"
    return os.environ.get(f"CC_{machine}") or default


def _sources(part: str) -> list[str]:
    return [*_C_FLAGS, *map(str, sorted(runtime_file(part).glob("*.c")))]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _shared_library(machine: str, compiler: str | None, arguments: list[str]) -> bytes:
    name = compiler or os.environ.get("CC") or "cc"
    with scratch_folder() as scratch:
        library = scratch / "library.so"
        # Models share symbol names, so each binds to its own. An intrinsic that our LLVM does not
        # know passes for an ordinary function, so nothing may be left undefined.
        flags = ["-shared", "-o", str(library), "-pthread", "-lm", "-ldl"]
        flags += ["-Wl,-Bsymbolic", "-Wl,--no-undefined"]
        try:
            words = shlex.split(name)
            if not (done := _run([*words, *arguments, *flags])).returncode:
                return library.read_bytes()
            # Terrace is at fault only if this compiler can build something else for the machine.
            (trial := scratch / "trial.c").write_text(_TRIAL.format(machine=machine))
            if not (tried := _run([*words, "-fPIC", str(trial), *flags])).returncode:
                raise CompileError(f"linking failed:\n{done.stderr.strip()}")
            reason = tried.stderr.strip() or f"it ends with status {tried.returncode}"
        except (OSError, ValueError) as error:
            reason = str(error)
    package = f"gcc-{machine.replace('_', '-')}-linux-gnu" if compiler else "gcc"
    raise ResourceError(
        f"cannot run the C compiler {name!r}, which links models for {machine}: {reason}; install "
        f"one with its C library, such as Debian's {package}, or name it in "
        f"{f'CC_{machine}' if compiler else 'CC'}"
    )


def link(objects: list[bytes], archive: str, machine: str) -> bytes:
    compiler = cross_compiler(machine) if archive == CPU_RUNTIME else None
    prebuilt = ["-Wl,--whole-archive", str(runtime_file(archive)), "-Wl,--no-whole-archive"]
    with scratch_folder() as scratch:
        paths = [scratch / f"{number}.o" for number in range(len(objects))]
        for path, code in zip(paths, objects, strict=True):
            path.write_bytes(code)
        runtime = _sources("model") if compiler else prebuilt
        return _shared_library(machine, compiler, [*map(str, paths), *runtime])


@cache
def loader(machine: str, compiler: str | None) -> bytes:
    """The library that a C program links with."""
    name = loader_name(machine)
    if compiler is None:
        return runtime_file(name).read_bytes()
    return _shared_library(machine, compiler, [*_sources("loader"), f"-Wl,-soname,{name}"])
