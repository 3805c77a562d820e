"""Results in classes that torch cannot flatten, such as dataclasses and libraries' mappings.

A trace returns a `Record` in the place of each, and a call makes the object again.
"""

import copy
import dataclasses
from collections import OrderedDict, UserDict, deque
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from terrace import cache_objects
from terrace.frontends.pytorch import key_values

_VARYING = (torch.Tensor, torch.SymInt, torch.SymBool, torch.SymFloat)
_OPAQUE = (type, torch.nn.Module, Enum, Set, str, bytes, int, float, np.ndarray)
"""Their attributes are not all that they hold."""


def _mapping(kind: Any, items: dict[Any, Any]) -> Any:
    """The constructor is used only if it keeps the items as they are, since it may compute."""
    for args, kwargs in (((), items), ((items,), {})):
        with suppress(Exception):
            made = kind(*args, **kwargs)
            if len(made) == len(items) and all(made[key] is x for key, x in items.items()):
                return made
    for base in (UserDict, OrderedDict, dict):
        if issubclass(kind, base):
            made = kind.__new__(kind)
            base.__init__(made)
            made.update(items)
            return made
    return items


@dataclasses.dataclass(frozen=True, eq=False)
class _Form:
    """All of an object but its parts that a call computes."""

    kind: type
    keys: tuple[Any, ...]
    fixed: dict[str, Any]

    def filled(self, values: list[Any]) -> Any:
        parts = dict(zip(self.keys, values, strict=True))
        if issubclass(self.kind, Mapping):
            return _mapping(self.kind, parts)
        # A constructor may compute, and what it computed is among the parts already.
        made: Any = self.kind.__new__(self.kind)
        for name, value in ({k: copy.copy(x) for k, x in self.fixed.items()} | parts).items():
            object.__setattr__(made, name, value)
        return made


@dataclasses.dataclass
class Record:
    values: list[Any]
    form: _Form


pytree.register_pytree_node(
    Record,
    lambda record: (record.values, record.form),
    lambda values, form: Record(list(values), form),
    flatten_with_keys_fn=lambda record: (
        list(zip(map(pytree.MappingKey, record.form.keys), record.values, strict=True)),
        record.form,
    ),
)


def _needs_a_record(value: Any) -> bool:
    if cache_objects.is_cache(value):
        is_given = key_values.argument_of(value) is not None
        return not is_given and cache_objects.unusual_feature(value) is not None
    if node := pytree.SUPPORTED_NODES.get(pytree._get_node_type(value)):
        return node.flatten_with_keys_fn is None
    if isinstance(value, (*_VARYING, *_OPAQUE)) or callable(value):
        return False
    return (
        isinstance(value, Mapping) or dataclasses.is_dataclass(value) or hasattr(value, "__dict__")
    )


def _record_of(value: Any) -> Any:
    if not _needs_a_record(value):
        return value
    if isinstance(value, Mapping):
        return Record(with_records(list(value.values())), _Form(type(value), tuple(value), {}))
    if isinstance(value, list | tuple | deque):
        return with_records(tuple(value) if isinstance(value, tuple) else list(value))
    names = (
        [field.name for field in dataclasses.fields(value)]
        if dataclasses.is_dataclass(value)
        else []
    )
    given = {name: getattr(value, name) for name in [*names, *getattr(value, "__dict__", ())]}
    parts = {name: with_records(part) for name, part in given.items()}
    kept = {
        name: part
        for name, part in parts.items()
        if any(isinstance(leaf, _VARYING) for leaf in pytree.tree_leaves(part))
        or (name in names and isinstance(part, bool | int | float | str | None))
    }
    fixed = {name: part for name, part in given.items() if name not in kept}
    return Record(list(kept.values()), _Form(type(value), tuple(kept), fixed))


def with_records(result: Any) -> Any:
    return pytree.tree_map(_record_of, result, is_leaf=_needs_a_record)


def with_objects(result: Any) -> Any:
    def restore(item: Any) -> Any:
        return item.form.filled(with_objects(item.values)) if isinstance(item, Record) else item

    return pytree.tree_map(restore, result, is_leaf=lambda item: isinstance(item, Record))


def has_records(layout: pytree.TreeSpec) -> bool:
    return layout.type is Record or any(map(has_records, layout.children()))


@contextmanager
def returning_records(module: torch.nn.Module) -> Iterator[None]:
    with module.register_forward_hook(lambda _, __, result: with_records(result)):
        yield
