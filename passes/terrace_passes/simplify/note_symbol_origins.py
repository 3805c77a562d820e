from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings, locations, ops, program
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.tensor import Tensor
from terrace_passes.builders import shaped
from terrace_passes.framework import module_pass

_CAUSES = {
    "terrace.nonzero": "a count of the elements that data selects",
    "terrace.read_sizes": "a value that is read from a tensor",
    "scf.if": "a size that differs between branches",
    "scf.while": "a size that changes in a loop",
}


@dataclass(frozen=True)
class Origin:
    symbol: str
    cause: str
    source: str


_ORIGINS = Attribute("symbol_origins", list[Origin], MODULE)


def symbol_origins(module: ir.Module) -> list[Origin]:
    return _ORIGINS.get(module) or []


def _symbols_in(sizes: list[dims.Dim]) -> list[dims.Expr]:
    return [symbol for size in sizes for symbol in sorted(dims.symbols_in(size), key=str)]


@module_pass
def note_symbol_origins(module: ir.Module) -> None:
    """Record the input or the source op behind each size that is not known at compile time.

    `terrace inspect` prints them.
    """
    signature = program.Signature.of(module)
    origins: dict[dims.Expr, tuple[str, str]] = {}
    for port in signature.inputs if signature else ():
        for axis, size in enumerate(port.type.shape):
            for symbol in _symbols_in([size]):
                origins.setdefault(symbol, (f"dimension {axis} of an input", repr(port.name)))
    in_shapes = set(origins)
    for op in bindings.walk(module.operation):
        is_static = (not shaped.is_tensor(x) or x.type.has_static_shape for x in op.results)
        cause = _CAUSES.get(bindings.op_name(op))
        if not cause and all(is_static):
            continue
        values = [*op.results, *(x for block in bindings.blocks_in(op) for x in block.arguments)]
        symbols = _symbols_in(
            [n for x in filter(shaped.is_tensor, values) for n in Tensor(x).shape]
        )
        in_shapes.update(symbols)
        for symbol in _symbols_in(list(op.symbols)) if isinstance(op, ops.ReadSizesOp) else symbols:
            if cause:
                origins.setdefault(symbol, (cause, locations.describe(op.location)))
    found = [Origin(str(dim_text.display(s)), *why) for s, why in origins.items() if s in in_shapes]
    if found:
        _ORIGINS.set(module, found)
