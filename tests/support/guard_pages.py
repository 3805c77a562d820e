"""Compiling so that a kernel which strays from any of its buffers ends the process."""

import os
import re
import shlex
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from terrace_passes.bufferize import plan_arena

SOURCE = Path(__file__).parents[1] / "runtime" / "guard_pages.c"


@contextmanager
def guard_pages():
    """With no arena, each tensor is allocated by itself."""
    wrapped = re.findall(r"^WRAPPER\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
    words = ["cc", "-fPIC", "-fvisibility=hidden", str(SOURCE)]
    words += [f"-Wl,--wrap={name}" for name in wrapped]
    with (
        mock.patch.dict(os.environ, CC=shlex.join(words)),
        mock.patch.object(plan_arena, "_plan_function"),
    ):
        yield
