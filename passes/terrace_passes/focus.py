"""The source op that a pass is working on, for the message if that pass fails."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from torch_mlir import ir

from terrace_dialects import locations

Op = TypeVar("Op", bound=ir.OpView)

_current: ContextVar[ir.Location | None] = ContextVar("focus", default=None)


@contextmanager
def on(location: ir.Location) -> Iterator[None]:
    """An exception leaves the focus where it was raised. A kernel's own ops have no location."""
    outer = _current.get()
    _current.set(outer if isinstance(location, ir.UnknownLoc) else location)
    yield
    _current.set(outer)


def each(ops: Iterable[Op]) -> Iterator[Op]:
    for op in ops:
        with on(op.location):
            yield op


def take() -> str:
    location = _current.get()
    _current.set(None)
    return "" if location is None else locations.describe(location)
