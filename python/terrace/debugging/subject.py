"""A source model that is imported once, and then built with any of its tensors as the outputs."""

import fnmatch
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from terrace.codegen.package import spec_of
from terrace.debugging.graph import SourceGraph, SourceTensor, Values
from terrace.debugging.ir_graph import IrGraph
from terrace.driver import compiler, probes
from terrace.driver.arguments import as_feed
from terrace.driver.compiler import Settings
from terrace.driver.sample_inputs import typical_feed
from terrace.errors import InputError
from terrace.frontends.request import Imported, Request
from terrace.frontends.sources import import_apart
from terrace.loading.model import Model
from terrace_dialects import bindings, ops
from terrace_dialects.program import Signature
from terrace_dialects.workspace import Workspace
from terrace_passes.framework import finished_phase


def _read_graph(imported: Imported, request: Request, signature: Signature) -> SourceGraph:
    if imported.trace is None:
        if (phase := finished_phase(imported.module)) != "import":
            raise InputError(
                f"IR that has been through {phase!r} does not have the source's tensors; "
                "give the model itself"
            )
        return IrGraph(imported.module, signature)
    if hasattr(imported.trace, "program"):
        from terrace.debugging.pytorch_graph import PyTorchGraph

        return PyTorchGraph(imported.trace, request)
    from terrace.debugging.onnx_graph import OnnxGraph

    return OnnxGraph(imported.trace, [port.name for port in signature.inputs])


class Subject:
    def __init__(self, request: Request, settings: Settings) -> None:
        if settings.dump_dir is not None:
            raise InputError(
                "dump_dir holds the IR of one build, and this may make many; give it to "
                "terrace.compile or terrace.lower"
            )
        self.settings, self._workspace = settings, Workspace()
        with compiler.compiling(self._workspace):
            imported = compiler.import_model(request, settings)
            self._as_compiled = imported.module
            if bindings.ops_of(ops.RepeatOp, imported.module.operation):
                imported = import_apart(request)
                compiler.attach(settings, imported.module)
            self._module = imported.module
            signature = Signature.of(self._module)
            assert signature
            graph = _read_graph(imported, request, signature)
            kinds = set(map(type, bindings.walk(self._module.operation)))
            self.is_quantized = not kinds.isdisjoint([ops.QuantizeOp, ops.DequantizeOp])
            self._signature, self.graph = signature, graph
            self.inputs = list(map(spec_of, signature.inputs))
            self._sample = partial(typical_feed, self._module, request, integers_below=2)
        self._examples = graph.examples() if request.constants else {}
        """These may give the constants too, which the compiled model does not take."""
        self.tensors, self._feed = graph.tensors, dict[str, np.ndarray]()
        self._has_inputs = False
        self.by_name = {name: tensor for tensor in self.tensors for name in tensor.names}
        self.ports = {port.name: self.by_name[port.name] for port in signature.outputs}
        self.outputs = list(dict.fromkeys(self.ports.values()))

    def active(self) -> AbstractContextManager[None]:
        return compiler.compiling(self._workspace)

    def take_inputs(self, inputs: Any) -> None:
        if self._examples:
            inputs = {spec.name: self._examples[spec.name] for spec in self.inputs}
        self._feed = as_feed(inputs, self._signature)
        self._has_inputs = True

    @property
    def feed(self) -> dict[str, np.ndarray]:
        if not self._feed:
            with self.active():
                self._feed = self._sample()
        return self._feed

    @property
    def given(self) -> Values:
        inputs = [tensor for tensor in self.tensors if tensor.is_input]
        return dict(zip(inputs, self.feed.values(), strict=True))

    def dump(self, patterns: str | Sequence[str] | None) -> dict[str, np.ndarray]:
        patterns = [patterns] if isinstance(patterns, str) else patterns
        if patterns is not None and not (
            isinstance(patterns, Collection) and all(isinstance(x, str) for x in patterns)
        ):
            raise InputError(f"names must be a list of names or patterns, not {patterns!r}")
        names = list(self.by_name) if patterns is None else self.matching(patterns)
        values = self.compute(list(dict.fromkeys(map(self.by_name.__getitem__, names))))
        return {name: values[self.by_name[name]].copy() for name in names}

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """In graph order. A name stands for itself, even if it has a pattern's characters."""
        found: set[str] = set()
        for pattern in patterns:
            is_name = pattern in self.by_name
            names = [pattern] if is_name else fnmatch.filter(self.by_name, pattern)
            if not names:
                raise self.no_such_tensor(pattern)
            found.update(names)
        return [name for name in self.by_name if name in found]

    def no_such_tensor(self, name: str) -> InputError:
        near = ", ".join(map(repr, get_close_matches(str(name), self.by_name, cutoff=0.4)))
        hint = f"; the nearest names are {near}" if near else ""
        return InputError(f"no tensor that the outputs depend on is named {name!r}{hint}")

    def build(self, wanted: Sequence[SourceTensor]) -> Model:
        """The model's own outputs give the very build that `terrace.compile` makes."""
        with self.active():
            if list(wanted) != self.outputs:
                outputs = {tensor.name: tensor.value for tensor in wanted}
                return probes.build(self._module, outputs, self.settings, is_whole=False)
            returned = probes.returned(self._as_compiled)
            outputs = {self.ports[name].name: value for name, value in returned.items()}
            return probes.build(self._as_compiled, outputs, self.settings)

    def _run(self, model: Model) -> dict[str, np.ndarray]:
        try:
            return model.run(self.feed)
        except InputError as error:
            if self._has_inputs:
                raise
            raise InputError(f"{error}; the inputs were random, so try real ones") from None

    def compute(self, wanted: Sequence[SourceTensor]) -> Values:
        values = self.given
        if any(tensor not in values for tensor in wanted):
            computed = (
                wanted if list(wanted) == self.outputs else [t for t in wanted if t not in values]
            )
            with self.build(computed) as model:
                results = self._run(model)
            values |= {tensor: results[tensor.name] for tensor in computed}
        return {tensor: values[tensor] for tensor in wanted}
