"""Reading and filling transformers' cache objects, without importing that library."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

PARTS = ("keys", "values")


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
