"""An argument that is a key-value cache, which a call extends.

The library sees `{"layers": [{"keys": ..., "values": ...}, ...]}`, and callers may pass that too.
No cache at all means an empty one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from terrace.cache_objects import PARTS, fill, is_cache, is_empty, layers_of, unusual_feature
from terrace.errors import InputError
from terrace.loading import arrays, structure
from terrace.loading.manifest import TensorSpec
from terrace.loading.structure import Tree

_NOTHING = object()
"""Stands for a tensor of length 0, until the other inputs have shown its batch."""


def _as_tree(name: str, value: Any, layer_count: int) -> Any:
    if is_cache(value):
        if feature := unusual_feature(value):
            raise InputError(f"{name!r} must be a plain DynamicCache, without {feature}")
        if not is_empty(value):
            return {"layers": layers_of(value)}
    elif value is not None:
        return value
    return {"layers": [dict.fromkeys(PARTS, _NOTHING)] * layer_count}


def flatten_arguments(
    nesting: Tree, given: Mapping[str, Any], specs: Sequence[TensorSpec]
) -> list[Any]:
    """As in `structure`, with each cache as its tensors."""
    if "caches" not in nesting:
        return structure.flatten_arguments(nesting, given)
    trees = {
        name: _as_tree(name, given.get(name), len(layers))
        for name, layers in nesting["caches"].items()
    }
    values = structure.flatten_arguments(nesting, {**given, **trees})
    if not any(value is _NOTHING for value in values):
        return values
    sizes: dict[int | str, int] = {}
    for value, spec in zip(values, specs, strict=True):
        if value is not _NOTHING:
            array = value if hasattr(value, "shape") else arrays.as_input(value, spec)
            sizes.update(zip(spec.shape, array.shape, strict=False))

    def nothing(spec: TensorSpec) -> np.ndarray:
        batch, heads, _, width = (n if isinstance(n, int) else sizes.get(n, 1) for n in spec.shape)
        return np.empty((batch, heads, 0, width), spec.dtype)

    return [nothing(spec) if x is _NOTHING else x for x, spec in zip(values, specs, strict=True)]


def update(nesting: Tree, given: Mapping[str, Any], outputs: Sequence[Any]) -> list[Any]:
    """Extend each cache object in place, as the source does. It gives each, or else None."""

    def tensor(position: int) -> Any:
        output = outputs[position]
        return output if arrays.is_torch_tensor(output) else arrays.to_torch(output)

    return [
        fill(given[name], [{part: tensor(layer[part]) for part in PARTS} for layer in layers])
        if is_cache(given.get(name))
        else None
        for name, layers in nesting.get("caches", {}).items()
    ]
