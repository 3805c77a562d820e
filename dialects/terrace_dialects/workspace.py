"""The ambient state of one compilation, entered with `with` like MLIR's own context."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Self

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.definition import TerraceDialect
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_dialects.weights import Weights

_current: ContextVar["Workspace"] = ContextVar("workspace")


class Workspace:
    """An MLIR context with our dialect loaded, the weights, and a supply of new symbols."""

    def __init__(self) -> None:
        self.context = bindings.new_context()
        self.weights = Weights()
        self.seed: Tensor | None = None
        """What random ops draw from, while the entry function is being built."""
        self.symbol_count = 0
        with self.context:
            TerraceDialect.load()

    def __enter__(self) -> Self:
        self._entered = ExitStack()
        self._entered.enter_context(self.context)
        self._entered.enter_context(ir.Location.unknown())
        self._entered.callback(_current.reset, _current.set(self))
        self._entered.callback(bindings.forget)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.close()

    @staticmethod
    def current() -> "Workspace":
        return _current.get()

    @contextmanager
    def borrowed_weights(self) -> Iterator[None]:
        """For work on another module, which may add weights and drop them."""
        weights, self.weights = self.weights, self.weights.copy()
        try:
            yield
        finally:
            self.weights = weights

    def new_symbol(self, *, signed: bool = False) -> dims.Expr:
        self.symbol_count += 1
        return dims.data_symbol(self.symbol_count - 1, signed=signed)
