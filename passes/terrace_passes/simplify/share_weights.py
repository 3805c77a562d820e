from collections import defaultdict

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, ops, program
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import stored_form
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass

_SAMPLES = 64


def _bits(weight: ops.WeightOp) -> np.ndarray:
    array = np.asarray(ops.known_value(Tensor(weight.result)))
    return array.view(f"u{array.dtype.itemsize}")


def _fingerprint(weight: ops.WeightOp) -> tuple[object, ...]:
    """From a few elements, since hashing all would take longer than the rest of the phase."""
    bits = _bits(weight)
    places = np.linspace(0, bits.size - 1, min(_SAMPLES, bits.size)).astype(np.int64)
    return Tensor(weight.result).type, bits.flat[places].tobytes()


def _merge_equal(weights: list[ops.WeightOp]) -> None:
    alike: dict[tuple[object, ...], list[ops.WeightOp]] = defaultdict(list)
    for weight in weights:
        earlier = alike[_fingerprint(weight)]
        equal = (x for x in earlier[-_SAMPLES:] if np.array_equal(_bits(x), _bits(weight)))
        if (first := next(equal, None)) is not None:
            weight.attributes["key"] = first.attributes["key"]
        else:
            earlier.append(weight)


def _as_table(panels: np.ndarray) -> np.ndarray:
    """`[panels, words, width, terms]`, with a row for each of its columns."""
    count, words, width, terms = panels.shape
    return panels.transpose(0, 2, 1, 3).reshape(count * width, words * terms)


def _rows_of_panels(panels: Tensor, shape: tuple[int, ...], op: ops.GatherOp) -> Tensor:
    (_, words, width, terms), (count, length) = shape, op.source.shape
    rows = ops.unsqueeze(ops.wrap_indices(op.indices, count, op.wrap), [-1])
    word, term = np.divmod(np.arange(length), terms)
    panel = rows / width
    first = (panel * (words * width) + (rows - panel * width)) * terms
    places = first + ops.constant(word * width * terms + term)
    return ops.gather(ops.reshape(panels, [panels.size]), places, 0, wrap=False)


@module_pass
def share_weights(module: ir.Module) -> None:
    """Store a tied weight once: an embedding is looked up in the panels of its output layer."""
    everything = bindings.walk(module.operation)
    products = (op for op in everything if isinstance(op, ops.MatmulOp) and op.packed)
    layers = defaultdict(list)
    for product in products:
        stored = product.right if (narrow := stored_form(product.right)) is None else narrow
        if isinstance(stored.producer, ops.WeightOp) and set(
            product.right.shape[: product.left.rank - 2]
        ) <= {1}:
            shape = (*stored.type.static_shape[product.left.rank - 2 :], 1)[:4]
            layers[product.shape[-1], stored.dtype].append((stored.producer, shape))

    def look_up_in_panels(op: ops.GatherOp) -> Tensor | None:
        """gather(w, i) -> gather(pack(transpose(w)), places(i))"""
        if not isinstance(op.source.producer, ops.WeightOp) or (op.axis, op.source.rank) != (0, 2):
            return None
        table = _bits(op.source.producer)
        for weight, shape in layers[len(table), op.source.dtype]:
            rows = _as_table(_bits(weight).reshape(shape))
            if np.array_equal(rows[: len(table), : table.shape[1]], table):
                return _rows_of_panels(Tensor(bindings.clone(weight, {}).result), shape, op)
        return None

    rewrite(module, {ops.GatherOp: look_up_in_panels})
    _merge_equal([op for op in bindings.walk(module.operation) if isinstance(op, ops.WeightOp)])
    program.drop_unused_weights(module)
