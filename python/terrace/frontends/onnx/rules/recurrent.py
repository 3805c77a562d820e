"""RNN, GRU and LSTM: one product for all inputs, then a loop over time for each direction."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from terrace.frontends.onnx.registry import MICROSOFT, Node, rule
from terrace.frontends.onnx.rules.quantized_layers import dynamic_quantize_matmul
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

_LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")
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
class _Matrix:
    """One direction's weights, with a column for each gate's each element."""

    values: Tensor
    product: Callable[[Tensor, Tensor], Tensor] = ops.matmul

    def apply(self, rows: Tensor) -> Tensor:
        return self.product(rows, self.values)


@dataclass(frozen=True)
class _Weights:
    """W or R, as `[direction, gate, term]`."""

    values: Tensor

    def matrices(self, shape: tuple[int, Dim, Dim], like: Tensor, what: str) -> list[_Matrix]:
        values = _given(self.values, shape, like, what)
        return [_Matrix(ops.transpose(_row(values, i), [1, 0])) for i in range(shape[0])]


@dataclass(frozen=True)
class _QuantizedWeights(_Weights):
    """Each product quantizes its rows anew. The parameters are by direction, or by column too."""

    scale: Tensor
    zero: Tensor
    node: Node

    def matrices(self, shape: tuple[int, Dim, Dim], like: Tensor, what: str) -> list[_Matrix]:
        values = ops.conform(self.values, shape, what)
        scale, zero = (
            ops.conform(x, shape[: 2 if x.rank > 1 else 1], f"a parameter of {what}")
            for x in (self.scale, self.zero)
        )
        product = partial(dynamic_quantize_matmul, self.node)
        return [
            _Matrix(
                ops.transpose(_row(values, i), [1, 0]),
                partial(product, b_scale=_row(scale, i), b_zero=_row(zero, i)),
            )
            for i in range(shape[0])
        ]


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction. Gates lie side by side along the last axis."""

    index: int
    recurrence: _Matrix
    input_bias: Tensor
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None

    @property
    def hidden(self) -> Dim:
        return self.recurrence.values.shape[0]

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

    def _directions(self, x: Tensor, recurrence: _Weights, bias: Tensor | None) -> list[_Direction]:
        each = len(self.default_activations)
        names = self.activations or [*self.default_activations] * self.count
        expect(len(names) == each * self.count, f"it needs {each} activations for each direction")
        functions = _activations(names, self.alphas, self.betas)
        hidden = self.hidden_size or recurrence.values.shape[recurrence.values.axis(2)]
        width = self.gate_count * hidden
        matrices = recurrence.matrices((self.count, width, hidden), x, "R")
        bias = _given(bias, (self.count, 2 * width), x, "B")
        return [
            _Direction(
                i,
                matrices[i],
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
        weights: _Weights,
        recurrence: _Weights,
        bias: Tensor | None,
        lengths: Tensor | None,
        *initial: Tensor | None,
    ) -> list[Tensor]:
        expect(x.rank == 3 and dtypes.is_float(x.dtype), f"{x.type} is not a batch of sequences")
        x = ops.move_axis(x, self.layout, 0)
        steps, batch, features = x.shape
        directions = self._directions(x, recurrence, bias)
        hidden, width = directions[0].recurrence.values.shape
        matrices = weights.matrices((self.count, width, features), x, "W")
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
            product = matrices[direction.index].apply(rows)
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
            d.activate(0, d.recurrence.apply(state[0]) + d.recurrence_bias + projected)
        ]

    if activations and len(activations) == 2 and direction != "bidirectional":
        activations = activations[
            :1
        ]  # The attribute's own default has two, whatever the direction.
    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    layer = _Layer(1, ["Tanh"], *shared)
    return layer.run(
        make_cell, x, _Weights(weights), _Weights(recurrence), bias, lengths, initial_h
    )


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
        matrix = d.recurrence.values
        gate_weights, gate_bias = d.gates(matrix, 0, 2), d.gates(d.recurrence_bias, 0, 2)
        new_weights, new_bias = d.gates(matrix, 2), d.gates(d.recurrence_bias, 2)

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
    return layer.run(
        make_cell, x, _Weights(weights), _Weights(recurrence), bias, lengths, initial_h
    )


def _lstm_cell(
    layer: _Layer, x: Tensor, peepholes: Tensor | None, input_forget: int, d: _Direction
) -> Cell:
    """The gates are input, output, forget and cell. `clip` bounds them, but not the cell state."""
    peeps = []
    if peepholes is not None:
        row = _row(_given(peepholes, (layer.count, 3 * d.hidden), x, "P"), d.index)
        peeps = [d.gates(row, i) for i in range(3)]

    def cell(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        h, c = state
        sums = d.recurrence.apply(h) + d.recurrence_bias + projected

        def gate(i: int, seen: Tensor) -> Tensor:
            own = d.gates(sums, i)
            return d.activate(0, own + peeps[i] * seen if peeps else own)

        admitted = gate(0, c)
        kept = 1 - admitted if input_forget else gate(2, c)
        c = kept * c + admitted * d.activate(1, d.gates(sums, 3))
        return [gate(1, c) * d.activations[2](c), c]

    return cell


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
    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    layer = _Layer(4, _LSTM_ACTIVATIONS, *shared)
    make_cell = partial(_lstm_cell, layer, x, peepholes, input_forget)
    matrices = _Weights(weights), _Weights(recurrence)
    return layer.run(make_cell, x, *matrices, bias, lengths, initial_h, initial_c)


@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    weights_scale: Tensor,
    weights_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """Its matrices are the transposes of an LSTM's."""
    shared = activations, activation_alpha, activation_beta, clip, direction, hidden_size
    layer = _Layer(4, _LSTM_ACTIVATIONS, *shared, layout=0)
    make_cell = partial(_lstm_cell, layer, x, peepholes, input_forget)
    matrices = (
        _QuantizedWeights(ops.move_axis(weights, 1, 2), weights_scale, weights_zero, node),
        _QuantizedWeights(ops.move_axis(recurrence, 1, 2), recurrence_scale, recurrence_zero, node),
    )
    return layer.run(make_cell, x, *matrices, bias, lengths, initial_h, initial_c)
