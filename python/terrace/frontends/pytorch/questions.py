"""Which of the questions that a trace asks about sizes become assumptions.

Each answer normally leaves a guard, which restricts the model's inputs. Dropping guards afterwards
would be unsound: later branches are decided by them, and leave no guard of their own. So a question
that cannot change a result is answered here without one.
"""

import ast
import contextlib
import functools
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from traceback import FrameSummary, walk_stack
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch import _meta_registrations
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from terrace.frontends.pytorch.aliasing import VIEW_OR_COPY
from terrace.frontends.pytorch.registry import RULES

TORCH_FOLDER = str(Path(torch.__file__).parent)
NOT_THE_MODEL = (f"{TORCH_FOLDER}/", str(Path(__file__).parent), contextlib.__file__, "<")
"""How the names of those files begin whose lines mean nothing to the model's author."""

_CONVOLUTIONS = (f"aten.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
_CHOOSE_A_METHOD = {*VIEW_OR_COPY, *_CONVOLUTIONS, "aten.copy_", "aten.cdist"}
"""Every branch in these gives the same values."""
_CHANGE_RANK_AT_ONE = {"aten.squeeze", "aten.squeeze_", "aten.squeeze_copy"}
_SHORTCUTS = {
    ("torchvision.transforms.functional", "resize"),
    ("torchvision.transforms.v2.functional._geometry", "resize_image"),
}
"""These ask whether sizes are equal only to skip work."""

_is_general = ContextVar("is_general", default=False)


@contextmanager
def on_the_general_path(is_on: bool = True) -> Iterator[None]:
    """For code that treats a size of 1 apart only to save work: it is told that no size is 1."""
    token = _is_general.set(is_on)
    try:
        yield
    finally:
        _is_general.reset(token)


def _general_answer(question: sympy.Basic) -> bool | None:
    """If it asks whether a size is 1, as `h * w == w` and `n < 2` do, a larger one's answer."""
    if not question.is_Relational or not question.free_symbols:
        return None
    left, right = (question := question.canonical).args
    if question.rel_op in ("==", "!="):
        factors = [set(sympy.Mul.make_args(side)) for side in (left, right)]
        is_multiple = factors[0] > factors[1] or factors[0] < factors[1]
        return question.rel_op == "!=" if right == 1 or is_multiple else None
    return {(">", 1): True, (">=", 2): True, ("<=", 1): False, ("<", 2): False}.get(
        (question.rel_op, right)
    )


def _is_open(env: ShapeEnv, question: sympy.Basic) -> bool:
    may_be_large = all(env.var_to_range[symbol].upper > 1 for symbol in question.free_symbols)
    return may_be_large and env._maybe_evaluate_static(question) is None


def _changes_no_value(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([target], ast.Call(ast.Attribute(source, "contiguous"))):
            return ast.unparse(target) == ast.unparse(source)
        case ast.Expr(ast.Call(function)):
            return ast.unparse(function).startswith(("warnings.warn", "logger.", "logging."))
    return False


@functools.lru_cache(64)
def _idle_conditions(source: str) -> set[int]:
    """The lines of the conditions whose `if` only warns, or only makes a tensor contiguous."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Code can be run from a file that holds other text too.
        return set()
    return {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and all(map(_changes_no_value, node.body + node.orelse))
        if not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test))
        for line in range(node.test.lineno, (node.test.end_lineno or 0) + 1)
    }


def _asker() -> FrameType | None:
    """The innermost frame of the model's own code, or of a library's that it calls."""
    for frame, _ in walk_stack(None):
        if frame.f_globals.get("__name__") == "terrace.frontends.pytorch.export":
            break
        if not frame.f_code.co_filename.startswith(NOT_THE_MODEL):
            return frame
    return None


@contextmanager
def answering(guard_aliasing: bool, fixing: list[FrameSummary]) -> Iterator[None]:
    """Guards name the model's line. `fixing` gets those of the guards that fix a size."""
    plain = ShapeEnv.evaluate_expr

    def evaluate(
        env: ShapeEnv, question: sympy.Basic, hint: Any = None, *rest: Any, **named: Any
    ) -> Any:
        if _is_general.get() and hint is not None:
            answer = _general_answer(question)
            if answer is not None and _is_open(env, question):
                return sympy.S(answer)
        asker = _asker() if question.free_symbols and not env._suppress_guards_tls() else None
        if asker is None:
            return plain(env, question, hint, *rest, **named)
        place = FrameSummary(asker.f_code.co_filename, asker.f_lineno, asker.f_code.co_name)
        if (asker.f_globals.get("__name__"), place.name) in _SHORTCUTS and question.is_Equality:
            return sympy.false
        source = "" if guard_aliasing else "".join(linecache.getlines(place.filename))
        count = len(env.guards)
        with env.suppress_guards() if place.lineno in _idle_conditions(source) else nullcontext():
            result = plain(env, question, hint, *rest, **named)
        for guard in env.guards[count:]:
            object.__setattr__(guard.sloc, "framework_loc", place)
            fixing.extend([place] if guard.expr.is_Equality and guard.expr.rhs.is_number else [])
        return result

    with (
        mock.patch.object(ShapeEnv, "evaluate_expr", evaluate),
        nullcontext() if guard_aliasing else _without_kernel_guards(),
    ):
        yield


def _may_be_symbolic(kind: Any) -> bool:
    while kind.kind() in ("ListType", "OptionalType"):
        kind = kind.getElementType()
    return kind.kind() in ("SymIntType", "NumberType", "TensorType")


def _given_symbols(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The types of the parameters that are given a symbolic number."""
    parameters = op._schema.arguments
    given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
    return [
        p.real_type
        for p in parameters
        for leaf in pytree.tree_leaves(given.get(p.name))
        if isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool)
    ]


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

    They choose strides and fast paths. An op that has a rule stays whole, so all that the trace
    keeps of them is the result's shape, which the converter checks. Any other op is decomposed
    along its general path, unless it computes with a size, as by dividing by `steps - 1`.
    """
    plain = torch._ops.OpOverload.__call__
    unguarded = _unguarded(plain)

    def call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        family, symbols = str(op.overloadpacket), _given_symbols(op, args, kwargs)
        is_whole = str(op) in RULES and family != "aten._assert_scalar"
        is_free = (is_whole or family in _CHOOSE_A_METHOD) and all(map(_may_be_symbolic, symbols))
        only_moves = op.namespace == "aten" and (not symbols or family == "aten.col2im")
        with on_the_general_path((is_free or only_moves) and family not in _CHANGE_RANK_AT_ONE):
            return (unguarded if is_free else plain)(op, *args, **kwargs)

    with (
        mock.patch.object(torch._ops.OpOverload, "__call__", call),
        mock.patch.object(torch.Tensor, "contiguous", _contiguous),
        mock.patch.object(torch.Tensor, "is_contiguous", _unguarded(torch.Tensor.is_contiguous)),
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
