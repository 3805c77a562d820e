"""Facts that ride on other dialects' ops. Each is declared once, with its type and its place.

MLIR lets any op carry any attribute, so a misspelled one would be ignored in silence. Here it is
an error, as is one of the wrong form or on the wrong op.
"""

import dataclasses
import types
import typing
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.errors import IllFormed

T = TypeVar("T")

MODULE, ARGUMENT = ["builtin.module"], ["an argument"]
_DECLARED: dict[str, "Attribute[Any]"] = {}
_hints = cache(typing.get_type_hints)


def convert(value: Any, kind: Any) -> Any:
    """Plain lists and dicts as a value of `kind`, or `TypeError`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        hints = _hints(kind)
        return kind(**{key: convert(item, hints.get(key, Any)) for key, item in value.items()})
    if origin is dict and isinstance(value, dict):
        return {key: convert(item, parts[1]) for key, item in value.items()}
    if origin in (list, Sequence) and isinstance(value, list):
        return [convert(item, parts[0]) for item in value]
    if origin is tuple and isinstance(value, list) and len(value) == len(parts):
        return tuple(map(convert, value, parts))
    if origin is types.UnionType:
        fitting = (x for x in parts if type(value) is (typing.get_origin(x) or x))
        return convert(value, next(fitting, parts[0]))
    if origin is typing.Literal and value in parts:
        return value
    if kind is Any or type(value) is kind:
        return value
    raise TypeError(f"expected {kind.__name__ if origin is None else kind}, not {value!r}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return dataclasses.asdict(value) if is_record else value


class Attribute(Generic[T]):
    """`terrace.<name>`, which the ops that are named in `on` may carry, or any op if none is."""

    def __init__(self, name: str, kind: type[T], on: Collection[str] = ()) -> None:
        self.name, self._kind, self._carriers = f"terrace.{name}", kind, on
        assert _DECLARED.setdefault(self.name, self) is self, f"{name} is declared twice"

    def get(self, holder: ir.OpView | ir.Module) -> T | None:
        attributes = holder.operation.attributes
        return self._decode(attributes[self.name]) if self.name in attributes else None

    def set(self, holder: ir.OpView | ir.Module, value: T) -> None:
        self._check_carrier(holder.operation.name)
        bindings.set_attribute(holder.operation, self.name, _plain(value))

    def is_on(self, holder: ir.OpView | ir.Module) -> bool:
        return self.name in holder.operation.attributes

    def drop(self, holder: ir.OpView | ir.Module) -> None:
        if self.is_on(holder):
            del holder.operation.attributes[self.name]

    def _decode(self, attribute: ir.Attribute) -> T:
        try:
            return convert(bindings.from_attribute(attribute), self._kind)
        except (TypeError, ValueError) as error:
            raise IllFormed(f"cannot read the attribute {self.name}: {error}") from None

    def _check_carrier(self, carrier: str) -> None:
        if self._carriers and carrier not in self._carriers:
            places = " or ".join(self._carriers)
            raise IllFormed(f"the attribute {self.name} belongs on {places}, not on {carrier}")


class Flag(Attribute[ir.UnitAttr]):
    """An attribute that has no value."""

    def __init__(self, name: str, on: Collection[str] = ()) -> None:
        super().__init__(name, ir.UnitAttr, on)

    def put_on(self, op: ir.OpView) -> None:
        self.set(op, ir.UnitAttr.get())


def _carried(op: ir.Operation) -> Iterator[tuple[str, str, ir.Attribute]]:
    attributes = op.attributes
    for name in attributes:
        if name == "arg_attrs":
            yield from ((ARGUMENT[0], x.name, x.attr) for own in attributes[name] for x in own)
        elif name.startswith("terrace."):
            yield op.name, name, attributes[name]


def verify(module: ir.Module) -> None:
    """For IR that comes from outside. Passes can only reach attributes through declarations."""
    for op in [module, *bindings.walk(module.operation)]:
        for carrier, name, value in _carried(op.operation):
            if name in _DECLARED:
                _DECLARED[name]._check_carrier(carrier)
                _DECLARED[name]._decode(value)
            elif name.startswith("terrace."):
                raise IllFormed(f"{carrier} has the attribute {name}, which Terrace does not know")
