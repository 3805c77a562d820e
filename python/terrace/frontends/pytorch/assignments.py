"""The ways in which a module assigns to its tensors, spelled so that export keeps them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.nn.modules.module import register_module_buffer_registration_hook

from terrace.errors import UnsupportedError
from terrace.frontends.pytorch.questions import on_the_general_path
from terrace.loading.arrays import address_to_read

_DATA, _SET_ITEM = torch.Tensor.data, torch.Tensor.__setitem__


def _check_fits(name: str, old: torch.Tensor, new: torch.Tensor) -> None:
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        raise UnsupportedError(
            f"the buffer {name!r} is {old.dtype} of shape {list(old.shape)}, and cannot become "
            f"{new.dtype} of shape {list(new.shape)}; give it its final type and size, and "
            "write into that"
        )


def _set_item(tensor: torch.Tensor, key: Any, value: Any) -> None:
    """PyTorch's own asks whether the value's first size is 1, which would fix the answer."""
    with on_the_general_path():
        _SET_ITEM(tensor, key, value)


@contextmanager
def keeping_assignments(module: torch.nn.Module) -> Iterator[None]:
    """Export would lose what goes through `.data`, and cast a buffer's new value in silence."""
    paths = {layer: path for path, layer in module.named_modules()}

    def on_rebinding(layer: torch.nn.Module, name: str, new: Any) -> torch.Tensor | None:
        old = layer._buffers.get(name) if layer in paths else None
        if old is None or old is new or not is_fake(new):
            return None
        _check_fits(f"{paths[layer]}.{name}".lstrip("."), old, new)
        return new.clone()

    def name_of(tensor: torch.Tensor) -> str | None:
        buffers = module.named_buffers() if is_fake(tensor) else ()
        return next((name for name, buffer in buffers if buffer is tensor), None)

    def get_data(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if name_of(tensor) else _DATA.__get__(tensor)

    def set_data(tensor: torch.Tensor, new: torch.Tensor) -> None:
        if name := name_of(tensor):
            _check_fits(name, tensor, new)
            tensor.copy_(new)
        else:
            _DATA.__set__(tensor, new)

    with (
        register_module_buffer_registration_hook(on_rebinding),
        mock.patch.object(torch.Tensor, "data", property(get_data, set_data)),
        mock.patch.object(torch.Tensor, "__setitem__", _set_item),
    ):
        yield


def _is_replaced(old: Any, new: Any) -> bool:
    if type(old) in (int, float) and type(new) is type(old):
        return new != old
    return isinstance(old, torch.Tensor) and new is not old


@contextmanager
def watching_attributes(module: torch.nn.Module) -> Iterator[None]:
    """Only buffers become state, so warn of a tensor or a number that a call replaces."""
    layers = dict(module.named_modules())
    before: dict[tuple[str, str], Any] = {}
    changed: dict[str, None] = {}

    def note(*_: object) -> None:
        before.update(
            ((path, name), x) for path in layers for name, x in vars(layers[path]).items()
        )

    def compare(*_: object) -> None:
        for (path, name), old in before.items():
            if _is_replaced(old, vars(layers[path]).get(name)):
                changed[f"{path}.{name}".lstrip(".")] = None

    try:
        with module.register_forward_pre_hook(note), module.register_forward_hook(compare):
            yield
    finally:
        for path, layer in layers.items():
            for name, value in list(vars(layer).items()) if before else ():
                if (path, name) not in before and is_fake(value):
                    delattr(layer, name)
    if changed:
        warnings.warn(
            f"the module assigns to {', '.join(map(repr, changed))}, which a compiled model will "
            "not remember between calls; register a buffer for what must be kept",
            stacklevel=1,
        )


def merge_aliases(program: ExportedProgram) -> None:
    """A buffer that is also reached by another name is one state."""
    placeholders = program.graph.find_nodes(op="placeholder")
    pairs = list(zip(placeholders, program.graph_signature.input_specs, strict=True))
    first: dict[tuple[Any, ...], torch.fx.Node] = {}
    for kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
        for node, spec in (pair for pair in pairs if pair[1].kind == kind):
            held = program.state_dict if spec.target in program.state_dict else program.constants
            tensor = held[spec.target]
            if tensor.layout != torch.strided or tensor.is_meta or not tensor.numel():
                continue
            key = address_to_read(tensor), tensor.dtype, tensor.shape, tensor.stride()
            if key in first:
                node.replace_all_uses_with(first[key])
                held[spec.target] = torch.empty_like(tensor)
            elif kind == InputKind.BUFFER:
                first[key] = node
    program.graph_module.recompile()
