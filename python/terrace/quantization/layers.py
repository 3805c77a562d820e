"""The layers that have weights to quantize, and which of them stay in float."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace.errors import InputError, UnsupportedError
from terrace_dialects import bindings, dtypes, locations, ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import decoded, is_known

# A smaller or narrower table saves nothing, and tends to hold positions or anchors.
_LEAST_TABLE, _LEAST_ROW = 2**14, 16


@dataclass(eq=False)
class Layer:
    op: ops.TensorOp
    kind: str
    source: Tensor
    """The activation, or an embedding's indices."""
    weights: Tensor
    obstacle: str = ""
    """Why it stays in float, if it does."""
    is_tied: bool = False
    """Whether another layer has the same weights. They are rounded alike, and stored once."""

    @property
    def names(self) -> list[str]:
        """Its own, and those of the ops that were folded into it."""
        return locations.source_names(self.op.location) or [self.kind]

    @property
    def array(self) -> np.ndarray:
        (array,) = decoded(self.weights) or []
        return array

    def is_named(self, pattern: str) -> bool:
        """A module's path also names what is inside it."""
        return any(
            f"{name}/".startswith((f"{pattern}/", f"{pattern}."))
            or fnmatchcase(f"{name}/", f"{pattern}[./]*")
            for name in self.names
        )

    def applied_to(self, source: Tensor, weights: Tensor) -> Tensor:
        operands = (weights, source) if self.kind == "embedding" else (source, weights)
        return self.op.rebuild(**dict(zip(self.op.FIELDS, operands, strict=False)))


def _as_layer(op: ir.OpView) -> Layer | None:
    if isinstance(op, ops.ConvOp):
        return Layer(op, "conv", op.source, op.weights)
    # An outer product gains nothing, and is how positions become the angles of rotary embeddings.
    if isinstance(op, ops.MatmulOp) and op.left.shape[-1] != 1:
        return Layer(op, "matmul", op.left, op.right)
    if isinstance(op, ops.GatherOp) and op.axis == 0 and is_known(table := op.source):
        shape = table.type.static_shape
        is_table = len(shape) == 2 and math.prod(shape) >= _LEAST_TABLE and shape[1] >= _LEAST_ROW
        return Layer(op, "embedding", op.indices, table) if is_table else None
    return None


def _obstacle(layer: Layer, main: ir.Block) -> str:
    if layer.weights.dtype != dtypes.F32:
        return f"it is in {layer.weights.dtype}"
    if layer.op.operation.block != main:
        return "it is inside a branch or a loop"
    return "" if np.isfinite(layer.array).all() else "its weights are not finite"


def _mark_ties(layers: Collection[Layer]) -> None:
    """An output layer's weights are by now a transposed copy of its embedding's."""
    users, products = Counter(x.weights for x in layers), defaultdict(list)
    for layer in layers:
        layer.is_tied = users[layer.weights] > 1
        if layer.kind == "matmul":
            products[layer.weights.shape[-1]].append(layer)
    for table in (layer for layer in layers if layer.kind == "embedding"):
        for product in products[table.weights.shape[0]]:
            if np.array_equal(product.array.squeeze(), table.array.T):
                table.is_tied = product.is_tied = True


def _patterns(keep_float: Any) -> list[str]:
    is_several = isinstance(keep_float, Iterable) and not isinstance(keep_float, str)
    patterns = list(keep_float) if is_several else [] if keep_float is None else [keep_float]
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise InputError(f"keep_float must be a list of names or patterns, not {keep_float!r}")
    return patterns


def _keep(layers: Collection[Layer], pattern: str) -> None:
    if not (named := [layer for layer in layers if layer.is_named(pattern)]):
        known = "".join(f"\n  {layer.names[0]}" for layer in layers)
        raise InputError(f"keep_float names {pattern!r}, but the model's layers are:{known}")
    for layer in named:
        layer.obstacle = "keep_float names it"


def find_layers(module: ir.Module, keep_float: Any) -> list[Layer]:
    layers = [
        layer
        for layer in map(_as_layer, bindings.walk(module.operation))
        if layer and is_known(layer.weights) and dtypes.is_float(layer.weights.dtype)
        if layer.array.size
    ]
    for layer in layers:
        layer.obstacle = _obstacle(layer, program.entry_function(module).entry_block)
    if all(layer.obstacle for layer in layers):
        why = "".join(f"; {x.names[0]!r} stays, since {x.obstacle}" for x in layers[:1])
        raise UnsupportedError(
            f"the model has no f32 convolution, matmul or embedding with weights to quantize{why}"
        )
    for pattern in _patterns(keep_float):
        _keep(layers, pattern)
    _mark_ties(layers)
    return layers
