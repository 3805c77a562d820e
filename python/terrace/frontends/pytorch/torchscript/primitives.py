"""TorchScript's operations on numbers, lists and dicts, and its questions about tensors.

They are Python's own, so that a symbolic size stays symbolic.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

DTYPES = [
    getattr(torch, name)
    for name in "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 "
    "complex128 bool qint8 quint8 qint32 bfloat16".split()
]
"""TorchScript spells a dtype as its position here."""


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _truth(value: Any) -> Any:
    value = _number(value)
    return value if isinstance(value, bool | torch.SymBool) else value != 0


def _extremum(function: Callable[[Any, Any], Any], *values: Any) -> Any:
    return reduce(function, values[0] if len(values) == 1 else values)


def _returning_first(method: str) -> Callable[..., Any]:
    def call(container: Any, *arguments: Any) -> Any:
        getattr(container, method)(*arguments)
        return container

    return call


def _range_length(start: Any, stop: Any, step: Any) -> Any:
    return torch.sym_max(-((start - stop) // step), 0)


ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": getattr(operator, name)
        for name in "add sub mul neg abs pow eq ne lt le gt ge floordiv".split()
    },
    "aten::div": operator.truediv,
    "aten::remainder": operator.mod,
    "aten::__and__": operator.and_,
    "aten::__or__": operator.or_,
    "aten::floor": math.floor,
    "aten::ceil": math.ceil,
    "aten::sqrt": torch.sym_sqrt,
    "prim::min": partial(_extremum, torch.sym_min),
    "prim::max": partial(_extremum, torch.sym_max),
}
"""For the overloads that take no tensor. Lists are added and compared by them too."""

ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "aten::__contains__": operator.contains,
    "aten::slice": lambda items, start, stop, step: items[start:stop:step],
    "aten::add": operator.add,
    "aten::add_": _returning_first("extend"),
    "aten::dict": lambda items=(): dict(items),
    **{
        f"aten::{n}": _returning_first(n)
        for n in "append extend insert clear reverse update".split()
    },
    "aten::_set_item": _returning_first("__setitem__"),
    "aten::Delete": _returning_first("__delitem__"),
    "aten::pop": lambda items, *arguments: items.pop(*arguments),
    "aten::get": lambda items, *arguments: items.get(*arguments),
    "aten::copy": lambda items: items.copy(),
    "aten::list": list,
    "aten::keys": list,
    "aten::values": lambda items: list(items.values()),
    "aten::items": lambda items: list(items.items()),
    "aten::__getitem__": operator.getitem,
}
"""For the overloads whose first argument is a list or a dict, or that have none."""

CHANGING = {
    f"aten::{name}"
    for name in "add_ append extend insert clear reverse update _set_item Delete pop".split()
}
"""Those of them that change their first argument."""

ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::TupleIndex": operator.getitem,
    "prim::unchecked_cast": lambda value: value,
    "prim::data": lambda tensor: tensor,
    "prim::Uninitialized": lambda: None,
    "prim::Print": lambda *values: None,
    "aten::warn": lambda *values: None,
    "aten::format": lambda text, *values: text.format(*values),
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": torch.sym_not,
    "aten::__range_length": _range_length,
    "aten::__derive_index": lambda index, start, step: start + index * step,
    "aten::Bool": _truth,
    "aten::Int": lambda value: torch.sym_int(_number(value)),
    "aten::Float": lambda value: torch.sym_float(_number(value)),
    **dict.fromkeys(
        ["aten::item", "aten::ScalarImplicit", "aten::IntImplicit", "aten::FloatImplicit"], _number
    ),
    "aten::len": lambda value: value.shape[0] if isinstance(value, torch.Tensor) else len(value),
    "aten::size": lambda tensor, *axis: tensor.size(*axis) if axis else list(tensor.shape),
    "prim::shape": lambda tensor: list(tensor.shape),
    "aten::dim": lambda tensor: tensor.ndim,
    "aten::numel": lambda tensor: tensor.numel(),
    "aten::is_floating_point": lambda tensor: tensor.is_floating_point(),
    "aten::_shape_as_tensor": lambda tensor: torch.tensor(list(tensor.shape)),
    "prim::device": lambda tensor: torch.device("cpu"),
    "aten::cuda": lambda tensor: tensor,
    "prim::type": lambda device: device.type,
    "prim::layout": lambda tensor: 0,
    "prim::dtype": lambda tensor: DTYPES.index(tensor.dtype),
    **{f"prim::is_{name}": lambda tensor: False for name in "cuda sparse quantized nested".split()},
    "prim::requires_grad": lambda tensor: False,
}


def find(name: str, arguments: list[Any]) -> Callable[..., Any] | None:
    if name in ON_ANYTHING:
        return ON_ANYTHING[name]
    if name in ON_CONTAINERS and (not arguments or isinstance(arguments[0], list | tuple | dict)):
        return ON_CONTAINERS[name]
    has_tensor = any(isinstance(value, torch.Tensor) for value in arguments)
    return None if has_tensor else ON_NUMBERS.get(name)
