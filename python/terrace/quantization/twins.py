"""A quantized twin for each layer. They stand beside the float ones, and later replace them."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch_mlir import ir

from terrace.quantization.activations import Activation, moved_by
from terrace.quantization.encodings import Encoding, table_smoothing
from terrace.quantization.layers import Layer
from terrace.quantization.ranges import STEPS, weight_levels
from terrace_dialects import bindings, locations, ops
from terrace_dialects.dtypes import F32, U8
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import before, has_one_use


def _after(tensor: Tensor) -> ir.InsertionPoint:
    op = tensor.producer
    return (
        ir.InsertionPoint.after(op) if op else ir.InsertionPoint.at_block_begin(tensor.value.owner)
    )


def _levels_location(tensor: Tensor) -> ir.Location:
    """Named after the op that gives it, or for an input, after one that reads it."""
    op = tensor.producer or bindings.users(tensor.value)[-1]
    name = next(iter(locations.source_names(op.location)), "")
    return locations.source_location(f"{name}:{'levels' if tensor.producer else 'input'}")


def _row_ranges(x: Tensor) -> tuple[Tensor, Tensor]:
    low = ops.minimum(ops.reduce("min", x, [-1]), 0)
    high = ops.maximum(ops.reduce("max", x, [-1]), 0)
    scale = ops.select(ops.equal(low, high), 1, (high - low) / STEPS)
    return scale, ops.quantize(-low, scale, ops.constant(0, U8))


def _parameters(x: Tensor, encoding: Encoding) -> tuple[Tensor, Tensor]:
    if (fixed := encoding.range) is None:
        return _row_ranges(x)
    return ops.constant(fixed.scale, F32), ops.constant(fixed.zero_point, U8)


def _scaled(x: Tensor, by_channel: np.ndarray) -> Tensor:
    return x * ops.constant(by_channel.reshape((1,) * (x.rank - 1) + (-1,)), F32, "smoothing")


def _rounded(activation: Activation, encoding: Encoding) -> dict[Tensor, Tensor]:
    """Each of its tensors, as it is read back from its levels."""
    levels, rounded = dict[Tensor, Tensor](), dict[Tensor, Tensor]()
    for tensor in activation.tensors:
        op = tensor.producer
        is_moved = bool(moved_by(op)) and not activation.is_private
        with _after(tensor), op.location if op and is_moved else _levels_location(tensor):
            x = tensor if encoding.factors is None else _scaled(tensor, 1 / encoding.factors)
            scale, zero_point = _parameters(x, encoding)
            if isinstance(op, ops.TensorOp) and is_moved:
                changes = dict(zip(op.FIELDS, map(levels.get, moved_by(op)), strict=False))
                if isinstance(op, ops.PadOp):
                    changes["fill"] = ops.quantize(op.fill, scale, zero_point)
                levels[tensor] = op.rebuild(**changes)
            else:
                levels[tensor] = ops.quantize(x, scale, zero_point)
            rounded[tensor] = ops.dequantize(levels[tensor], scale, zero_point)
    return rounded


def _rounded_weights(layer: Layer, factors: np.ndarray | None) -> Tensor:
    array, is_table = layer.array, layer.kind == "embedding"
    if factors is not None:
        array = array / factors if is_table else array * factors[:, None]
    levels, scales = weight_levels(array, 0 if is_table else -1)
    name = ops.weight_name(layer.weights)
    return ops.dequantize(
        ops.constant(levels, name=name), ops.constant(scales, name=f"{name}.scale")
    )


def bias_of(layer: Layer) -> tuple[ir.OpView, Tensor] | None:
    """The sum that follows the layer, and its constant of one number for each channel."""
    result = layer.op.tensor
    user = bindings.users(result.value)[0] if has_one_use(result) else None
    if layer.kind == "embedding" or not isinstance(user, ops.BinaryOp) or user.kind != "add":
        return None
    bias = user.right if user.left == result else user.left
    fits = bias.shape == (1,) * (result.rank - 1) + result.shape[-1:]
    return (user, bias) if fits and ops.is_constant(bias) else None


class Twins:
    def __init__(self, layers: Sequence[Layer], encodings: Mapping[Activation, Encoding]) -> None:
        self._others = [reader for activation in encodings for reader in activation.others]
        self._rounded = dict[Tensor, Tensor]()
        for activation, encoding in encodings.items():
            self._rounded |= _rounded(activation, encoding)
        self.factors = {x: own.factors for each, own in encodings.items() for x in each.layers}
        self.factors |= {x: table_smoothing(x) for x in layers if x.kind == "embedding"}
        self._weights = dict[tuple[Tensor, str], Tensor]()
        self.results = {layer: self._twin(layer) for layer in layers}

    def _twin(self, layer: Layer) -> Tensor:
        factors, source = self.factors[layer], self._rounded.get(layer.source, layer.source)
        with before(layer.op):
            if (key := (layer.weights, layer.kind)) not in self._weights:
                self._weights[key] = _rounded_weights(layer, factors)
            result = layer.applied_to(source, self._weights[key])
            if layer.kind == "embedding" and factors is not None:
                return _scaled(result, factors)
            return result

    def take_over(self, offsets: Mapping[Layer, np.ndarray]) -> None:
        """`offsets` are taken from the layers' biases. The float ops are left without users."""
        for layer, offset in offsets.items():
            if found := bias_of(layer):
                user, bias = found
                with before(user):
                    corrected = ops.known_value(bias) - offset
                    new = ops.constant(corrected, F32, ops.weight_name(bias))
                bindings.substitute(user, {bias.value: new.value})
        for user, tensor in self._others:
            bindings.substitute(user, {tensor.value: self._rounded[tensor].value})
        for layer, result in self.results.items():
            layer.op.result.replace_all_uses_with(result.value)
