"""A whole model as a module: its entry function, and the attributes that describe it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.errors import IllFormed
from terrace_dialects.ops import LayerWeightOp, WeightOp
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.states import states_of
from terrace_dialects.tensor import TensorType
from terrace_dialects.weights import Weights
from terrace_dialects.workspace import Workspace

ENTRY = "main"
_UNKNOWN_SIZE = 64
_WEIGHT_FILE = Attribute("weight_file", str, MODULE)
_PORTS = [Attribute(name, list[dict[str, Any]], MODULE) for name in ("inputs", "outputs")]
_STRUCTURE = Attribute("structure", str, MODULE)
_TYPICAL_SIZES = Attribute("typical_sizes", dict[str, int], MODULE)
_SOURCE_OPS = Attribute("source_ops", list[tuple[str, int]], MODULE)


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: TensorType

    @property
    def display_shape(self) -> list[int | str]:
        return [dim_text.display(dim) for dim in self.type.shape]


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    structure: Any = None
    """How arguments and results nest around the ports, as JSON that only the loader reads."""

    def attach(self, module: ir.Module) -> None:
        for attribute, ports in zip(_PORTS, (self.inputs, self.outputs), strict=True):
            entries = [{"name": p.name, "type": ir.TypeAttr.get(p.type.to_mlir())} for p in ports]
            attribute.set(module, entries)
        if self.structure is not None:
            _STRUCTURE.set(module, json.dumps(self.structure))

    @staticmethod
    def of(module: ir.Module) -> "Signature | None":
        if not all(attribute.is_on(module) for attribute in _PORTS):
            return None
        inputs, outputs = (
            [
                Port(entry["name"], TensorType.from_mlir(entry["type"].value))
                for entry in attribute.get(module) or []
            ]
            for attribute in _PORTS
        )
        structure = json.loads(_STRUCTURE.get(module) or "null")
        return Signature(inputs, outputs, structure)

    @staticmethod
    def infer(function: func.FuncOp) -> "Signature":
        """Names for a function written by hand, which has none."""
        inputs, results = function.type.inputs, function.type.results
        names = ["output"] if len(results) == 1 else map(str, range(len(results)))
        return Signature(
            [Port(f"arg{i}", TensorType.from_mlir(t)) for i, t in enumerate(inputs)],
            [Port(name, TensorType.from_mlir(t)) for name, t in zip(names, results, strict=True)],
        )


def functions(module: ir.Module) -> list[func.FuncOp]:
    return [op for op in module.body.operations if isinstance(op, func.FuncOp)]


def entry_function(module: ir.Module) -> func.FuncOp:
    for function in functions(module):
        if function.sym_name.value == ENTRY:
            return function
    raise IllFormed(f"the module has no function named @{ENTRY}")


def set_function_type(function: func.FuncOp) -> None:
    """Make a function's type agree with its arguments and with what it returns."""
    block = function.entry_block
    results = [value.type for value in bindings.terminator(block).operands]
    signature = ir.FunctionType.get([argument.type for argument in block.arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def set_typical_sizes(module: ir.Module, sizes: dict[dims.Expr, int]) -> None:
    if sizes:
        entries = {str(symbol): size for symbol, size in sizes.items()}
        _TYPICAL_SIZES.set(module, entries)


def typical_sizes(module: ir.Module) -> dict[Any, int]:
    """The value of each symbol that schedules should be chosen for."""
    entries = _TYPICAL_SIZES.get(module) or {}
    return {dim_text.parse(symbol): size for symbol, size in entries.items()}


def typical_size(dim: dims.Dim, typical: dict[Any, int]) -> int:
    guesses = {symbol: typical.get(symbol, _UNKNOWN_SIZE) for symbol in dims.symbols_in(dim)}
    try:
        return max(min(int(str(dims.substitute(dim, guesses))), 2**31), 1)
    except IllFormed:
        return 1


def set_source_ops(module: ir.Module, counts: Mapping[str, int]) -> None:
    _SOURCE_OPS.set(module, list(counts.items()))


def source_ops(module: ir.Module) -> dict[str, int]:
    """How many ops of each kind the source model has."""
    return dict(_SOURCE_OPS.get(module) or [])


def parse(text: str, folder: Path) -> ir.Module:
    """Read IR into the current workspace. A relative weight file is looked for in `folder`."""
    # A released name. A quote within a string is escaped, so no user's text can match this.
    module = ir.Module.parse(text.replace('"terrace.suppress"(', '"terrace.nms"('))
    path = _WEIGHT_FILE.get(module)
    Workspace.current().weights = Weights(folder / path if path else None)
    return module


def save_weights(module: ir.Module, path: Path) -> None:
    Workspace.current().weights.save(path)
    _WEIGHT_FILE.set(module, str(path.resolve()))


def save(module: ir.Module, path: Path) -> None:
    """As text, with a weight file beside it. The two can be moved together."""
    Workspace.current().weights.save(weights := path.with_name(f"{path.name}.safetensors"))
    _WEIGHT_FILE.set(module, weights.name)
    path.write_text(to_text(module), "utf-8")
    weights.chmod(path.stat().st_mode)  # safetensors leaves it for its owner alone.


def forget_stale_weight_file(module: ir.Module) -> None:
    """Once passes have made new weights, the file's names may stand for other values."""
    if Workspace.current().weights.changed:
        _WEIGHT_FILE.drop(module)


def drop_unused_weights(module: ir.Module) -> None:
    used = [op.key for op in bindings.ops_of(WeightOp, module.operation)]
    used += [key for op in bindings.ops_of(LayerWeightOp, module.operation) for key in op.keys]
    Workspace.current().weights.keep_only([*used, *(state.start for state in states_of(module))])


def to_text(module: ir.Module, locations: bool = True) -> str:
    return module.operation.get_asm(enable_debug_info=locations, assume_verified=True)
