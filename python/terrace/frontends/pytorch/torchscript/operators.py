"""Calling a TorchScript node's operator, with each argument under its name in the schema."""

from typing import Any

import torch

from terrace.frontends.pytorch import cuda_ops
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


def _interpolate(size: Any, scale_factor: Any, **given: Any) -> torch.Tensor:
    return torch.nn.functional.interpolate(size=size, scale_factor=scale_factor, **given)


_SUBSTITUTES: dict[str, Any] = {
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
    for size in given.get("output_size") or () if "upsample" in schema.name else ():
        torch._check(size > 0)  # The op would ask, and a size that was computed cannot answer.
    if schema.name in _SUBSTITUTES:
        return _SUBSTITUTES[schema.name](**given)
    namespace, _, name = schema.name.partition("::")
    op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    positional = [given.pop(p.name) for p in op._schema.arguments if not p.kwarg_only]
    return cuda_ops.DECOMPOSITIONS.get(op, op)(*positional, **given)
