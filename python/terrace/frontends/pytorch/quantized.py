"""What it takes to trace a quantized model, whose layers keep their settings in buffers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.ao.nn.quantized import Quantize
from torch.ao.quantization import FakeQuantizeBase, FusedMovingAvgObsFakeQuantize
from torch.ao.quantization.fx import _decomposed  # A file can name its ops only after this.
from torch.export import ExportedProgram

from terrace.errors import UnsupportedError
from terrace.frontends.pytorch.custom_ops import Table

aten = torch.ops.aten
_OPS = torch.ops.quantized_decomposed

INSTEAD_OF_EAGER = (
    "PyTorch's eager quantization has packed weights and quantized tensors, which cannot be "
    "traced. Compile the model that convert_pt2e gives, or a model from prepare_qat before it is "
    "converted, or give the float model to terrace.quantize"
)
_STOP_OBSERVING = (
    "which a compiled model cannot do; calibrate it, and then call "
    "model.apply(torch.ao.quantization.disable_observer), or a learnable layer's "
    "enable_param_learning()"
)
_SETTINGS = ("observer_enabled", "fake_quant_enabled", "static_enabled", "eps")
"""The buffers that the `forward` of a `FakeQuantize`, or of its learnable form, reads in Python."""


def _same_shape(x: torch.Tensor, *others: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _with_mask(x: torch.Tensor, *others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


# PyTorch finds these ops' shapes by running them, which it cannot do for a symbolic size.
_LIBRARY = torch.library.Library("aten", "IMPL", "Meta")
_LIBRARY.impl("fake_quantize_per_tensor_affine_cachemask", _with_mask)
_LIBRARY.impl("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", _with_mask)
_LIBRARY.impl("fake_quantize_per_channel_affine_cachemask", _with_mask)
_LIBRARY.impl("_fake_quantize_learnable_per_tensor_affine", _same_shape)
_LIBRARY.impl("_fake_quantize_learnable_per_channel_affine", _same_shape)


def _is_packed(layer: torch.nn.Module) -> bool:
    is_quantized = type(layer).__module__.startswith("torch.ao.")
    return is_quantized and any(isinstance(x, torch.ScriptObject) for x in vars(layer).values())


def check_layer(layer: torch.nn.Module, name: str) -> None:
    if isinstance(layer, Quantize) or _is_packed(layer):
        raise UnsupportedError(f"{name} cannot be compiled. {INSTEAD_OF_EAGER}")
    if not isinstance(layer, FakeQuantizeBase):
        return
    if getattr(layer, "static_enabled", layer.observer_enabled).any():
        raise UnsupportedError(f"{name} updates its range on each call, {_STOP_OBSERVING}")


def _with_settings_read(layer: torch.nn.Module) -> AbstractContextManager[Any]:
    """The buffers are hidden only during the call, since export looks for them before that."""
    forward, buffers = layer.forward, dict(layer.named_buffers(recurse=False))
    settings = {name: buffers[name].cpu().numpy() for name in _SETTINGS if name in buffers}

    def call(*args: Any, **kwargs: Any) -> Any:
        # The learnable form clamps its parameters in place, through `data`, which is not traced.
        copies = {name: value.clone() for name, value in layer.named_parameters(recurse=False)}
        with (
            mock.patch.dict(vars(layer), settings | copies),
            mock.patch.object(torch.Tensor, "data", property(torch.Tensor.detach)),
        ):
            return forward(*args, **kwargs)

    return mock.patch.dict(vars(layer), forward=call)


@contextmanager
def fixed_settings(module: torch.nn.Module) -> Iterator[None]:
    """A `FakeQuantize` branches on its buffers, which have no values while it is traced."""
    with ExitStack() as patches:
        for layer in module.modules():
            is_fused = isinstance(layer, FusedMovingAvgObsFakeQuantize)
            if isinstance(layer, FakeQuantizeBase) and not is_fused:
                patches.enter_context(_with_settings_read(layer))
        yield


def _without_updates(*args: Any, **kwargs: Any) -> torch.Tensor:
    return aten._fused_moving_avg_obs_fq_helper_functional(*args, **kwargs)[0]


def _as_in_aten(x: torch.Tensor, scales: Any, zero_points: Any, *settings: int) -> torch.Tensor:
    return torch.fake_quantize_per_channel_affine(x, scales.float(), zero_points.int(), *settings)


def substitute_for(call: torch.fx.Node, program: ExportedProgram) -> Callable[..., Any] | None:
    if call.target is _OPS.fake_quant_per_channel.default:
        return _as_in_aten  # Its autograd kernel would spell it out as arithmetic.
    if call.target is not aten.fused_moving_avg_obs_fake_quant.default:
        return None
    switch = program.graph_signature.inputs_to_buffers.get(call.args[1].name)
    if switch and program.state_dict.get(switch, program.constants.get(switch)).any():
        raise UnsupportedError(f"{switch!r} is on, so each call updates a range, {_STOP_OBSERVING}")
    # It writes to its buffers even when its observer is off, and they stay the same.
    return _without_updates if switch else None


@contextmanager
def substituting(program: ExportedProgram) -> Iterator[None]:
    """Replace the ops for which a decomposition would come too late, and then put them back."""
    with ExitStack() as changes:
        for call in program.graph.nodes:
            if substitute := substitute_for(call, program):
                changes.callback(setattr, call, "target", call.target)
                call.target = substitute
        yield


def decompositions(graph: torch.fx.Graph) -> Table:
    """A trace says that one op's scales are f64. They are f32, and so is what is made of them."""
    op = _OPS.choose_qparams_per_token.default
    if not graph.find_nodes(op="call_function", target=op):
        return {}
    return {
        op: _decomposed.choose_qparams_per_token,
        aten._assert_tensor_metadata.default: lambda *args, **kwargs: None,
    }
