"""The conditions under which PyTorch traces: quietly, and assuming little about sizes."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from unittest import mock

import torch
import torch.fx.experimental._config as symbolic_config

from terrace.errors import TerraceError, UnsupportedError
from terrace.frontends.pytorch import whole_resizes
from terrace.frontends.pytorch.quantized import INSTEAD_OF_EAGER
from terrace.frontends.pytorch.questions import NOT_THE_MODEL, answering
from terrace.frontends.pytorch.stand_ins import standing_in

PLACE = "terrace.place"
"""Annotates a node with its module path, file and line, where the Python stack does not say."""


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch warns of its own deprecations, and prints whole graphs beside its exceptions."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _enable_cudnn(is_enabled: bool) -> tuple[bool]:
    """Export's own way also reads `allow_tf32`, which raises once `fp32_precision` has been set."""
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(is_enabled)
    return (was_enabled,)


@contextmanager
def tracing(guard_aliasing: bool, module: torch.nn.Module | None = None) -> Iterator[None]:
    """Without size-oblivious reasoning, a size that is 1 in the example would stay 1 for good.

    A trace keeps PyTorch's choices between a view and a copy, which follow from strides. A model
    that can tell the two apart needs `guard_aliasing`, which keeps every guard.
    """
    fixing: list[traceback.FrameSummary] = []
    try:
        with (
            quietly(),
            torch.no_grad(),
            standing_in(module),
            whole_resizes.under_export(),
            mock.patch.object(torch.backends.cudnn, "set_flags", _enable_cudnn),
            symbolic_config.patch(backed_size_oblivious=True),
            answering(guard_aliasing, fixing),
        ):
            yield
    except (TerraceError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not x.filename.startswith(NOT_THE_MODEL)] or fixing[:1]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise UnsupportedError(
            f"torch.export cannot trace the model{place}: {explain(error)}"
        ) from error


def explain(error: Exception) -> str:
    """What went wrong, and what to try."""
    reason = str(error).strip().partition("\n\n")[0]
    if pinned := re.search(r"You marked (\S+) as dynamic but .* constant \((\d+)\)", reason):
        return (
            f"its code fixes {pinned[1]} at {pinned[2]}, as int(size) and range(size) do; "
            "compute with the size as it is, or give it as a number in `shapes`"
        )
    if "data-dependent" in reason or "DataDependent" in type(error).__name__:
        return (
            "Python code needs a value that depends on data. Use torch.where or torch.cond for a "
            "branch, and torch.while_loop for a loop, or state the outcome with torch._check. "
            f"PyTorch says: {reason.splitlines()[0]}"
        )
    if re.search(r"quantized nyi|kernel for quantized\.", reason):
        return INSTEAD_OF_EAGER
    if "UnsupportedOperator" in type(error).__name__ or re.search("fake impl|data pointer", reason):
        return f"{reason}\nGive the op a decomposition, in terrace.Options(decompositions=...)."
    return (
        f"{reason}\nCheck that the module runs on the example inputs, or compile its ONNX export."
    )
