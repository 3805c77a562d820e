"""Builds the runtime with zig, for both machines and against an old glibc. CMake runs this.

Each machine gets a folder with all that linking a model needs, so that only a linker runs then.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

GLIBC = "2.28"
MACHINES = ("x86_64", "aarch64")
STUBS = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libld.so.*")
C_FLAGS = "-std=gnu11 -O3 -g0 -fPIC -fvisibility=hidden -D_GNU_SOURCE -Wall -Wextra -Wconversion"


def sources(part: str) -> list[Path]:
    return sorted((Path(__file__).parent / part).glob("*.c"))


def archives(machine: str) -> dict[str, list[Path]]:
    """One of these is linked into each library. A GPU's host is always the compiling machine."""
    model = sources("model")
    if machine != platform.machine():
        return {"runtime": model}
    return {
        "runtime": model,
        "cuda_runtime": [x for x in model if x.name != "no_device.c"] + sources("cuda"),
        "emulator": sources("emulator") + [x for x in model if x.name == "half.c"],
    }


def build(machine: str, folder: Path, scratch: Path) -> None:
    def zig(*words: str | Path) -> None:
        caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(scratch))
        subprocess.run([str(files("ziglang") / "zig"), *words], env=caches, check=True)

    cc = ["cc", "-target", f"{machine}-linux-gnu.{GLIBC}", *C_FLAGS.split()]

    def compiled(source: Path) -> Path:
        code = scratch / f"{source.parent.name}_{source.stem}.o"
        unused = ["-Wno-unused-parameter"] * (source.parent.name == "emulator")
        zig(*cc, *unused, "-c", source, "-o", code)
        return code

    members = archives(machine)
    distinct = sorted({source for group in members.values() for source in group})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = dict(zip(distinct, pool.map(compiled, distinct), strict=True))
    for name, group in members.items():
        zig("ar", "rcs", folder / f"libterrace_{name}.a", *(objects[x] for x in group))

    # The C interface, which Python uses too. Zig's helper library would put its own functions in
    # the place of glibc's. The loader is never unloaded, as nothing would remove its fork handlers.
    loader = f"libterrace-{machine}.so"
    flags = ["-shared", "-rtlib=none", f"-Wl,--no-undefined,-z,nodelete,-soname,{loader}"]
    zig(*cc, *flags, *sources("loader"), "-o", folder.parent / loader)

    # For that link, zig has written libraries that only name glibc's symbols and their versions.
    for name in STUBS:
        (stub,) = scratch.rglob(name)
        shutil.copyfile(stub, folder / f"{name.partition('.')[0]}.stub")


def main(output: Path) -> None:
    for machine in MACHINES:
        shutil.rmtree(output / machine, ignore_errors=True)
        (output / machine).mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            build(machine, output / machine, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
