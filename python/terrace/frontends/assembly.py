"""What both importers do around their rules: build the entry function, and gather refusals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import func

from terrace.errors import InvalidModelError, UnsupportedError
from terrace.frontends.request import Request
from terrace.loading.state import SEED
from terrace.loading.text import printable
from terrace_dialects import bindings, dtypes, limits, locations, ops, program, states
from terrace_dialects.composites import random
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Port, Signature
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

_PLACES_SHOWN = 3


class Unknown:
    """Stands for the result of an op that was refused, so that the import can go on."""


class SubgraphRefused(Exception):
    """A subgraph's results are unknown, for a reason that has already been noted."""


class Refused(UnsupportedError):
    """With what `terrace inspect` can still show of the model. Users get its base class."""

    def __init__(self, message: str, places: Mapping[str, Sequence[str]] | None = None) -> None:
        super().__init__(message)
        self.places = dict(places or {})
        self.inputs: Sequence[Port] = ()
        self.ops: Mapping[str, int] = {}


def place_lines(places: Iterable[str]) -> list[str]:
    """A model may have one op in hundreds of places, and the first few are enough to find it."""
    lines = [f"at {place}" for place in places if place]
    rest = len(lines) - _PLACES_SHOWN
    return [*lines[:_PLACES_SHOWN], f"and in {rest} more places"] if rest > 1 else lines


class Refusals:
    """Every op that cannot be imported, so that the user learns of them all at once."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, what: str, location: ir.Location) -> None:
        self._places[printable(what)][printable(locations.describe(location))] = None

    @contextmanager
    def importing(self, op: str, location: ir.Location) -> Iterator[None]:
        """Build under `location`. A refusal is noted, and the code after the block goes on."""
        try:
            with location:
                yield
        except NotSupported as error:
            self.add(f"{op}: {error}", location)
        except IllFormed as error:
            self.raise_if_any()
            raise InvalidModelError(
                printable(f"{op} at {locations.describe(location)}: {error}")
            ) from None

    def raise_if_any(self) -> None:
        if self._places:
            lines = ["the model uses operations that Terrace does not support:"]
            for what, places in self._places.items():
                lines += [f"  {what}", *(f"    {line}" for line in place_lines(places))]
            raise Refused("\n".join(lines), {k: list(v) for k, v in self._places.items()})


Body = Callable[[list[Tensor]], Mapping[str, Tensor]]


def build_module(
    request: Request,
    inputs: Sequence[Port],
    body: Body,
    source_ops: Iterable[str] = (),
    structure: Any = None,
    example_sizes: Mapping[dims.Expr, int] | None = None,
) -> ir.Module:
    """A module whose entry function is built by `body`, which gives the outputs by name."""
    _check_ports("input", inputs)
    module, counts = ir.Module.create(), dict(Counter(source_ops).most_common())
    program.set_source_ops(module, counts)
    with ir.InsertionPoint(module.body):
        function = func.FuncOp(program.ENTRY, ([port.type.to_mlir() for port in inputs], []))
    used = set().union(*(dims.symbols_in(dim) for port in inputs for dim in port.type.shape))
    with ir.InsertionPoint(function.add_entry_block()):
        _require_ranges(request, used)
        try:
            with _seeded(request.seed, function.entry_block):
                results = body([Tensor(argument) for argument in function.arguments])
        except Refused as error:
            error.inputs, error.ops = inputs, counts
            raise
        func.ReturnOp([tensor.value for tensor in results.values()])
    program.set_function_type(function)
    outputs = [Port(name, tensor.type) for name, tensor in results.items()]
    _check_ports("output", outputs)
    Signature(inputs, outputs, structure).attach(module)

    leading = {port.type.shape[0] for port in inputs if len(port.type.shape) > 1}
    typical = dict.fromkeys(sorted(used & leading, key=str), 1) | dict(example_sizes or {})
    typical |= {symbol: dim.typical for symbol, dim in request.symbols.items() if dim.typical}
    program.set_typical_sizes(module, typical)
    module.operation.verify()
    return module


@contextmanager
def _seeded(seed: int | None, block: ir.Block) -> Iterator[None]:
    """Without a `seed`, only a model that turns out to have random ops gets that state."""
    workspace, kind = Workspace.current(), TensorType((), dtypes.U64)
    pending = ops.StateOp.create([kind.to_mlir()], key=SEED)
    workspace.seed = Tensor(pending.result)
    try:
        yield
    finally:
        workspace.seed = None
    if seed is not None or not bindings.is_unused(pending):
        with ir.InsertionPoint.at_block_begin(block):
            state = states.declare(SEED, kind, np.array(seed or 0, dtypes.U64), is_seed=True)
        pending.result.replace_all_uses_with(state.value)
        states.assign(state, random.next_seed(state))
    pending.erase()


def _check_ports(kind: str, ports: Sequence[Port]) -> None:
    for port in ports:
        try:
            limits.check(len(port.type.shape), limits.PORT_RANK, "a rank of {}")
            port.type.to_mlir()
        except NotSupported as error:
            raise UnsupportedError(f"{kind} {port.name!r}: {error}") from None


def _require_ranges(request: Request, used: set[dims.Expr]) -> None:
    for symbol, dim in request.symbols.items():
        if symbol in used:
            require_range(symbol, dim.min, dim.max)


def require_range(size: dims.Dim, low: int | None, high: int | None) -> None:
    name = ops.literal_text(repr(dim_text.display(size)))
    if low is not None:
        ops.require(dims.less_equal(low, size), f"{name} is {{}}, but must be at least {low}", size)
    if high is not None:
        ops.require(
            dims.less_equal(size, high), f"{name} is {{}}, but must be at most {high}", size
        )
