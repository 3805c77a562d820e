"""Compiling so that a kernel which strays from any of its buffers ends the process."""

import os
import platform
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from terrace.codegen import linking
from terrace_passes.bufferize import plan_arena

SOURCE = Path(__file__).parents[1] / "runtime" / "guard_pages.c"


@contextmanager
def guard_pages():
    """With no arena, each tensor is allocated by itself. Only CPU models are guarded."""
    wrapped = re.findall(r"^WRAPPER\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
    link = linking.link
    if link.__module__ == __name__:  # A test that asks for guards may be in a folder that has them.
        yield
        return

    def guarded_link(objects, archive, machine):
        if (archive, machine) != (linking.CPU_RUNTIME, platform.machine()):
            return link(objects, archive, machine)
        flags = [*linking.LINKER_FLAGS, *(f"--wrap={name}" for name in wrapped)]
        with mock.patch.object(linking, "LINKER_FLAGS", flags):
            return link([*objects, Path(cache, "guards.o").read_bytes()], archive, machine)

    with (
        tempfile.TemporaryDirectory() as cache,  # Its keys do not tell a guarded model from others.
        mock.patch.dict(os.environ, TERRACE_CACHE_DIR=cache),
        mock.patch.object(linking, "link", guarded_link),
        mock.patch.object(plan_arena, "_plan_function"),
    ):
        subprocess.run(
            ["cc", "-c", "-fPIC", "-fvisibility=hidden", SOURCE, "-o", f"{cache}/guards.o"],
            check=True,
        )
        yield
