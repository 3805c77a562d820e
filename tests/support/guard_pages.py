"""Compiling so that a kernel which strays from any of its buffers ends the process."""

import os
import re
import shlex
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
    words = ["cc", "-fPIC", "-fvisibility=hidden", str(SOURCE)]
    words += [f"-Wl,--wrap={name}" for name in wrapped]
    link = linking.link

    def guarded_link(objects, archive, machine):
        guards = {"CC": shlex.join(words)} if archive == linking.CPU_RUNTIME else {}
        with mock.patch.dict(os.environ, guards):
            return link(objects, archive, machine)

    with (
        tempfile.TemporaryDirectory() as cache,  # Its keys do not tell a guarded model from others.
        mock.patch.dict(os.environ, TERRACE_CACHE_DIR=cache),
        mock.patch.object(linking, "link", guarded_link),
        mock.patch.object(plan_arena, "_plan_function"),
    ):
        yield
