"""Making states of inputs that the next call would be given from this call's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace.errors import InputError
from terrace.frontends.request import Imported, Request
from terrace.loading import structure
from terrace_dialects import bindings, dtypes, locations, ops, program, states
from terrace_dialects.program import Port, Signature
from terrace_dialects.shapes import dim_text, dims
from terrace_dialects.tensor import Tensor, TensorType

USUAL_CAPACITY = 4096
"""How far a state may grow if `shapes` gives its symbol no `max`."""


@dataclass(frozen=True)
class _Tie:
    port: Port
    argument: Tensor
    new: Tensor

    @property
    def axis(self) -> int | None:
        """The one along which it grows, if it does."""
        old, new = self.port.type, self.new.type
        free = [axis for axis, size in enumerate(old.shape) if isinstance(size, dims.Expr)]
        if old.dtype != new.dtype or len(old.shape) != len(new.shape):
            raise InputError(f"the state {self.port.name!r} is {old}, but its output is {new}")
        if len(free) > 1 or (free and not dims.is_symbol(old.shape[free[0]])):
            raise InputError(
                f"the state {self.port.name!r} is {old}; fix all but one of its sizes in `shapes`"
            )
        if free and old.shape[free[0]] == new.shape[free[0]]:
            raise InputError(
                f"the state {self.port.name!r} is {old}, and does not grow; fix it in `shapes`"
            )
        return free[0] if free else None


def _position(name: str, ports: list[Port], role: str) -> int:
    names = [port.name for port in ports]
    if name not in names:
        known = ", ".join(map(repr, names)) or "none"
        raise InputError(f"state names the {role} {name!r}, but the model's {role}s are {known}")
    return names.index(name)


def _grown(tie: _Tie, state: Tensor, axis: int) -> Tensor:
    """If the output only adds to the input, then only the new part is written."""
    op, length = tie.new.producer, tie.port.type.shape[axis]
    if not isinstance(op, ops.ConcatOp) or (op.left, op.axis) != (tie.argument, axis):
        shape = ops.replaced(state.shape, axis, tie.new.shape[axis])
        return ops.put_along(state, axis, 0, ops.conform(tie.new, shape, "a state's new value"))
    with ir.InsertionPoint(op), op.location:
        updated = ops.put_along(state, axis, length, op.right)
        op.result.replace_all_uses_with(ops.narrow(updated, axis, 0, op.tensor.shape[axis]).value)
    return updated


class _Tying:
    def __init__(self, function: func.FuncOp, given: set[dims.Expr], request: Request) -> None:
        self._given, self._request = given, request
        self._start = ir.InsertionPoint.at_block_begin(function.entry_block)
        self._end = ir.InsertionPoint.at_block_terminator(function.entry_block)
        self._lengths: dict[dims.Dim, tuple[Tensor, dims.Dim]] = {}

    def _capacity(self, symbol: dims.Dim) -> int:
        described = self._request.symbols.get(symbol)  # type: ignore[arg-type]
        return USUAL_CAPACITY if described is None or described.max is None else described.max

    def _length(self, tie: _Tie, axis: int) -> Tensor:
        old, new = tie.port.type.shape[axis], tie.new.shape[axis]
        name, capacity = str(dim_text.display(old)), self._capacity(old)
        if old not in self._lengths:
            with self._start:
                count = states.declare(name, TensorType((), dtypes.I64))
                if old in self._given:
                    message = f"{ops.literal_text(repr(name))} is {{}}, but the state holds {{}}"
                    held = ops.read_sizes(count)[0]
                    ops.require(dims.equal(old, held), message, old, held)
                else:
                    ops.ReadLengthOp.create(source=count, symbol=old)
            with self._end:
                states.assign(count, ops.as_tensor(new, dtypes.I64))
                message = f"the state is full: {ops.literal_text(repr(name))} would be {{}}"
                ops.require(
                    dims.less_equal(new, capacity), f"{message}, but has room for {capacity}", new
                )
            self._lengths[old] = count, new
        count, shared = self._lengths[old]
        with self._end:
            ops.require(
                dims.equal(new, shared), "states of one length grow to {} and {}", new, shared
            )
        return count

    def tie(self, tie: _Tie) -> None:
        kind, axis = tie.port.type, tie.axis
        if axis is None:
            with self._start:
                value = state = states.declare(tie.port.name, kind)
            with self._end:
                states.assign(state, tie.new)
        else:
            count, length = self._length(tie, axis), kind.shape[axis]
            with self._start:
                room = kind.with_shape(ops.replaced(kind.shape, axis, self._capacity(length)))
                states.let_grow(state := states.declare(tie.port.name, room), axis, count)
                value = ops.narrow(state, axis, 0, length)
            with self._end:
                states.assign(state, _grown(tie, state, axis))
        tie.argument.value.replace_all_uses_with(value.value)


def tie_state(imported: Imported, request: Request) -> Imported:
    """Each state starts as zeros, or if it grows, with a length of 0."""
    module, pairs = imported.module, request.state
    signature, function = Signature.of(module), program.entry_function(module)
    assert signature
    inputs, outputs = list(signature.inputs), list(signature.outputs)
    tied: Mapping[int, int] = {
        _position(old, inputs, "input"): _position(new, outputs, "output")
        for old, new in pairs.items()
    }
    kept_inputs = [i for i in range(len(inputs)) if i not in tied]
    kept_outputs = [i for i in range(len(outputs)) if i not in tied.values()]
    given = set().union(*(dims.symbols_in(n) for i in kept_inputs for n in inputs[i].type.shape))
    end, tying = bindings.terminator(function.entry_block), _Tying(function, given, request)
    for old, new in tied.items():
        with locations.source_location(inputs[old].name):
            tying.tie(_Tie(inputs[old], Tensor(function.arguments[old]), Tensor(end.operands[new])))
    with ir.InsertionPoint(end):
        func.ReturnOp([end.operands[i] for i in kept_outputs])
    end.erase()
    for position in sorted(tied, reverse=True):
        function.entry_block.erase_argument(position)
    program.set_function_type(function)
    nesting = signature.structure or structure.flat_structure(
        [x.name for x in inputs], len(outputs)
    )
    if "caches" in nesting:
        raise InputError("a key-value cache object cannot be tied; use terrace.generation")
    ports = [inputs[i] for i in kept_inputs], [outputs[i] for i in kept_outputs]
    Signature(*ports, structure.with_only(nesting, kept_inputs, kept_outputs)).attach(module)
    module.operation.verify()
    return replace(imported, rebuild_result=None, trace=None)
