"""Linking a model's object code with the runtime, by the system's C compiler."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import terrace
from terrace.errors import CompileError, ResourceError

CPU_RUNTIME, CUDA_RUNTIME, EMULATOR = ARCHIVES = [
    f"libterrace_{name}.a" for name in ("runtime", "cuda_runtime", "emulator")
]


def runtime_file(name: str) -> Path:
    # An editable install keeps what CMake built apart from the sources, so there may be two roots.
    for root in terrace.__path__:
        if (path := Path(root) / "native" / name).exists():
            return path
    raise ResourceError(f"Terrace's {name} is missing; install Terrace with pip to build it")


def link(objects: list[bytes], archive: str) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    runtime = runtime_file(archive)
    with tempfile.TemporaryDirectory(prefix="terrace-") as scratch:
        library = Path(scratch) / "model.so"
        sources = [Path(scratch) / f"{number}.o" for number in range(len(objects))]
        for source, code in zip(sources, objects, strict=True):
            source.write_bytes(code)
        command = [*compiler, "-shared", "-o", str(library), *map(str, sources)]
        command += [
            "-Wl,--whole-archive",
            str(runtime),
            "-Wl,--no-whole-archive",
            "-pthread",
            "-lm",
            "-ldl",
        ]
        # Models share symbol names, so each binds to its own. An intrinsic that our LLVM does not
        # know passes for an ordinary function, so nothing may be left undefined.
        command += ["-Wl,-Bsymbolic", "-Wl,--no-undefined"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ResourceError(
                f"cannot run the C compiler {compiler[0]!r}, which links models: {error.strerror}; "
                "install one, or name it in CC"
            ) from None
        if done.returncode:
            raise CompileError(f"linking failed:\n{done.stderr.strip()}")
        return library.read_bytes()
