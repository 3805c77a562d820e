"""What each access to memory in an emulated model would cost a GPU."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from terrace.errors import InputError
from terrace.loading.model import Model

_OPERATIONS = ("load", "store", "copy", "ldmatrix")
_Report = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64 * 10))
"""Gets a kernel's name, and the `totals` of runtime/emulator/statistics.c."""


@dataclass(frozen=True)
class Access:
    """One instruction, summed over every warp that ran it. A cp.async is two: global and shared."""

    kernel: str
    site: int
    """Rises with the instruction's place in its kernel."""
    kind: str
    """Such as "global load", "shared copy" or "shared ldmatrix"."""
    is_in_main_loop: bool
    """Whether it lies in a loop that holds a barrier, an mma.sync or a wgmma."""
    width: int
    """The bytes that a thread moves at once."""
    executions: int
    wavefronts: int
    """Passes through the banks of shared memory. Those beyond the ideal number are conflicts."""
    ideal_wavefronts: int
    sectors: int
    """Of 32 bytes of global memory, which is the least that a GPU moves."""
    needed_bytes: int


@contextmanager
def counting(emulator: ctypes.CDLL) -> Iterator[list[Access]]:
    """The list is filled at the end."""
    found: list[Access] = []

    def report(kernel: bytes, totals: Any) -> None:
        site, operation, is_shared, is_in_main_loop, *counts = totals.contents
        kind = f"{'shared' if is_shared else 'global'} {_OPERATIONS[operation]}"
        found.append(Access(kernel.decode(), site, kind, bool(is_in_main_loop), *counts))

    emulator.terrace_emulator_start_counting()
    try:
        yield found
    finally:
        emulator.terrace_emulator_stop_counting(_Report(report))


def count_accesses(model: Model, feed: Mapping[str, Any]) -> list[Access]:
    """Run the model once. No other thread may be calling it, or a copy of it, meanwhile."""
    model._open_library()
    gpu = model._manifest.targets[0].gpu
    if gpu is None or gpu.emulator is None:
        raise InputError("accesses can be counted only in a model compiled with emulate=True")
    # The loaded library is known by its path, even once its folder has gone.
    path = os.path.realpath(model._open_files()._files[gpu.emulator].name)
    with counting(ctypes.CDLL(path, os.RTLD_NOLOAD)) as found:
        model.run(feed)
    return found
