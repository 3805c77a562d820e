"""Keeping transformers' attention from assuming anything about the length of its queries.

It asks `q_length > 1 and attention_mask is None and is_causal`. The first part leaves a guard,
so that one compile could not serve both a prompt and a single token, though during export the
other parts always decide. While a model is traced, the function asks about the length last.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType


def _asks_length(condition: ast.expr) -> bool:
    return isinstance(condition, ast.Compare) and ast.unparse(condition.left) == "q_length"


@functools.cache
def _reordered(code: CodeType) -> CodeType:
    """Editing the installed source, unlike copying it, keeps whatever else that version does."""
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        return code
    tree = ast.increment_lineno(ast.parse("".join(lines)), first - 1)
    for node in ast.walk(tree):
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            node.values = [
                ast.Call(ast.Name("bool", ast.Load()), [part], []) if _asks_length(part) else part
                for part in sorted(node.values, key=_asks_length)
            ]
    module = compile(ast.fix_missing_locations(tree), code.co_filename, "exec")
    return next(item for item in module.co_consts if isinstance(item, CodeType))


@contextmanager
def asking_length_last() -> Iterator[None]:
    module = sys.modules.get("transformers.integrations.sdpa_attention")
    if (function := getattr(module, "sdpa_attention_forward", None)) is None:
        yield
        return
    function = inspect.unwrap(function)
    original, function.__code__ = function.__code__, _reordered(function.__code__)
    try:
        yield
    finally:
        function.__code__ = original
