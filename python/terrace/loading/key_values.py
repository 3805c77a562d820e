"""An argument that is a transformers key-value cache, which a call extends.

The library sees `{"layers": [{"keys": ..., "values": ...}, ...]}`, and callers may pass that too.
No cache at all means an empty one.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.loading import arrays, structure
from terrace.loading.manifest import TensorSpec
from terrace.loading.structure import Tree

PARTS = ("keys", "values")

_NOTHING = object()
"""Stands for a tensor of length 0, until the other inputs have shown its batch."""


def cache_classes() -> Any:
    """None until transformers has been imported, before which nothing can be a cache."""
    return sys.modules.get("transformers.cache_utils")


def is_cache(value: object) -> bool:
    return cache_classes() is not None and isinstance(value, cache_classes().Cache)


def unusual_feature(cache: Any) -> str | None:
    """Other kinds of cache have state beside their tensors, such as a count of dropped tokens."""
    classes = cache_classes()
    kinds = [type(cache), *map(type, cache.layers if type(cache) is classes.DynamicCache else ())]
    unusual = [k.__name__ for k in kinds if k not in (classes.DynamicCache, classes.DynamicLayer)]
    return unusual[0] if unusual else "offloading" if cache.offloading else None


def is_empty(cache: Any) -> bool:
    """Before its first use a cache has no tensors, or ones with a single axis."""
    return all(layer.keys is None or tuple(layer.keys.shape) == (0,) for layer in cache.layers)


def layers_of(cache: Any) -> list[dict[str, Any]]:
    return [{part: getattr(layer, part) for part in PARTS} for layer in cache.layers]


def fill(cache: Any, layers: Sequence[Mapping[str, Any]]) -> Any:
    cache.layers += [cache_classes().DynamicLayer() for _ in layers[len(cache.layers) :]]
    for layer, parts in zip(cache.layers, layers, strict=False):
        layer.keys, layer.values = (parts[part] for part in PARTS)
        layer.is_initialized = layer.keys is not None
        layer.device = getattr(layer.keys, "device", None)
    return cache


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
