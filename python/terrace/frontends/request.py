"""What the caller asked to compile, and what a frontend gives back."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace.errors import InputError
from terrace.loading import arrays
from terrace.loading.complex_ports import as_pairs
from terrace.loading.manifest import TensorSpec
from terrace.loading.state import checked_seed
from terrace.options import Dim, is_size
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import TensorType

_TRACED_SIZE = 64


@dataclass(frozen=True)
class Imported:
    module: ir.Module
    rebuild_result: Callable[[list[Any]], Any] | None = None
    """Puts outputs into the source's own container types, which a saved model cannot hold."""
    trace: Any = None
    """The frontend's record of the source's graph, and of the value that each tensor became."""


def _read_outputs(given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be a list of names, not {given!r}")
    if not names:
        raise InputError("outputs must name at least one tensor")
    return list(dict.fromkeys(names))


class Request:
    def __init__(
        self,
        source: Any,
        example_inputs: Any = None,
        example_kwargs: Mapping[str, Any] | None = None,
        shapes: Mapping[str, Sequence[int | str | Dim]] | None = None,
        constants: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        decompositions: Mapping[Any, Any] | None = None,
        state: Mapping[str, str] | None = None,
        seed: int | None = None,
    ) -> None:
        for name, given in (
            ("example_kwargs", example_kwargs),
            ("shapes", shapes),
            ("constants", constants),
            ("decompositions", decompositions),
            ("state", state),
        ):
            if given is not None and not isinstance(given, Mapping):
                raise InputError(
                    f"{name} must be a dict keyed by name, not a {type(given).__name__}"
                )
        if example_inputs is not None and not isinstance(example_inputs, tuple | list):
            example_inputs = (example_inputs,)
        self.source = source
        self.example_inputs = None if example_inputs is None else tuple(example_inputs)
        self.example_kwargs = dict(example_kwargs or {})
        self.symbols: dict[dims.Expr, Dim] = {}
        self.shapes = {
            name: self._read_shape(name, shape) for name, shape in (shapes or {}).items()
        }
        self.constants = dict(constants or {})
        self.outputs = None if outputs is None else _read_outputs(outputs)
        self.decompositions = dict(decompositions or {})
        self.state, self.seed = dict(state or {}), checked_seed(seed)
        self.repeats_layers = True
        """Whether a repeated layer may be imported once, which leaves gaps in the trace."""
        self.after_reading: Callable[[memoryview], None] = lambda content: None
        """It is given the bytes of an ONNX file."""
        self.before_reading: Callable[[str], None] = lambda name: None
        """It is told of each file beside the source that importing reads."""

    def _read_shape(self, name: str, shape: Any) -> Shape:
        if isinstance(shape, str) or not isinstance(shape, Sequence):
            raise InputError(f"shapes[{name!r}] must be a tuple of sizes, not {shape!r}")
        return tuple(self._read_dim(name, dim) for dim in shape)

    def _read_dim(self, name: str, given: Any) -> dims.Dim:
        if isinstance(given, str | Dim):
            dim = Dim(given) if isinstance(given, str) else given
            symbol = dims.symbol(dim.name)
            known = self.symbols.setdefault(symbol, dim)
            if known == Dim(dim.name):
                self.symbols[symbol] = dim
            elif dim not in (known, Dim(dim.name)):
                raise InputError(f"shapes describes {dim.name!r} in two ways: {known} and {dim}")
            return symbol
        if not is_size(given):
            raise InputError(
                f"shapes[{name!r}] holds {given!r}; a size is a whole number, or a name"
            )
        return int(given)

    def typical(self, dim: dims.Dim) -> int:
        """A size to trace with, where no example gives one."""
        if isinstance(dim, int):
            return dim
        given = self.symbols[dim]
        return given.typical or min(max(_TRACED_SIZE, given.min or 0), given.max or sys.maxsize)

    def check_input_names(self, names: Collection[str]) -> None:
        for argument, given in (("shapes", self.shapes), ("constants", self.constants)):
            for name in given:
                if name not in names:
                    known = ", ".join(map(repr, names)) or "none"
                    raise InputError(
                        f"{argument} names {name!r}, but the model's inputs are {known}"
                    )

    def shape_of(self, name: str, declared: Shape, may_free: bool = False) -> Shape:
        """An input's shape under `shapes`. Only with `may_free` can a fixed size change."""
        shape = self.shapes.get(name, declared)
        if len(shape) != len(declared):
            raise InputError(
                f"shapes[{name!r}] has {len(shape)} dimensions, but that input has shape {declared}"
            )
        for axis, (new, old) in enumerate(zip(shape, declared, strict=True)):
            if isinstance(old, int) and new != old and not may_free:
                raise InputError(
                    f"shapes[{name!r}] gives {new} for dimension {axis}, which is fixed at {old}"
                )
        return shape

    def constant_for(self, name: str, declared: TensorType, is_complex: bool = False) -> np.ndarray:
        """The type of a complex one is that of its pairs, and already follows `shapes`."""
        value = as_pairs(self.constants[name]) if is_complex else self.constants[name]
        array = arrays.as_input(value, TensorSpec(name, declared.dtype, ()))
        if not is_complex:
            declared = declared.with_shape(self.shapes.get(name, declared.shape))
        sizes = zip(declared.shape, array.shape, strict=False)
        if array.ndim != len(declared.shape) or any(
            isinstance(a, int) and a != b for a, b in sizes
        ):
            raise InputError(
                f"constants[{name!r}] has shape {array.shape}, but that input is {declared}"
            )
        return array.copy()
