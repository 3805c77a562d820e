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

Lower = Callable[[ir.Module, Observer], None]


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
            lower(module, stop)
    return module


def _write(module: ir.Module, name: str, folder: Path | None) -> str:
    """Gives the command."""
    folder = folder or Path(tempfile.mkdtemp(prefix="terrace-failure-"))
    program.save_weights(module, folder / "failure.safetensors")
    (folder / "failure.mlir").write_text(program.to_text(module), "utf-8")
    flag = f"--pass-pipeline=builtin.module({name})" if "," in name else f"--{name}"
    return shlex.join(["terrace-opt", str(folder / "failure.mlir"), flag])


def lower_or_leave_reproducer(
    module: ir.Module, lower: Lower, observer: Observer | None, folder: Path | None
) -> None:
    """A failed pass leaves the IR half changed, so the passes before it run again on a copy."""
    workspace, finished = Workspace.current(), list[Pass]()
    start, weights = module.operation.clone(ip=False), workspace.weights.copy()

    def count(done: Pass, module: ir.Module) -> None:
        finished.append(done)
        if observer:
            observer(done, module)

    try:
        lower(module, count)
    except PassFailure as failure:
        workspace.weights, text = weights, start.get_asm(enable_debug_info=True)
        try:
            earlier = _after(len(finished) - failure.passes_run, text, lower)
            advice = f"To reproduce it: {_write(earlier, failure.flag, folder)}"
        except (OSError, PassFailure) as error:
            advice = f"Its IR could not be kept: {error}"
        raise CompileError(f"{failure}\nThis is a fault in Terrace. {advice}") from failure
