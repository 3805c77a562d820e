"""RNN, GRU and LSTM: one product for all inputs, then a loop over time for each direction."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import composites, dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.errors import NotSupported
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Floats = Sequence[float]
Activation = Callable[[Tensor], Tensor]
Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""From one step's projected input and the state, the next state. The hidden values come first."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    "relu": (composites.relu, ()),
    "tanh": (lambda x: ops.elementwise("tanh", x), ()),
    "sigmoid": (composites.sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (composites.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.select(x < alpha, 0, x), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: ops.elementwise("tanh", x * beta) * alpha, (None, None)),
    "hardsigmoid": (composites.hard_sigmoid, (0.2, 0.5)),
    "elu": (composites.elu, (1.0,)),
    "softsign": (lambda x: x / (1 + ops.elementwise("abs", x)), ()),
    "softplus": (composites.softplus, ()),
}
"""Each function, and the defaults of the alpha and beta that it takes."""

_GOES_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """Only a function that takes an alpha or a beta uses one up."""
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise NotSupported(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = list(itertools.starmap(next, zip(supplies, defaults, strict=False)))
        expect(None not in parameters, f"{name} needs an activation_alpha and an activation_beta")
        return lambda x: function(x, *parameters)

    return [bound(name) for name in names]


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction. Gates lie side by side along the last axis."""

    index: int
    recurrence: Tensor
    input_bias: Tensor
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None

    @property
    def hidden(self) -> Dim:
        return self.recurrence.shape[0]

    def gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        return ops.narrow(x, x.rank - 1, first * self.hidden, count * self.hidden)

    def activate(self, which: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else composites.clamp(x, -self.clip, self.clip)
        return self.activations[which](clipped)


def _row(x: Tensor, index: int) -> Tensor:
    return ops.squeeze(ops.narrow(x, 0, index, 1), [0])


def _given(x: Tensor | None, shape: Sequence[Dim], like: Tensor, what: str) -> Tensor:
    """An operand in the type that it is computed in, or the zeros that it defaults to."""
    if x is None:
        return ops.broadcast(ops.constant(0, dtypes.arithmetic_type(like.dtype)), shape)
    expect(x.dtype == like.dtype, f"{what} is {x.dtype}, but the input is {like.dtype}")
    return ops.widen(ops.conform(x, shape, what))


def _sweep(
    cell: Cell, projected: Tensor, initial: list[Tensor], lengths: Tensor | None, backward: bool
) -> list[Tensor]:
    """Every step's hidden values, then the last state. Beyond a length, the state stands still."""
    steps = projected.shape[0]

    def step(trip: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        time = -trip + (steps - 1) if backward else trip
        new = cell(ops.gather(projected, time, 0, wrap=False), state)
        if lengths is None:
            return new, new[:1]
        kept = [ops.select(time < lengths, a, b) for a, b in zip(new, state, strict=True)]
        return kept, [ops.select(time < lengths, new[0], 0)]

    last, outputs = initial, ops.broadcast(initial[0], (0, *initial[0].shape))
    if steps != 0:
        last, (outputs,) = ops.counted_loop(steps, initial, step)
    if backward:
        outputs = ops.strided_slice(outputs, 0, None, None, -1)
    # An empty sequence has no last output. The specification is silent; ONNX Runtime gives zeros.
    has_steps = (ops.as_tensor(steps, dtypes.I64) if lengths is None else lengths) > 0
    if lengths is not None or dims.less(0, steps) != 1:
        last = [ops.select(has_steps, part, 0) for part in last]
    return [outputs, *last]


@dataclass(frozen=True)
class _Layer:
    """The attributes that the three ops share."""

    gate_count: int
    default_activations: Sequence[str]
    activations: Sequence[str] | None
    alphas: Floats
    betas: Floats
    clip: float | None
    direction: str
    hidden_size: int | None
    layout: int

    def __post_init__(self) -> None:
        expect(self.direction in _GOES_BACKWARD, f"direction is {self.direction!r}")
        expect(self.layout in (0, 1), f"layout is {self.layout}")
        expect(self.clip is None or self.clip > 0, f"clip is {self.clip}")
        expect(self.hidden_size is None or self.hidden_size > 0, "hidden_size must be positive")

    @property
    def count(self) -> int:
        return len(_GOES_BACKWARD[self.direction])

    def _directions(self, x: Tensor, recurrence: Tensor, bias: Tensor | None) -> list[_Direction]:
        each = len(self.default_activations)
        names = self.activations or [*self.default_activations] * self.count
        expect(len(names) == each * self.count, f"it needs {each} activations for each direction")
        functions = _activations(names, self.alphas, self.betas)
        hidden = self.hidden_size or recurrence.shape[recurrence.axis(2)]
        width = self.gate_count * hidden
        recurrence = _given(recurrence, (self.count, width, hidden), x, "R")
        bias = _given(bias, (self.count, 2 * width), x, "B")
        return [
            _Direction(
                i,
                ops.transpose(_row(recurrence, i), [1, 0]),
                ops.narrow(_row(bias, i), 0, 0, width),
                ops.narrow(_row(bias, i), 0, width, width),
                functions[i * each : (i + 1) * each],
                self.clip,
            )
            for i in range(self.count)
        ]

    def run(
        self,
        make_cell: Callable[[_Direction], Cell],
        x: Tensor,
        weights: Tensor,
        recurrence: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        *initial: Tensor | None,
    ) -> list[Tensor]:
        expect(x.rank == 3 and dtypes.is_float(x.dtype), f"{x.type} is not a batch of sequences")
        x = ops.move_axis(x, self.layout, 0)
        steps, batch, features = x.shape
        directions = self._directions(x, recurrence, bias)
        hidden, width = directions[0].recurrence.shape
        weights = _given(weights, (self.count, width, features), x, "W")
        shape = (batch, self.count, hidden) if self.layout else (self.count, batch, hidden)
        state = [
            ops.move_axis(_given(part, shape, x, "the initial state"), self.layout, 0)
            for part in initial
        ]
        if lengths is not None:
            lengths = ops.conform(lengths, [batch], "sequence_lens")
            lengths = ops.unsqueeze(ops.wrap_indices(lengths, steps + 1, wrap=False), [1])
        rows = ops.reshape(ops.widen(x), (steps * batch, features))
        swept = []
        for direction, backward in zip(directions, _GOES_BACKWARD[self.direction], strict=True):
            product = ops.matmul(rows, ops.transpose(_row(weights, direction.index), [1, 0]))
            projected = ops.reshape(product + direction.input_bias, (steps, batch, width))
            start = [_row(part, direction.index) for part in state]
            swept.append(_sweep(make_cell(direction), projected, start, lengths, backward))
        return [ops.cast(self._joined(parts), x.dtype) for parts in zip(*swept, strict=True)]

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        """Each direction's `[..., batch, hidden]` as one tensor, in the layer's layout."""
        joined = ops.concat([ops.unsqueeze(part, [-3]) for part in parts], -3)
        return ops.move_axis(joined, -2, 0) if self.layout else joined


@rule("RNN")
def rnn(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def make_cell(d: _Direction) -> Cell:
        return lambda projected, state: [
            d.activate(0, ops.matmul(state[0], d.recurrence) + d.recurrence_bias + projected)
        ]

    if activations and len(activations) == 2 and direction != "bidirectional":
        activations = activations[
            :1
        ]  # The attribute's own default has two, whatever the direction.
    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    layer = _Layer(1, ["Tanh"], *shared)
    return layer.run(make_cell, x, weights, recurrence, bias, lengths, initial_h)


@rule("GRU")
def gru(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def make_cell(d: _Direction) -> Cell:
        gate_weights, gate_bias = d.gates(d.recurrence, 0, 2), d.gates(d.recurrence_bias, 0, 2)
        new_weights, new_bias = d.gates(d.recurrence, 2), d.gates(d.recurrence_bias, 2)

        def cell(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
            (h,) = state
            both = d.activate(0, ops.matmul(h, gate_weights) + gate_bias + d.gates(projected, 0, 2))
            update, reset = d.gates(both, 0), d.gates(both, 1)
            if linear_before_reset:
                recalled = reset * (ops.matmul(h, new_weights) + new_bias)
            else:
                recalled = ops.matmul(reset * h, new_weights) + new_bias
            return [(1 - update) * d.activate(1, recalled + d.gates(projected, 2)) + update * h]

        return cell

    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    layer = _Layer(3, ["Sigmoid", "Tanh"], *shared)
    return layer.run(make_cell, x, weights, recurrence, bias, lengths, initial_h)


@rule("LSTM")
def lstm(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Tensor]:
    """The gates are input, output, forget and cell. `clip` bounds them, but not the cell state."""

    def make_cell(d: _Direction) -> Cell:
        peeps = []
        if peepholes is not None:
            row = _row(_given(peepholes, (layer.count, 3 * d.hidden), x, "P"), d.index)
            peeps = [d.gates(row, i) for i in range(3)]

        def cell(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
            h, c = state
            sums = ops.matmul(h, d.recurrence) + d.recurrence_bias + projected

            def gate(i: int, seen: Tensor) -> Tensor:
                own = d.gates(sums, i)
                return d.activate(0, own + peeps[i] * seen if peeps else own)

            admitted = gate(0, c)
            kept = 1 - admitted if input_forget else gate(2, c)
            c = kept * c + admitted * d.activate(1, d.gates(sums, 3))
            return [gate(1, c) * d.activations[2](c), c]

        return cell

    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    layer = _Layer(4, ["Sigmoid", "Tanh", "Tanh"], *shared)
    return layer.run(make_cell, x, weights, recurrence, bias, lengths, initial_h, initial_c)
