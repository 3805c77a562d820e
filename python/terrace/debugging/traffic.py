"""How well each kernel uses shared and global memory, from a run on the emulator."""

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrace.loading.accesses import Access, count_accesses
from terrace.loading.model import load

_SECTOR_BYTES = 32


@dataclass(frozen=True)
class Banks:
    passes: int
    """Through the banks of shared memory."""
    conflicts: int
    """The passes that a perfect layout would not need."""


@dataclass(frozen=True)
class Coalescing:
    needed_bytes: int
    moved_bytes: int
    """Those of the sectors that each warp's instruction touches. A cache may hold some of them."""
    widths: list[int]
    """The bytes that a thread moves at once, in the order of how much is moved that way."""


@dataclass(frozen=True)
class Traffic:
    main_loop_banks: Banks
    banks: Banks
    loads: Coalescing
    stores: Coalescing


class _Machine(ctypes.Structure):
    """The start of `terrace_emulated_machine`, in runtime/emulator/emulator.h."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("driver_version", "devices", "capability"))


def _banks(accesses: Sequence[Access]) -> Banks:
    passes = sum(x.wavefronts for x in accesses)
    return Banks(passes, passes - sum(x.ideal_wavefronts for x in accesses))


def _coalescing(accesses: Sequence[Access]) -> Coalescing:
    needed = defaultdict[int, int](int)
    for access in accesses:
        needed[access.width] += access.needed_bytes
    widths = sorted(filter(needed.get, needed), key=lambda width: -needed[width])
    moved = _SECTOR_BYTES * sum(x.sectors for x in accesses)
    return Coalescing(sum(needed.values()), moved, widths)


def _traffic(accesses: Sequence[Access]) -> Traffic:
    shared = [x for x in accesses if x.kind.startswith("shared")]
    return Traffic(
        main_loop_banks=_banks([x for x in shared if x.is_in_main_loop]),
        banks=_banks(shared),
        loads=_coalescing([x for x in accesses if x.kind in ("global load", "global copy")]),
        stores=_coalescing([x for x in accesses if x.kind == "global store"]),
    )


def measure_traffic(
    emulator: Path, architecture: str, feed: Mapping[str, Any]
) -> dict[str, Traffic]:
    """Of each kernel that runs. It leaves `emulator`, in a model's folder, playing this GPU."""
    # A model chooses the forms of its kernels as it loads, so the GPU must change before that.
    machine = _Machine.in_dll(ctypes.CDLL(str(emulator)), "terrace_emulated_machine")
    machine.capability = int(architecture.removeprefix("sm_"))
    by_kernel = defaultdict[str, list[Access]](list)
    with load(emulator.parent) as model:
        for access in count_accesses(model, feed):
            by_kernel[access.kernel].append(access)
    return {name: _traffic(accesses) for name, accesses in by_kernel.items()}
