"""From the torch dialect to ours, by applying each op's rule."""

from collections.abc import Sequence
from typing import Any

import torch
from torch_mlir import ir

from terrace.frontends.assembly import Refusals, Unknown
from terrace.frontends.pytorch import registry, rules  # noqa: F401  # Importing registers the rules.
from terrace.frontends.pytorch.sizes import Sizes, expression_of
from terrace.frontends.pytorch.torch_dialect import TorchFunction, Weight, is_size
from terrace.frontends.pytorch.types import dtype_of
from terrace.loading import arrays
from terrace_dialects import bindings, dims, dtypes, ops
from terrace_dialects.errors import NotSupported
from terrace_dialects.tensor import Tensor


def _holds_unknown(value: Any) -> bool:
    return value is Unknown or (isinstance(value, list) and any(map(_holds_unknown, value)))


class Converter:
    """Each torch value becomes a `Tensor`, a `Dim`, or the Python value that it spells."""

    def __init__(self, source: TorchFunction, sizes: Sizes) -> None:
        self._source, self._sizes = source, sizes
        self._values: dict[ir.Value, Any] = {}
        self.refusals = Refusals()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        block = bindings.body_of(self._source.function)
        self._values.update(zip(block.arguments, arguments, strict=True))
        *body, end = block.operations
        for op in body:
            operands = [self._values[operand] for operand in op.operands]
            position = bindings.get_attribute(op, "origin")
            origin = None if position is None else self._source.origins[position]
            name = str(origin.target) if isinstance(origin, torch.fx.Node) else bindings.op_name(op)
            results = None
            with self.refusals.importing(name.removesuffix(".default"), op.location):
                if not _holds_unknown(operands):
                    results = self._convert(op, origin, operands)
            padded = [*(results or []), *[Unknown] * len(op.results)]
            self._values.update(zip(op.results, padded, strict=False))
        return [self._values[operand] for operand in end.operands]

    def _convert(self, op: ir.OpView, origin: Any, operands: list[Any]) -> Sequence[Any] | None:
        if origin is None:
            return self._convert_glue(op, operands)
        if isinstance(origin, Weight):
            dtype_of(origin.tensor.dtype)
            return [ops.constant(arrays.from_torch(origin.tensor), name=origin.name)]
        if str(origin.target) in registry.RULES:
            return self._apply_rule(origin, operands)
        if not is_size(origin):
            raise NotSupported("this op is not implemented")
        return self._convert_size(origin.meta["val"])

    def _convert_glue(self, op: ir.OpView, operands: list[Any]) -> Sequence[Any]:
        """The ops that torch-mlir adds to spell arguments."""
        name = bindings.op_name(op).removeprefix("torch.")
        if name.startswith("constant."):
            return [bindings.get_attribute(op, "value")]
        if name == "prim.ListConstruct":
            return [operands]
        if name == "prim.ListUnpack":
            return operands[0]
        if name in ("prim.NumToTensor.Scalar", "aten.Int.bool", "aten.Float.bool"):
            return operands  # A number stays one, since it promotes types differently.
        raise NotSupported("this op is not implemented")

    def _convert_size(self, value: Any) -> Sequence[Any] | None:
        if isinstance(value, int | float):
            return [value]
        expression = expression_of(value)
        if not self._sizes.knows(expression):
            if self.refusals:
                return None
            raise NotSupported(
                f"the value {expression} depends on data in a way that is not supported"
            )
        if not isinstance(value, torch.SymFloat):
            return [self._sizes(expression)]
        numerator, denominator = (
            ops.as_tensor(n, dtypes.F64) for n in self._sizes.ratio(expression)
        )
        return [numerator / denominator]

    def _apply_rule(self, node: torch.fx.Node, operands: list[Any]) -> Sequence[Any]:
        schema, expected = node.target._schema, node.meta.get("val")
        listed = list(expected) if isinstance(expected, list | tuple) else [expected]
        typed = [item.dtype for item in listed if isinstance(item, torch.Tensor)]
        arguments = dict(
            zip((argument.name for argument in schema.arguments), operands, strict=True)
        )
        context = registry.Node(dtype_of(typed[0]) if typed else dtypes.I64)
        result = registry.apply(str(node.target), context, arguments)
        given = list(result) if isinstance(result, list | tuple) else [result]
        for user in node.users if len(schema.returns) > 1 else ():
            if user.args[1] >= len(given) and user.users:
                raise NotSupported(f"its result number {user.args[1]} is not supported")
        results = [self._adopt(ours, theirs) for ours, theirs in zip(given, listed, strict=False)]
        return (
            [results]
            if len(schema.returns) == 1 and isinstance(expected, list | tuple)
            else results
        )

    def _adopt(self, ours: Any, theirs: Any) -> Any:
        """Round a result to PyTorch's type for it, and learn the symbols that it introduces."""
        if not isinstance(ours, Tensor):
            if isinstance(theirs, torch.SymInt):
                self._sizes.bind(theirs, ours)
            return ours
        sizes = list(zip(ours.shape, theirs.shape, strict=False))
        differs = any(isinstance(b, int) and dims.equal(a, b) == 0 for a, b in sizes)
        if differs or ours.rank != theirs.ndim:
            raise NotSupported(
                f"this form gives {ours.type}, where PyTorch gives {list(theirs.shape)}"
            )
        for dim, size in sizes:
            self._sizes.bind(size, dim)
        return ops.cast(ours, dtype_of(theirs.dtype))
