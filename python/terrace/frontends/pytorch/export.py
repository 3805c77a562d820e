"""From a module to an `ExportedProgram` that holds only ops which have rules, where it can."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from terrace.errors import InputError, InvalidModelError, UnsupportedError
from terrace.frontends.pytorch import calling
from terrace.frontends.pytorch.aliasing import observes_view_or_copy
from terrace.frontends.pytorch.registry import RULES
from terrace.frontends.pytorch.tracing import quietly, tracing
from terrace.frontends.request import Request
from terrace.loading import arrays
from terrace_dialects import dims


def read_program(path: Path) -> ExportedProgram:
    try:
        with quietly(), path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise InvalidModelError(
            f"{path} is not a program saved by torch.export.save. A state_dict or a TorchScript "
            "file cannot be compiled; build the module, and pass that"
        ) from error


def _check_mode(module: torch.nn.Module) -> None:
    layers = torch.nn.modules
    for name, layer in module.named_modules():
        drops = isinstance(layer, layers.dropout._DropoutNd) and layer.p > 0
        if layer.training and (drops or getattr(layer, "track_running_stats", False)):
            raise UnsupportedError(
                f"{name or 'the module'!r} ({type(layer).__name__}) is in training mode; "
                "call .eval() on the model before compiling it"
            )


def _example_tensor(value: Any) -> Any:
    """A tensor of its own for each input: export would merge two inputs that are one tensor."""
    if isinstance(value, np.ndarray):
        return arrays.to_torch(np.array(value, order="C"))
    if isinstance(value, torch.Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    return value


def _resized(
    example: torch.Tensor, shape: dims.Shape, symbols: dict[dims.Dim, int]
) -> torch.Tensor:
    """An example that has the fixed sizes in `shape`, and one size for each of its symbols."""
    sizes = [
        dim if isinstance(dim, int) else symbols.setdefault(dim, size)
        for dim, size in zip(shape, example.shape, strict=True)
    ]
    return example if sizes == list(example.shape) else example.new_zeros(sizes)


def export(module: torch.nn.Module, request: Request) -> ExportedProgram:
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError("TorchScript modules are not supported; pass the original nn.Module")
    if request.example_inputs is None and not request.example_kwargs:
        raise InputError("a module must be traced, so it needs example_inputs, such as (x,)")
    _check_mode(module)
    args, kwargs = request.example_inputs or (), request.example_kwargs
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"the example inputs do not fit the module's forward: {error}") from None

    leaves, layout = pytree.tree_flatten((args, kwargs))
    names = calling.leaf_names(calling.parameter_names(module, len(args)), args, kwargs)
    examples = dict(zip(names, map(_example_tensor, leaves), strict=True))
    request.check_input_names([n for n, x in examples.items() if isinstance(x, torch.Tensor)])
    dynamic, symbols = torch.export.ShapesCollection(), dict[dims.Dim, int]()
    for name in request.shapes:
        shape = request.shape_of(name, tuple(examples[name].shape), may_free=True)
        examples[name] = _resized(examples[name], shape, symbols)
        free = [axis for axis, dim in enumerate(shape) if isinstance(dim, dims.Expr)]
        dynamic[examples[name]] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    args, kwargs = pytree.tree_unflatten(list(examples.values()), layout)
    free_sizes = dynamic if request.shapes else None
    with tracing(guard_aliasing=False):
        program = torch.export.export(module, args, kwargs, dynamic_shapes=free_sizes)
    if free_sizes is None or not observes_view_or_copy(program.graph):
        return program
    with tracing(guard_aliasing=True):
        return torch.export.export(module, args, kwargs, dynamic_shapes=free_sizes)


def decompose(program: ExportedProgram) -> ExportedProgram:
    """This also removes mutation, so it is needed even when every op has a rule."""
    table: Mapping[Any, Any] = torch.export.default_decompositions().materialize()
    with tracing(observes_view_or_copy(program.graph)):
        return program.run_decompositions(
            {op: f for op, f in table.items() if str(op) not in RULES}
        )
