"""Checking a trial's outputs, and reporting a schedule that changes them, which none may."""

import shlex
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
from torch_mlir import ir

from terrace.errors import ResourceError
from terrace.loading.arrays import write_npz
from terrace_dialects import dtypes, program
from terrace_passes import pipeline

_ROUNDING = 1e-4
"""Of an output's largest value. Algorithms differ by about a hundredth of that."""


def are_close(ours: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> bool:
    """A narrow float may be off by its last places too, and an integer must be the same."""
    for name, right in expected.items():
        found, wide = ours[name].astype(np.float64), right.astype(np.float64)
        share = 0.0
        if dtypes.is_float(right.dtype):
            share = max(_ROUNDING, 4 * float(ml_dtypes.finfo(right.dtype).eps))
        allowed = share * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        if found.shape != wide.shape or not np.allclose(found, wide, 0, allowed, equal_nan=True):
            return False
    return True


def difference(ours: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> str | None:
    """Every bit counts, except those that tell one NaN from another."""
    for name, right in expected.items():
        found = ours[name]
        if found.shape != right.shape:
            return f"gives {name!r} the shape {found.shape}, not {right.shape}"
        bits = f"u{right.itemsize}"
        differs = (found.view(bits) != right.view(bits)) & ((found == found) | (right == right))
        if differs.any():
            return f"changes {differs.sum()} of the {right.size} elements of {name!r}"
    return None


def _write(modules: Mapping[str, ir.Module], feed: Mapping[str, np.ndarray], emulate: bool) -> str:
    folder, commands = Path(tempfile.mkdtemp(prefix="terrace-failure-")), []
    write_npz(inputs := folder / "inputs.npz", feed)
    for name, module in modules.items():
        pipeline.lower(module, "tile")  # Before that, stored results would replace its schedules.
        program.save(module, path := folder / f"{name}.mlir")
        words = ["terrace", "run", path, inputs, "-o", folder / f"{name}.npz"]
        commands.append(shlex.join([*map(str, words), *["--emulate"] * emulate]))
    return "\n  ".join(["To reproduce it, compare the results of:", *commands])


def warn(
    what: str, modules: Mapping[str, ir.Module], feed: Mapping[str, np.ndarray], emulate: bool
) -> None:
    """`modules` have been through `fuse`, and have their schedules."""
    try:
        advice = _write(modules, feed, emulate)
    except (OSError, ResourceError) as error:
        advice = f"Its IR could not be kept: {error}"
    message = f"{what}, so tuning leaves it out. This is a fault in Terrace. {advice}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
