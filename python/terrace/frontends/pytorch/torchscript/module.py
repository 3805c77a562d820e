"""The module around a TorchScript program, and the example inputs to trace it with."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import torch

from terrace.errors import InputError, InvalidModelError
from terrace.frontends.pytorch import devices
from terrace.frontends.pytorch.torchscript.interpreter import Interpreter, Layer
from terrace.frontends.pytorch.tracing import quietly
from terrace.frontends.request import Request

Script: TypeAlias = torch.jit.ScriptModule | torch.jit.ScriptFunction


def read_script(path: Path) -> torch.jit.ScriptModule:
    import torchvision  # noqa: F401  # Its ops must be registered before a file can name them.

    try:
        with quietly(), path.open("rb") as file:
            return torch.jit.load(file, map_location="cpu", _restore_shapes=True)
    except MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InvalidModelError(
            f"PyTorch cannot load the TorchScript in {path}: {reason}"
        ) from None


def _entry(script: Script) -> Any:
    if isinstance(script, torch.jit.ScriptFunction):
        return script
    if not script._c._has_method("forward"):
        raise InvalidModelError("the TorchScript module has no forward method")
    return script._c._get_method("forward")


def _arguments(script: Script) -> list[Any]:
    return _entry(script).schema.arguments[isinstance(script, torch.jit.ScriptModule) :]


def _parameter(argument: Any) -> inspect.Parameter:
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    name = argument.name.replace(".", "_")
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _tensors_of(root: torch._C.ScriptModule) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters, buffers and plain attributes alike, by path."""
    layers = [("", root)]
    for path, layer in layers:
        for name, (kind, _) in (
            torch._C.ConcreteModuleType.from_jit_type(layer._type()).get_attributes().items()
        ):
            if isinstance(kind, torch.TensorType | torch.OptionalType) and isinstance(
                value := layer.getattr(name), torch.Tensor
            ):
                yield path + name, value
        layers += [(f"{path}{name}.", inner) for name, inner in torch._C.ModuleDict(layer).items()]


def as_module(script: Script) -> torch.nn.Module:
    """Its buffers are the script's tensors, so that they keep their names and show mutation.

    It takes and holds tensors on the CPU, wherever the script does.
    """
    module, own = torch.nn.Module(), []
    names: dict[int, str] = {}
    if isinstance(script, torch.jit.ScriptModule):
        own = [Layer(script._c, "")]
        for name, tensor in _tensors_of(script._c):
            names[id(tensor)] = name.replace(".", "/")
            module._buffers[names[id(tensor)]] = devices.on_host(tensor)
    signature = inspect.Signature(list(map(_parameter, _arguments(script))))

    def forward(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        held = {key: getattr(module, name) for key, name in names.items()}
        with torch.fx.traceback.preserve_node_meta():
            return Interpreter(held).call(_entry(script).graph, [*own, *given.args])

    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward
    return module.eval()


def example_inputs(script: Script, request: Request) -> tuple[Any, ...]:
    """Zeros in the shapes that the script was traced with, or else in those of `shapes`."""
    inputs = list(_entry(script).graph.inputs())[isinstance(script, torch.jit.ScriptModule) :]
    examples = []
    for argument, value in zip(_arguments(script), inputs, strict=True):
        kind, name = value.type(), _parameter(argument).name
        is_tensor = isinstance(kind, torch.TensorType)
        if is_tensor and kind.sizes() is not None:
            examples.append(torch.zeros(kind.sizes(), dtype=kind.dtype()))
        elif is_tensor and name in request.shapes:
            examples.append(torch.zeros(list(map(request.typical, request.shapes[name]))))
        elif argument.has_default_value():
            break
        else:
            raise InputError(
                f"the TorchScript does not say what {name!r} is like; give example_inputs"
                + (", or its shape in `shapes` if it is float32" if is_tensor else "")
            )
    return tuple(examples)
