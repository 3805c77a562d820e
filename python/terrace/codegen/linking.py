"""Linking a model's object code with the runtime, by zig's linker or by the user's C compiler.

`runtime/build.py` has built each machine's runtime, and stubs that stand for glibc 2.28.
"""

import hashlib
import os
import platform
import shlex
import subprocess
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from terrace.errors import CompileError, ResourceError
from terrace.loading.native import loader_name, runtime_file
from terrace.loading.scratch import scratch_folder

CPU_RUNTIME, CUDA_RUNTIME, EMULATOR = [
    f"libterrace_{name}.a" for name in ("runtime", "cuda_runtime", "emulator")
]
# Models share symbol names, so each binds to its own. An intrinsic that our LLVM does not know
# passes for an ordinary function, so nothing may be left undefined.
LINKER_FLAGS = ["-Bsymbolic", "--no-undefined"]
_C_FLAGS = ["-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE"]
_TRIAL = """#include <stdlib.h>
#ifndef __{machine}__
#error "this compiler is not for {machine}"
#endif
"""


def cross_compiler(machine: str) -> str | None:
    """What compiles the runtime for `machine`, or None if the installed one will do."""
    return os.environ.get(f"CC_{machine}") or None


def _native_compiler(machine: str) -> str | None:
    """What links with the installed runtime, or None if zig does."""
    return (machine == platform.machine() and os.environ.get("CC")) or None


@cache
def _installed_digest(machine: str) -> str:
    digest = hashlib.sha256()
    for path in [runtime_file(loader_name(machine)), *sorted(runtime_file(machine).iterdir())]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def identity(machine: str) -> tuple[str | None, ...]:
    """What decides the results of `link` and `loader`, apart from their arguments."""
    linker = _native_compiler(machine) or metadata.version("ziglang")
    return cross_compiler(machine), linker, _installed_digest(machine)


def _sources(part: str) -> list[str]:
    return [*_C_FLAGS, *map(str, sorted(runtime_file(part).glob("*.c")))]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def _link_by_zig(machine: str, inputs: list[str]) -> bytes:
    stubs = sorted(map(str, runtime_file(machine).glob("*.stub")))
    zig = str(resources.files("ziglang") / "zig")
    linker = [zig, "ld.lld", "-shared", "-o", "-", "--eh-frame-hdr", "--threads=1", *LINKER_FLAGS]
    done = subprocess.run(
        [*linker, "--whole-archive", *inputs, "--as-needed", *stubs], capture_output=True
    )
    if done.returncode:
        raise CompileError(f"linking failed:\n{done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _link_by_cc(name: str, variable: str, machine: str, inputs: list[str], scratch: Path) -> bytes:
    library = scratch / "library.so"
    flags = ["-shared", "-o", str(library), "-pthread", "-lm", "-ldl"]
    flags += [f"-Wl,{flag}" for flag in LINKER_FLAGS]
    try:
        words = shlex.split(name)
        if not (done := _run([*words, *inputs, *flags])).returncode:
            return library.read_bytes()
        # Terrace is at fault only if this compiler can build something else for the machine.
        (trial := scratch / "trial.c").write_text(_TRIAL.format(machine=machine))
        if not (tried := _run([*words, "-fPIC", str(trial), *flags])).returncode:
            raise CompileError(f"linking failed:\n{done.stderr.strip()}")
        reason = tried.stderr.strip() or f"it ends with status {tried.returncode}"
    except (OSError, ValueError) as error:
        reason = str(error)
    raise ResourceError(
        f"cannot run the C compiler {name!r}, which links models for {machine}: {reason}; name "
        f"another in {variable}, or unset {variable} to link with no C compiler"
    )


def link(objects: list[bytes], archive: str, machine: str) -> bytes:
    runtime = str(runtime_file(f"{machine}/{archive}"))
    with scratch_folder() as scratch:
        paths = [f"{scratch}/{number}.o" for number in range(len(objects))]
        for path, code in zip(paths, objects, strict=True):
            Path(path).write_bytes(code)
        if archive == CPU_RUNTIME and (compiler := cross_compiler(machine)):
            inputs = [*paths, *_sources("model")]
            return _link_by_cc(compiler, f"CC_{machine}", machine, inputs, scratch)
        if compiler := _native_compiler(machine):
            inputs = [*paths, "-Wl,--whole-archive", runtime, "-Wl,--no-whole-archive"]
            return _link_by_cc(compiler, "CC", machine, inputs, scratch)
        return _link_by_zig(machine, [*paths, runtime])


@cache
def loader(machine: str, compiler: str | None) -> bytes:
    """The library that a C program links with."""
    name = loader_name(machine)
    if compiler is None:
        return runtime_file(name).read_bytes()
    with scratch_folder() as scratch:
        inputs = [*_sources("loader"), f"-Wl,-soname,{name}"]
        return _link_by_cc(compiler, f"CC_{machine}", machine, inputs, scratch)
