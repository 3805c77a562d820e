"""A source model that is imported once, and then built with any of its tensors as the outputs."""

import fnmatch
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import func

from terrace.codegen.package import spec_of
from terrace.debugging.graph import SourceGraph, SourceTensor, Values
from terrace.driver import compiler
from terrace.driver.compiler import Settings
from terrace.driver.sample_inputs import typical_feed
from terrace.errors import InputError
from terrace.frontends.request import Imported, Request
from terrace.loading import arrays, key_values, structure
from terrace.loading.model import Model
from terrace_dialects import bindings, program
from terrace_dialects.program import Port, Signature
from terrace_dialects.workspace import Workspace


def _read_graph(imported: Imported, request: Request, signature: Signature) -> SourceGraph | None:
    if imported.trace is None:
        return None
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
            self._module, self._weights = imported.module, self._workspace.weights
            signature = Signature.of(self._module)
            assert signature
            if (graph := _read_graph(imported, request, signature)) is None:
                raise InputError("IR does not have the source's tensors; give the model itself")
            self._signature, self.graph = signature, graph
            self.inputs = list(map(spec_of, signature.inputs))
            self._sample = partial(typical_feed, self._module, request, integers_below=2)
        self._examples = graph.examples() if request.constants else {}
        """These may give the constants too, which the compiled model does not take."""
        self.tensors, self._feed = graph.tensors, dict[str, np.ndarray]()
        self._has_inputs = False
        self.by_name = {name: tensor for tensor in self.tensors for name in tensor.names}
        self.outputs = list(dict.fromkeys(self.by_name[port.name] for port in signature.outputs))

    def _active(self) -> AbstractContextManager[None]:
        return compiler.compiling(self._workspace)

    def take_inputs(self, inputs: Any) -> None:
        names = [spec.name for spec in self.inputs]
        nesting = self._signature.structure or structure.flat_structure(names, 1)
        if self._examples:
            values = [self._examples[name] for name in names]
        elif isinstance(inputs, Mapping) and inputs.keys() == set(names):
            values = [inputs[name] for name in names]
        else:
            given = structure.name_arguments(nesting, *as_arguments(inputs))
            values = key_values.flatten_arguments(nesting, given, self.inputs)
        self._feed = dict(zip(names, map(arrays.as_input, values, self.inputs), strict=True))
        self._has_inputs = True

    @property
    def feed(self) -> dict[str, np.ndarray]:
        if not self._feed:
            with self._active():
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
        with self._active(), tempfile.TemporaryDirectory(prefix="terrace-") as scratch:
            self._workspace.weights = self._weights.copy()
            self._return(wanted)
            module, folder = ir.Module.parse(program.to_text(self._module)), Path(scratch) / "model"
            if list(wanted) != self.outputs:
                _drop_later_ops(program.entry_function(module))
            compiler.write_model(module, folder, self.settings)
            return Model(folder, self.settings.threads, device=self.settings.device)

    def _return(self, wanted: Sequence[SourceTensor]) -> None:
        function = program.entry_function(self._module)
        bindings.terminator(function.entry_block).erase()
        with ir.InsertionPoint(function.entry_block):
            func.ReturnOp([tensor.value.value for tensor in wanted])
        program.set_function_type(function)
        ports = [Port(tensor.name, tensor.value.type) for tensor in wanted]
        flat = structure.flat_structure([spec.name for spec in self.inputs], len(ports))
        Signature(self._signature.inputs, ports, flat).attach(self._module)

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


def _drop_later_ops(function: func.FuncOp) -> None:
    """Or a check that fails further on would keep the earlier tensors from being seen."""
    for op in reversed(list(function.entry_block.operations)[:-1]):
        if not bindings.is_unused(op):
            break
        op.erase()


def _listed(tree: Any) -> Any:
    if not isinstance(tree, _Branch):
        return tree
    items = {key: _listed(item) for key, item in tree.items()}
    is_list = items.keys() == set(map(str, range(len(items))))
    return [items[str(i)] for i in range(len(items))] if is_list else items


class _Branch(dict[str, Any]):
    pass


def as_arguments(inputs: Any, by_path: bool = False) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With `by_path`, a feed's `images.0` is the first item of the argument `images`."""
    if not isinstance(inputs, Mapping):
        return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
    root = _Branch()
    for name, value in inputs.items():
        *path, last = str(name).split(".") if by_path else [name]
        branch = root
        for key in path:
            if not isinstance(branch.setdefault(key, _Branch()), _Branch):
                return (), dict(inputs)
            branch = branch[key]
        branch[last] = value
    return (), {key: _listed(item) for key, item in root.items()}
