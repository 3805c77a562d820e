"""Names for a module's inputs and outputs, and the structure in which they nest."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from terrace.errors import UnsupportedError
from terrace.loading.structure import Tree


def parameter_names(module: torch.nn.Module, count: int) -> list[str]:
    """The names of the first `count` positional arguments. Those in `*args` are `args.0` on."""
    names: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}.{i}" for i in range(count)]
        else:
            names.append(parameter.name)
    return names[:count]


def _key_of(entry: Any) -> Any:
    if isinstance(entry, pytree.SequenceKey):
        return entry.idx
    return entry.key if isinstance(entry, pytree.MappingKey) else entry.name


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    """One level of a container that torch knows how to flatten, with keys. None for a leaf."""
    if pytree.tree_is_leaf(value):
        return None
    keyed, _ = pytree.tree_flatten_with_path(value, is_leaf=lambda item: item is not value)
    return [(_key_of(entry), child) for (entry,), child in keyed]


def _is_plain(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_plain, key))
    return isinstance(key, str | int | float | None)


def describe(value: Any, path: str, leaf: Callable[[str, Any], Tree]) -> Tree:
    """The tree of `value`. `leaf` is called with each leaf's name, in torch's flattening order."""
    children = _children(value)
    if children is None:
        return leaf(path, value)
    trees = [
        describe(child, f"{path}.{key}" if path else str(key), leaf) for key, child in children
    ]
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": trees}
    for key, _ in children:
        if not _is_plain(key):
            raise UnsupportedError(f"the dict key {key!r} is not a string, a number or a tuple")
    return {"dict": [[key, tree] for (key, _), tree in zip(children, trees, strict=True)]}


def describe_arguments(
    names: Sequence[str],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    leaf: Callable[[str, Any], Tree],
) -> list[list[Any]]:
    named = itertools.chain(zip(names, args, strict=True), kwargs.items())
    return [[name, describe(value, name, leaf)] for name, value in named]


def leaf_names(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    found: list[str] = []

    def note(name: str, _: Any) -> Tree:
        found.append(name)
        return {}

    describe_arguments(names, args, kwargs, note)
    return found


def constant_tree(name: str, value: Any) -> Tree:
    if value is not None and not isinstance(value, bool | int | float | str):
        raise UnsupportedError(
            f"{name!r} is a {type(value).__name__}, which a model cannot take or give"
        )
    return {"constant": value}
