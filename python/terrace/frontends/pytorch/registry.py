"""The table of importer rules.

A rule takes the node, then the op's arguments under their names in its schema, except that `self`
and `input` are both `x`. It must name every argument but those in `IGNORED`, so a signature that
changes in a new PyTorch is an error and never a misreading.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Operand, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

IGNORED = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "dtype")
"""They say where a result is stored, or what `Node.dtype` says as well."""


@dataclass(frozen=True)
class Node:
    dtype: DType
    """The type of the first result, after PyTorch's promotion."""

    def operand(self, value: Operand) -> Tensor:
        """A tensor or a number as the result's type. Half precision is computed in f32."""
        wide = dtypes.arithmetic_type(self.dtype)
        return ops.cast(value, wide) if isinstance(value, Tensor) else ops.as_tensor(value, wide)

    def rounded(self, value: Operand) -> Tensor:
        """The same for a kernel that first rounds its operands to the result's type."""
        if dtypes.is_small(self.dtype) or (isinstance(value, Tensor) and value.dtype == self.dtype):
            return self.operand(value)
        return ops.widen(ops.cast(self.operand(value), self.dtype))

    def in_f64(self, value: Operand) -> Tensor:
        """For a formula that would lose too much in the result's own type."""
        return ops.cast(self.operand(value), dtypes.F64)


RULES: dict[str, Callable[..., Any]] = {}


def rule(*names: str) -> Callable[[Function], Function]:
    """Register a rule for overloads such as `add.Tensor` or `torchvision::nms`.

    The namespace defaults to `aten`, and the overload to `default`.
    """

    def register(function: Function) -> Function:
        for name in names:
            namespace, _, name = name.rpartition("::")
            key = f"{namespace or 'aten'}.{name}{'' if '.' in name else '.default'}"
            assert key not in RULES, f"{key} has two rules"
            RULES[key] = function
        return function

    return register


def apply(name: str, node: Node, arguments: Mapping[str, Any]) -> Any:
    signature = inspect.signature(RULES[name])
    renamed = {"x" if key in ("self", "input") else key: value for key, value in arguments.items()}
    given = {k: v for k, v in renamed.items() if k in signature.parameters or k not in IGNORED}
    try:
        signature.bind(node, **given)
    except TypeError as error:
        raise NotSupported(f"its signature is not the one that Terrace knows: {error}") from None
    return RULES[name](node, **given)


def fixed(values: Sequence[Any], what: str) -> tuple[int, ...]:
    if not all(isinstance(value, int) for value in values):
        raise NotSupported(f"{what} must be fixed, not symbolic")
    return tuple(values)
