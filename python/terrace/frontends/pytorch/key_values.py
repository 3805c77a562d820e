"""Tracing a model that takes or gives a transformers key-value cache.

Export takes only containers that torch can flatten, so a cache is made one while it runs. It has
no way to change an argument that is a container, so the model must also return the cache.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils import _pytree as pytree

from terrace import cache_objects
from terrace.cache_objects import is_cache
from terrace.errors import TerraceError, UnsupportedError
from terrace.frontends.pytorch import calling, devices
from terrace.frontends.request import Request
from terrace_dialects.shapes import dims

_ARGUMENT = "_terrace_argument"
"""The attribute by which a cache among the results is known as the one that was passed in."""


def _check_is_plain(cache: Any) -> None:
    if feature := cache_objects.unusual_feature(cache):
        raise UnsupportedError(
            f"a key-value cache with {feature} cannot be an argument; use terrace.generation, or a "
            "DynamicCache whose layers keep every token, or pass use_cache=False"
        )


def _flatten(cache: Any) -> tuple[list[Any], str | None]:
    _check_is_plain(cache)
    return [cache_objects.layers_of(cache)], getattr(cache, _ARGUMENT, None)


def _flatten_with_keys(cache: Any) -> tuple[list[Any], str | None]:
    (layers,), argument = _flatten(cache)
    return [(pytree.GetAttrKey("layers"), layers)], argument


def _unflatten(children: Any, argument: str | None) -> Any:
    (layers,) = children
    cache = cache_objects.fill(cache_objects.cache_classes().DynamicCache(), layers)
    if argument is not None:
        setattr(cache, _ARGUMENT, argument)
    return cache


def _length(layer: Any) -> Any:
    """The original asks whether the length is 0, which would fix the answer for every call."""
    return layer.keys.shape[-2] if layer.is_initialized and layer.keys.ndim > 1 else 0


@contextmanager
def flattening() -> Iterator[None]:
    if (classes := cache_objects.cache_classes()) is None:
        yield
        return
    node = pytree.NodeDef(classes.DynamicCache, _flatten, _unflatten, _flatten_with_keys)
    with mock.patch.object(classes.DynamicLayer, "get_seq_length", _length):
        # The table is put back by hand, since tracing may add other types to it.
        original = pytree.SUPPORTED_NODES.get(node.type)
        pytree.SUPPORTED_NODES[node.type] = node
        try:
            yield
        finally:
            del pytree.SUPPORTED_NODES[node.type]
            pytree.SUPPORTED_NODES.update({node.type: original} if original else {})


def _empty_layers(module: torch.nn.Module, request: Request, key: int | str) -> list[Any]:
    """A new cache has no sizes yet. Running the model once shows them."""
    leaves, layout = pytree.tree_flatten((request.example_inputs or (), request.example_kwargs))
    args, kwargs = pytree.tree_unflatten(devices.own_tensors(leaves, module), layout)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with torch.no_grad():
            torch.func.functional_call(module, buffers, args, kwargs)
    except (TerraceError, MemoryError):
        raise
    except Exception as error:
        raise UnsupportedError(f"the model fails on its example inputs: {error}") from error
    cache = args[key] if isinstance(key, int) else kwargs[key]
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x[..., :0, :], cache_objects.layers_of(cache)
    )


def _batch_of(arguments: Mapping[str, Any], request: Request) -> dims.Dim | None:
    others = {name: value for name, value in arguments.items() if not is_cache(value)}
    named = zip(calling.leaf_names([], [], others), pytree.tree_leaves(others), strict=True)
    for name, value in named:
        if hasattr(value, "__dlpack__") and name not in request.constants:
            return next(iter(request.shapes.get(name, value.shape)), None)
    return None


def with_growing_caches(module: torch.nn.Module, request: Request) -> Request:
    """Unless `shapes` says otherwise, a cache has any length, and the first input's batch."""
    args, kwargs = list(request.example_inputs or ()), dict(request.example_kwargs)
    if not caches_in((args, kwargs)):
        return request
    names = calling.parameter_names(module, len(args))
    arguments = dict(zip(names, args, strict=False)) | kwargs
    shapes = dict(request.shapes)
    for name, value in arguments.items():
        if not is_cache(value):
            if caches_in(value):
                raise UnsupportedError(f"{name!r} holds a cache, which must be an argument itself")
            continue
        _check_is_plain(value)
        key = name if name in kwargs else names.index(name)
        is_empty = cache_objects.is_empty(value)
        layers = _empty_layers(module, request, key) if is_empty else cache_objects.layers_of(value)
        if not layers or any(getattr(x, "ndim", 0) != 4 for x in pytree.tree_leaves(layers)):
            raise UnsupportedError(f"the model does not keep keys and values in all of {name!r}")
        for number, layer in enumerate(layers):
            for part, x in layer.items():
                batch, past = _batch_of(arguments, request), dims.symbol(f"{name}_length")
                shape = (x.shape[0] if batch is None else batch, x.shape[1], past, x.shape[3])
                shapes.setdefault(f"{name}.layers.{number}.{part}", shape)
        if isinstance(key, int):
            args[key] = _unflatten([layers], name)
        else:
            kwargs[key] = _unflatten([layers], name)
    changed = copy.copy(request)
    changed.example_inputs, changed.example_kwargs, changed.shapes = tuple(args), kwargs, shapes
    return changed


def check_has_no_cache(program: torch.export.ExportedProgram) -> None:
    """Another exporter flattens a cache in a way of its own, and does not record its update."""
    classes, pending = cache_objects.cache_classes(), list(program.call_spec)
    while classes and pending:
        spec = pending.pop()
        pending += spec.children()
        if isinstance(spec.type, type) and issubclass(spec.type, classes.Cache):
            raise UnsupportedError(
                "an exported program that takes or gives a key-value cache is not supported; "
                "compile the module itself"
            )


def argument_of(cache: Any) -> str | None:
    return getattr(cache, _ARGUMENT, None)


def caches_in(tree: Any) -> list[Any]:
    return list(filter(is_cache, pytree.tree_leaves(tree, is_cache)))


def describe(
    caches: Sequence[Any], returned: Mapping[str | None, list[Any]], outputs: Sequence[str]
) -> dict[str, Any]:
    """For each cache that is passed in, the positions of the outputs that replace its tensors."""
    entries = {}
    for cache in caches:
        name = argument_of(cache) or ""
        layers = returned.get(name, [])
        if len(layers) != len(cache.layers) or not set(pytree.tree_leaves(layers)) <= set(outputs):
            raise UnsupportedError(
                f"the model may extend the cache {name!r}, so that cache must be among its "
                "outputs; pass use_cache=True, and do not leave it out of `outputs`"
            )
        entries[name] = pytree.tree_map(outputs.index, layers)
    return entries


def new_cache(layers: Sequence[Mapping[str, Any]]) -> Any:
    """A cache object holds only torch tensors. NumPy arrays stay in the form that `load` gives."""
    if any(isinstance(layer["keys"], np.ndarray) for layer in layers):
        return {"layers": layers}
    return _unflatten([layers], None)
