"""Where a model's tensors are. Tracing leaves them there, and the import takes no notice."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from terrace.frontends.request import Request
from terrace.loading import arrays, dlpack


def gpu_among(values: Iterable[Any]) -> torch.device | None:
    """The GPU of the first array that is on one."""
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_cuda:
                return value.device
        elif (number := dlpack.gpu_of(value)) is not None:
            return torch.device("cuda", number)
    return None


def _constants_of(script: Any) -> Iterator[torch.Tensor]:
    """Freezing turns a script's weights into these."""
    for node in script.graph.nodes() if hasattr(script, "graph") else ():
        if node.kind() == "prim::Constant" and isinstance(node.output().type(), torch.TensorType):
            yield node.output().toIValue()


def gpu_of(source: Any, examples: Any = ()) -> torch.device | None:
    """That of the source's own tensors, or else of its examples."""
    own: Iterable[Any] = ()
    if isinstance(source, ExportedProgram):
        own = (node.meta.get("val") for node in source.graph.find_nodes(op="placeholder"))
    elif isinstance(source, torch.nn.Module):
        attributes = (value for layer in source.modules() for value in vars(layer).values())
        own = itertools.chain(source.parameters(), source.buffers(), attributes)
    if isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        own = itertools.chain(own, _constants_of(source))
    tensors = (value for value in own if isinstance(value, torch.Tensor))
    return gpu_among(itertools.chain(tensors, pytree.tree_leaves(examples)))


def own_tensors(examples: list[Any], module: torch.nn.Module) -> list[Any]:
    """A new tensor for each array, since export would merge two inputs that are one tensor.

    A tensor stays where it is. An array of another library goes where the module works.
    """
    place = gpu_of(module, examples)

    def own(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.detach().clone(memory_format=torch.contiguous_format)
        is_number = isinstance(value, np.generic) and not isinstance(value, float | str)
        if is_number or hasattr(value, "__dlpack__"):
            return _host_copy(value).to(place)
        return value

    return list(map(own, examples))


def _host_copy(array: Any) -> torch.Tensor:
    return arrays.to_torch(np.array(arrays.from_another_library(array), order="C"))


def on_host(tree: Any) -> Any:
    """With each array on a GPU copied to the CPU, and each GPU replaced by it."""

    def moved(value: Any) -> Any:
        if gpu_among([value]):
            return value.detach().cpu() if isinstance(value, torch.Tensor) else _host_copy(value)
        return torch.device("cpu") if isinstance(value, torch.device) else value

    return pytree.tree_map(moved, tree)


def with_examples_on_host(request: Request) -> Request:
    moved = copy.copy(request)
    moved.example_inputs = on_host(request.example_inputs)
    moved.example_kwargs = on_host(request.example_kwargs)
    return moved
