"""`torch.compile(model, backend="terrace")`. PyTorch finds this module through an entry point."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.utils import _pytree as pytree

from terrace.dynamo import effects, gradients, weights
from terrace.dynamo.graph import Graph
from terrace.errors import InputError, UnsupportedError
from terrace.frontends.pytorch import whole_resizes
from terrace.loading.model import checked_threads
from terrace.loading.native import usable_cores
from terrace.options import Options

_ARGUMENTS = ("threads", "cache", "frozen")


def _settings_from(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `terrace.compile`."""
    switches = [field.name for field in dataclasses.fields(Options)]
    known = [*_ARGUMENTS, *switches]
    for name in options:
        if name not in known:
            raise InputError(f"{name!r} is not an option of Terrace, which has {', '.join(known)}")
    if not isinstance(frozen := options.get("frozen", False), bool):
        raise InputError(f"frozen must be True or False, not {frozen!r}")
    return {
        "threads": checked_threads(options.get("threads")),
        "cache": options.get("cache", True),
        "options": Options(**{name: options[name] for name in switches if name in options}),
    }


def _gpu_of(graph: fx.Graph) -> int | None:
    """A graph that has any tensor on a GPU runs there as a whole."""
    values = pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
    places = {x.device for x in values if isinstance(x, torch.Tensor) and x.device.type != "cpu"}
    if len(places) > 1 or any(place.type != "cuda" for place in places):
        raise UnsupportedError(
            "Terrace's backend needs tensors on the CPU and at most one NVIDIA GPU, not on "
            + " and ".join(sorted(map(str, places)))
        )
    return places.pop().index if places else None


def _allows_tf32() -> bool:
    """Terrace has one switch for matmuls and convolutions, so PyTorch must allow both."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    return all(backend.fp32_precision == "tf32" for backend in backends)


def _weights_of(graph: fx.Graph) -> list[int]:
    """The positions of the parameters and buffers that have fixed sizes, and are only read."""
    facts = torch._guards.TracingContext.get().fw_metadata
    values = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    return [
        at
        for at in set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        if isinstance(values[at], torch.Tensor)
        and all(isinstance(size, int) for size in values[at].shape)
    ]


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """AOTAutograd makes the graph functional, and applies its mutations after each call."""
    if mode is not None:
        raise InputError(f"Terrace has no mode {mode!r}; leave `mode` out")
    given = dict(options or {})
    on_cpu, on_gpu = _settings_from(given), _settings_from({"tf32": _allows_tf32()} | given)

    def compile_forward(functional: fx.GraphModule, inputs: Sequence[Any]) -> Graph:
        effects.unchain(functional)
        gpu = _gpu_of(functional.graph)
        settings, fixed = on_cpu if gpu is None else on_gpu, _weights_of(functional.graph)
        if given.get("frozen") or (gpu is not None and given.get("weights")):
            return Graph(functional, fixed, weights.versions, settings, gpu)
        marker = partial(weights.fingerprints, threads=settings["threads"] or usable_cores())
        # To learn of a change on a GPU, each call would have to wait. So its weights stay inputs.
        return Graph(functional, fixed if gpu is None else [], marker, settings, gpu)

    backend = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=gradients.refuse_backward,
        partition_fn=gradients.keep_forward,
    )
    with whole_resizes.under_aot_autograd():
        return backend(module, example_inputs)
