"""How complex tensors pass through the importer.

An op with a complex operand or result takes its rule from a second table, the namespace `complex`.
Such a rule gets each complex tensor as a `Complex`, and `Node.dtype` is the type of a part. It may
give a `Complex` or a `Tensor`, which becomes PyTorch's kind as it would in a cast.

Inputs, outputs, states and the values of branches and loops are real, with a last axis of 2.
PyTorch's lazy conjugates need nothing of their own: a graph says `_conj` wherever a value changes.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from terrace.frontends.pytorch.registry import RULES, Function, rule
from terrace.frontends.pytorch.types import dtype_of
from terrace_dialects import dtypes
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor, TensorType

_PART_TYPES = {torch.complex64: dtypes.F32, torch.complex128: dtypes.F64}

TAKE_COMPLEX: set[Callable[..., Any]] = set()
"""The rules of the first table that serve the complex forms too."""


def complex_rule(*names: str) -> Callable[[Function], Function]:
    """Register a rule for the complex forms of ATen ops whose real forms have their own rules."""
    return rule(*(f"complex::{name}" for name in names))


def real_or_complex(*names: str) -> Callable[[Function], Function]:
    """Register one rule for all the forms of some ATen ops."""

    def register(function: Function) -> Function:
        TAKE_COMPLEX.add(function)
        return rule(*names)(function)

    return register


def is_complex(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor)
    return value.is_complex() if is_tensor else isinstance(value, Complex | complex)


def rule_name(node: torch.fx.Node, operands: list[Any]) -> str:
    name = str(node.target)
    values = pytree.tree_leaves((operands, node.meta.get("val")))
    if RULES[name] in TAKE_COMPLEX or not any(map(is_complex, values)):
        return name
    if (own := f"complex.{name.removeprefix('aten.')}") not in RULES:
        raise NotSupported("this op is not implemented for complex numbers")
    return own


def part_type(dtype: torch.dtype) -> DType:
    """A real type is its own."""
    return _PART_TYPES[dtype] if dtype in _PART_TYPES else dtype_of(dtype)


def stored_type(shape: Shape, dtype: torch.dtype) -> TensorType:
    return TensorType((*shape, 2) if dtype.is_complex else shape, part_type(dtype))


def stored(value: Any) -> Any:
    return value.stacked() if isinstance(value, Complex) else value


def loaded(value: Any, theirs: Any) -> Any:
    """The reverse of `stored`, for what PyTorch traced as `theirs`."""
    return Complex.unstacked(value) if isinstance(value, Tensor) and is_complex(theirs) else value


def describe(inputs: Iterable[torch.fx.Node], outputs: Iterable[torch.fx.Node]) -> dict[str, Any]:
    """The entries that say which ports are complex, for a model's structure."""
    found = {
        key: [at for at, node in enumerate(nodes) if is_complex(node.meta.get("val"))]
        for key, nodes in (("complex_inputs", inputs), ("complex_outputs", outputs))
    }
    return {key: positions for key, positions in found.items() if positions}
