"""Calling a TorchScript node's operator, with each argument under its name in the schema."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from terrace.frontends.pytorch.torchscript import fused_layers
from terrace.frontends.pytorch.torchscript.primitives import DTYPES

_ENUMS: dict[str, Any] = {
    "ScalarTypeType": DTYPES,
    "LayoutType": [torch.strided],
    "MemoryFormatType": [
        torch.contiguous_format,
        torch.preserve_format,
        torch.channels_last,
        torch.channels_last_3d,
    ],
}
_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "aten::add": lambda x, other, alpha: x + alpha * other,
    "aten::sub": lambda x, other, alpha: x - alpha * other,
    "aten::rsub": lambda x, other, alpha: other - alpha * x,
    "aten::mul": operator.mul,
    "aten::neg": operator.neg,
    "aten::floor_divide": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::detach": lambda x: x,
}


class CannotInterpret(Exception):
    pass


def _decoded(parameter: Any, value: Any) -> Any:
    kind = parameter.real_type
    kind = kind.getElementType() if kind.kind() == "OptionalType" else kind
    if isinstance(value, torch.device):
        return torch.device("cpu")
    is_enum = kind.kind() in _ENUMS and isinstance(value, int)
    return _ENUMS[kind.kind()][value] if is_enum else value


def _refuse_training(name: str, given: dict[str, Any]) -> None:
    drops = given.get("train") and given.get("p", given.get("dropout"))
    if drops or (given.get("training") and given.get("running_mean") is not None):
        raise CannotInterpret(
            f"{name} is in training mode; call .eval() on the model before tracing or compiling it"
        )


def _make_tensor(data: Any, dtype: int | None = None, *placement: Any) -> torch.Tensor:
    make = torch.as_tensor if isinstance(data, torch.Tensor) else torch.tensor
    return make(data, dtype=None if dtype is None else DTYPES[dtype])


def _convolution(transposed: bool, output_padding: Any, **given: Any) -> torch.Tensor:
    """Tracing records an internal op, whose other arguments choose between kernels."""
    kept = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
    return torch.convolution(
        **{name: given[name] for name in kept}, transposed=transposed, output_padding=output_padding
    )


def _interpolate(size: Any, scale_factor: Any, **given: Any) -> torch.Tensor:
    return torch.nn.functional.interpolate(size=size, scale_factor=scale_factor, **given)


_SUBSTITUTES: dict[str, Any] = {
    "aten::_convolution": _convolution,
    "aten::__interpolate": _interpolate,
    "aten::_native_multi_head_attention": fused_layers.attention,
    "aten::_transformer_encoder_layer_fwd": fused_layers.encoder_layer,
}


def call_operator(schema_text: str, arguments: list[Any]) -> Any:
    schema = torch._C.parse_schema(schema_text)
    if schema.name in ("aten::tensor", "aten::as_tensor"):
        return _make_tensor(*arguments)
    pairs = list(zip(schema.arguments, arguments, strict=True))
    given = {parameter.name: _decoded(parameter, value) for parameter, value in pairs}
    _refuse_training(schema.name, given)
    if schema.name in _SUBSTITUTES:
        return _SUBSTITUTES[schema.name](**given)
    namespace, _, name = schema.name.partition("::")
    op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    positional = [given.pop(p.name) for p in op._schema.arguments if not p.kwarg_only]
    return op(*positional, **given)


class TracedSizes:
    """Tracing turns each size into a tensor. This follows their arithmetic as integers too."""

    def __init__(self) -> None:
        self._values = WeakIdKeyDictionary()

    def tensor(self, number: Any, known: torch.Tensor | None = None) -> torch.Tensor:
        is_float = isinstance(number, float | torch.SymFloat)
        if known is None:
            known = torch.tensor(number, dtype=torch.float64 if is_float else None)
        if known.dtype == torch.int64:
            self._values[known] = number
        return known

    def get(self, value: Any) -> Any:
        """The integer that a tensor is known to hold, or else the value itself."""
        return self._values.get(value, value) if isinstance(value, torch.Tensor) else value

    def follow(self, name: str, arguments: list[Any], result: Any) -> None:
        numbers = list(map(self.get, arguments))
        if name == "aten::div" and numbers[2:] in (["floor"], ["trunc"]):
            is_floor = numbers[2] == "floor" or self._are_positive(numbers[:2])
            name, numbers = "aten::floor_divide" if is_floor else name, numbers[:2]
        if name.endswith("_") and arguments and isinstance(arguments[0], torch.Tensor):
            self._values.pop(arguments[0], None)
        function = _SIZE_ARITHMETIC.get(name.removesuffix("_"))
        if function and all(isinstance(n, int | torch.SymInt) for n in numbers):
            self.tensor(function(*numbers), result)

    @staticmethod
    def _are_positive(numbers: list[Any]) -> bool:
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        return all(
            isinstance(n, int | torch.SymInt) and statically_known_true(n >= 0) for n in numbers
        )
