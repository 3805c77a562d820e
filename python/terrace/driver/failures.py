"""Leaving the IR from which a pass's failure can be had again."""

import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch_mlir import ir

from terrace.errors import CompileError
from terrace_dialects import program
from terrace_dialects.workspace import Workspace
from terrace_passes.framework import Observer, Pass, PassFailure

Lower = Callable[[ir.Module, Observer | None, bool], None]
"""Its last argument says whether to verify after each pass."""


class _Reached(Exception):
    pass


def _after(passes: int, text: str, lower: Lower) -> ir.Module:
    module, seen = ir.Module.parse(text), list[Pass]()

    def stop(done: Pass, _: ir.Module) -> None:
        seen.append(done)
        if len(seen) == passes:
            raise _Reached

    if passes:
        with suppress(_Reached):
            lower(module, stop, False)
    return module


def _write(module: ir.Module, name: str, folder: Path | None) -> str:
    """Gives the command."""
    folder = folder or Path(tempfile.mkdtemp(prefix="terrace-failure-"))
    program.save_weights(module, folder / "failure.safetensors")
    (folder / "failure.mlir").write_text(program.to_text(module), "utf-8")
    flag = f"--pass-pipeline=builtin.module({name})" if "," in name else f"--{name}"
    return shlex.join(["terrace-opt", str(folder / "failure.mlir"), flag])


def _first_failure(text: str, lower: Lower) -> tuple[PassFailure, int] | None:
    """With the number of passes before it, when each is verified."""
    finished = list[Pass]()
    try:
        lower(ir.Module.parse(text), lambda done, _: finished.append(done), True)
    except PassFailure as failure:
        return failure, len(finished) - failure.passes_run
    return None


def lower_or_leave_reproducer(
    module: ir.Module, lower: Lower, observer: Observer | None, folder: Path | None
) -> None:
    """A failure may come well after the pass at fault, so the passes run again on a copy.

    Whoever observes the passes gets IR that has been verified.
    """
    workspace = Workspace.current()
    start, weights = module.operation.clone(ip=False), workspace.weights.copy()
    try:
        lower(module, observer, observer is not None)
    except PassFailure as noticed:
        workspace.weights, text = weights.copy(), start.get_asm(enable_debug_info=True)
        failure, advice = noticed, "It did not happen a second time."
        if found := _first_failure(text, lower):
            (failure, passes), workspace.weights = found, weights
            try:
                earlier = _after(passes, text, lower)
                advice = f"To reproduce it: {_write(earlier, failure.flag, folder)}"
            except (OSError, PassFailure) as error:
                advice = f"Its IR could not be kept: {error}"
        raise CompileError(f"{failure}\nThis is a fault in Terrace. {advice}") from failure
