"""Imported IR, such as a quantized model's, judged by evaluating its ops in NumPy."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch_mlir import ir

from terrace.debugging import evaluation
from terrace.debugging.evaluation import between, can_evaluate, operands_of
from terrace.debugging.graph import SourceGraph, SourceTensor, Values, reached_from
from terrace.driver import probes
from terrace.driver.compiler import compiling
from terrace.errors import UnsupportedError
from terrace.frontends.assembly import build_module
from terrace.frontends.request import Request
from terrace_dialects import bindings, composites, locations, ops, program
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace
from terrace_passes.builders.rewriting import before


def _kind(op: ir.OpView) -> str:
    is_named = isinstance(op, ops.ElementwiseOp)
    return op.kind if is_named else bindings.op_name(op).rpartition(".")[2]


def _source_name(op: ir.OpView) -> str:
    """The last tensor that a source op gives is named so. The others add their own op's kind."""
    return next(iter(locations.source_names(op.location)), _kind(op))


def _is_shown(tensor: Tensor, op: ir.OpView) -> bool:
    """Levels are, and what leaves a source op, and what NumPy must take from Terrace."""
    if isinstance(op, ops.QuantizeOp) or not can_evaluate(tensor):
        return True
    if isinstance(op, ops.DequantizeOp | ops.SizesOp) or ops.is_constant(tensor):
        return False
    return any(user.location != op.location for user in bindings.users(tensor.value))


class IrGraph(SourceGraph):
    framework = "the IR's ops in NumPy"

    def __init__(self, module: ir.Module, signature: program.Signature) -> None:
        self._workspace, self._sizes = Workspace.current(), dict[dims.Expr, dims.Dim]()
        block, outputs = program.entry_function(module).entry_block, probes.returned(module)
        self._spelled = dict[Tensor, Tensor]()
        """Attention, as the ops that it is made of."""
        self._tensors, self._names = dict[Tensor, SourceTensor](), Counter(outputs.keys())
        ports: dict[Tensor, list[str]] = {tensor: [] for tensor in outputs.values()}
        for name, tensor in outputs.items():
            ports[tensor].append(name)
        for port, tensor in zip(signature.inputs, map(Tensor, block.arguments), strict=True):
            name = port.name if outputs.get(port.name, tensor) == tensor else f"{port.name}:in"
            self._names[name] += 1
            self._add(tensor, list(dict.fromkeys([name, *ports.get(tensor, [])])))
        needed = {x.value for x in between(ports, self._tensors)}
        self._order = [Tensor(x) for op in block.operations for x in op.results if x in needed]
        for tensor in self._order:
            if isinstance(op := tensor.producer, ops.AttentionOp):
                with before(op):
                    self._spelled[tensor] = composites.spell_out(op).result
        shown = [x for x in self._order if x in ports or _is_shown(x, x.producer)]
        lasts = {_source_name(tensor.producer): tensor for tensor in shown}
        for tensor in shown:
            name = _source_name(tensor.producer)
            name = name if lasts[name] == tensor else f"{name}:{_kind(tensor.producer)}"
            self._add(tensor, ports.get(tensor) or [self._unique(name)])
        self.tensors = list(self._tensors.values())
        self.unjudged = [
            own
            for tensor, own in self._tensors.items()
            if not own.is_input and not can_evaluate(self._spelled.get(tensor, tensor))
        ]

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}:{self._names[name] - 1}"

    def _add(self, tensor: Tensor, names: list[str]) -> None:
        behind = reached_from(operands_of(tensor), operands_of, self._tensors.__contains__)
        operands = [*filter(None, map(self._tensors.get, behind))]
        op, node, place = tensor.producer, names[0], repr(names[0])
        if op is not None and (known := locations.source_names(op.location)):
            node, place = known[0], locations.describe(op.location)
        kind = "input" if op is None else _kind(op)
        is_constant = ops.is_constant(tensor)
        self._tensors[tensor] = SourceTensor(
            names, kind, node, place, tensor, operands, is_constant
        )

    def compute(self, wanted: Sequence[SourceTensor], given: Values) -> Values:
        known = {tensor.value: array for tensor, array in given.items()}
        with compiling(self._workspace):
            self._sizes |= evaluation.sizes_in(known)
            needed = set(between((tensor.value for tensor in wanted), known))
            for tensor in filter(needed.__contains__, self._tensors):
                own = self._spelled.get(tensor, tensor)
                known[tensor] = evaluation.evaluate([own], known, self._sizes)[own]
        return {tensor: known[tensor.value] for tensor in wanted}

    def write_part(
        self, result: SourceTensor, given: Values, folder: Path
    ) -> tuple[Path, Any, str]:
        arrays = {tensor.value: array for tensor, array in given.items()}

        def body(arguments: list[Tensor]) -> dict[str, Tensor]:
            copies = {x.value: new.value for x, new in zip(arrays, arguments, strict=True)}
            for tensor in filter(set(between([result.value], arrays)).__contains__, self._order):
                self._copy(tensor, copies)
            return {"output": Tensor(copies[result.value.value])}

        feed = {f"input{number}": np.asarray(x) for number, x in enumerate(arrays.values())}
        ports = [program.Port(name, TensorType(x.shape, x.dtype)) for name, x in feed.items()]
        with compiling(self._workspace), self._workspace.borrowed_weights():
            module = build_module(Request(None), ports, body)
            program.drop_unused_weights(module)
            program.save(module, folder / "model.mlir")
        return folder / "model.mlir", feed, "output"

    def _copy(self, tensor: Tensor, copies: dict[ir.Value, ir.Value]) -> None:
        op = tensor.producer
        if op and ops.is_constant(tensor):
            bindings.clone(op, copies)
        elif isinstance(op, ops.TensorOp) and can_evaluate(self._spelled.get(tensor, tensor)):
            with op.location:
                copy = evaluation.with_fixed_sizes(op, self._sizes)
            bindings.substitute(copy, copies)
            copies[tensor.value] = copy.result
        else:
            raise UnsupportedError("only ops that NumPy can evaluate are written to a reproducer")
