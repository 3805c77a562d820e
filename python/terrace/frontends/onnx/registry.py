"""The table of importer rules.

A rule mirrors its op. After the node, its positional parameters are the op's inputs, and its
keyword-only ones are attributes, with the specification's defaults. An attribute that a rule does
not name is refused, never ignored.

ONNX has no schemas for the ops of other domains, so there the annotations give the attributes'
types, and say which inputs may be omitted before others that may not.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import onnx

from terrace.frontends.onnx.branches import Branches
from terrace.frontends.onnx.budget import Budget
from terrace.frontends.onnx.containers import Value, as_tensor
from terrace.frontends.onnx.origins import NotConstant
from terrace_dialects import dtypes, limits, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""A later opset may change what an op means, so the rules must be checked against it first."""
MICROSOFT = "com.microsoft"
DOMAINS = {MICROSOFT: 1}
"""The domains besides the default one that have rules, and the newest opset of each."""

_ATTRIBUTE_TYPES: dict[Any, str] = {
    int: "INT",
    float: "FLOAT",
    str: "STRING",
    Sequence[int]: "INTS",
    Sequence[float]: "FLOATS",
    Sequence[str]: "STRINGS",
}


@dataclass(frozen=True)
class Node:
    """What a rule may need to know besides its inputs and attributes."""

    opset: int
    """Of the op's own domain."""
    output_count: int
    import_graph: Callable[[onnx.GraphProto, Sequence[Value]], list[Value]]
    """Build a subgraph on the given inputs, at the insertion point."""
    budget: Budget
    branches: Branches


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int
    takes_containers: bool = False

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def attribute_types(self) -> dict[str, str]:
        return {
            name: spelled
            for name, parameter in self._signature.parameters.items()
            for kind, spelled in _ATTRIBUTE_TYPES.items()
            if parameter.annotation in (kind, kind | None)
        }

    def check_attributes(self, names: Sequence[str]) -> None:
        parameters = self._signature.parameters
        for name in names:
            if name not in parameters or parameters[name].kind != inspect.Parameter.KEYWORD_ONLY:
                raise NotSupported(f"the attribute {name!r} is not supported")

    def apply(
        self, node: Node, inputs: list[Value | None], attributes: dict[str, Any]
    ) -> list[Value]:
        while inputs and inputs[-1] is None:
            inputs.pop()
        for position, value in enumerate(inputs):
            if value is not None and not self.takes_containers:
                as_tensor(value, f"input {position}")
        try:
            bound = self._signature.bind(node, *inputs, **attributes)
        except TypeError as error:
            raise IllFormed(f"its inputs or attributes do not fit the op: {error}") from None
        for name, value in bound.arguments.items():
            is_omitted = value is None or (isinstance(value, tuple) and None in value)
            parameter = self._signature.parameters[name]
            is_optional = parameter.default is None or parameter.annotation == Tensor | None
            if is_omitted and not is_optional:
                raise IllFormed(f"the input {name!r} is required")
        results = self.function(node, *inputs, **attributes)
        return [results] if isinstance(results, Value) else list(results)


RULES: dict[str, list[Rule]] = {}
"""By the ops' qualified names."""


def qualified(domain: str, op_type: str) -> str:
    return f"{domain}::{op_type}" if domain else op_type


def rule(
    *op_types: str, domain: str = "", since: int = 1, takes_containers: bool = False
) -> Callable[[Function], Function]:
    """Register the meaning of ops from opset `since`, until that of the next rule for them.

    Only a rule that `takes_containers` is given sequences and optionals.
    """
    assert not domain or domain in DOMAINS

    def register(function: Function) -> Function:
        for op_type in op_types:
            versions = RULES.setdefault(qualified(domain, op_type), [])
            assert all(other.since != since for other in versions), f"{op_type} has two rules"
            versions.append(Rule(function, since, takes_containers))
        return function

    return register


microsoft = partial(rule, domain=MICROSOFT)


def find_rule(name: str, opset: int) -> Rule | None:
    versions = [found for found in RULES.get(name, []) if found.since <= opset]
    return max(versions, key=lambda found: found.since, default=None)


def sizes(operand: Tensor | Sequence[int], what: str, most: int = 2 * limits.RANK) -> list[Dim]:
    """An attribute's or an input's integers, which may be known only when the model runs."""
    if not isinstance(operand, Tensor):
        limits.check(len(operand), most, f"a length of {{}} for {what}")
        return list(operand)
    expect(not dtypes.is_float(operand.dtype), f"{what} must be integers, not {operand.dtype}")
    if not operand.type.is_static:
        raise NotConstant(f"the length of {what}", operand.shape)
    limits.check(math.prod(operand.type.static_shape), most, f"a length of {{}} for {what}")
    return ops.read_sizes(operand)


def integers(operand: Tensor | Sequence[int], what: str) -> list[int]:
    """An attribute's or an input's integers, where they decide a rank or an axis."""
    found = sizes(operand, what)
    if any(isinstance(item, dims.Expr) for item in found):
        raise NotConstant(what, found)
    return [item for item in found if isinstance(item, int)]
