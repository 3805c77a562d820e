"""The conditions under which PyTorch traces: quietly, and assuming little about sizes."""

import functools
import io
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.fx.experimental._config as symbolic_config
from torch import _meta_registrations
from torch.utils import _pytree as pytree

from terrace.errors import TerraceError, UnsupportedError
from terrace.frontends.pytorch.aliasing import VIEW_OR_COPY
from terrace.frontends.pytorch.quantized import INSTEAD_OF_EAGER
from terrace.frontends.pytorch.registry import RULES
from terrace.frontends.pytorch.stand_ins import standing_in

TORCH_FOLDER = str(Path(torch.__file__).parent)


PLACE = "terrace.place"
"""Annotates a node with its module path, file and line, where the Python stack does not say."""
_CONVOLUTIONS = (f"aten.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
_CHOOSE_BY_STRIDES = {*VIEW_OR_COPY, *_CONVOLUTIONS, "aten.copy_"}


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


def _may_be_symbolic(kind: Any) -> bool:
    while kind.kind() in ("ListType", "OptionalType"):
        kind = kind.getElementType()
    return kind.kind() in ("SymIntType", "NumberType", "TensorType")


def _fixes_a_size(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a symbolic value is given for a parameter that takes only plain numbers."""
    parameters = op._schema.arguments
    given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
    return any(
        isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool)
        for p in parameters
        if not _may_be_symbolic(p.real_type)
        for leaf in pytree.tree_leaves(given.get(p.name))
    )


def _unguarded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = pytree.tree_leaves((args, kwargs))
        sizes = [n for x in leaves for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
        symbolic = next((n for n in sizes if isinstance(n, torch.SymInt)), None)
        if symbolic is None:
            return function(*args, **kwargs)
        with symbolic.node.shape_env.suppress_guards():
            return function(*args, **kwargs)

    return call


@contextmanager
def _without_kernel_guards() -> Iterator[None]:
    """Keep the branches inside PyTorch's own kernels from restricting the model's inputs.

    They choose strides and fast paths, with guards such as `batch == 1`. An op that has a rule
    stays whole, so all that the trace keeps of them is the result's shape, which the converter
    checks. Dropping the guards afterwards would be unsound: later branches in the model are
    decided by them, and leave no guard of their own.
    """
    plain = torch._ops.OpOverload.__call__
    unguarded = _unguarded(plain)

    def call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        family = str(op.overloadpacket)
        is_whole = str(op) in RULES and family != "aten._assert_scalar"
        is_free = (is_whole or family in _CHOOSE_BY_STRIDES) and not _fixes_a_size(op, args, kwargs)
        return (unguarded if is_free else plain)(op, *args, **kwargs)

    with (
        mock.patch.object(torch._ops.OpOverload, "__call__", call),
        mock.patch.object(torch.Tensor, "contiguous", _contiguous),
        mock.patch.object(_meta_registrations, "pooling_output_shape_pad_lr", _pooled_size),
    ):
        yield


def _contiguous(tensor: torch.Tensor, memory_format: Any = torch.contiguous_format) -> torch.Tensor:
    """The method leaves nothing in the graph when it has no work to do. The op always does."""
    return torch.ops.aten.contiguous.default(tensor, memory_format=memory_format)


def _pooled_size(
    size: Any, window: int, low: int, high: int, stride: int, dilation: int, ceil_mode: bool
) -> Any:
    """PyTorch's formula, without its branch on whether the last window starts in the padding."""
    reach = dilation * (window - 1) + 1
    slack = min(high - reach + stride - 1, -1) if ceil_mode else high - reach
    return (size + low + slack) // stride + 1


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
    try:
        with (
            quietly(),
            torch.no_grad(),
            standing_in(module),
            mock.patch.object(torch.backends.cudnn, "set_flags", _enable_cudnn),
            symbolic_config.patch(backed_size_oblivious=True),
            nullcontext() if guard_aliasing else _without_kernel_guards(),
        ):
            yield
    except (TerraceError, MemoryError):
        raise
    except Exception as error:
        ours = (TORCH_FOLDER, str(Path(__file__).parent), "<")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(ours)]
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
