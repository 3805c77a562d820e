"""ONNX Runtime's mixtures of experts. Each expert runs once, on the tokens that chose it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from terrace.frontends.onnx.containers import zeros
from terrace.frontends.onnx.registry import Node, microsoft
from terrace.frontends.onnx.rules.decoders import unpacked
from terrace_dialects import composites, ops
from terrace_dialects.composites import selection
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Layer = Callable[[Tensor, Tensor], Tensor]
"""From an expert's number and its tokens."""

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": composites.relu,
    "relu2": lambda x: composites.relu(x) * composites.relu(x),
    "gelu": lambda x: composites.gelu(x, True),
    "silu": lambda x: x * composites.sigmoid(x),
}


@dataclass(frozen=True)
class _Activation:
    name: str
    fusion: int
    """1 if gates and values alternate in the first layer's result, and 2 if they are its halves."""
    alpha: float
    beta: float
    limit: float | None
    limits_after: int

    def __call__(self, first: Tensor, third: Tensor | None) -> Tensor:
        if self.name in _PLAIN:
            return _PLAIN[self.name](first) if third is None else _PLAIN[self.name](first) * third
        if self.name not in ("swiglu", "geglu"):
            raise NotSupported(f"the activation {self.name!r} is not supported")
        gate, value = self._halves(first) if third is None else (first, third)
        if self.name == "geglu":
            return composites.gelu(gate, True) * value
        if self.limit is not None:
            value = composites.clamp(value, -self.limit, self.limit)
        gate = composites.clamp(gate, None, None if self.limits_after else self.limit)
        gate = gate * composites.sigmoid(self.alpha * gate)
        gate = composites.clamp(gate, None, self.limit if self.limits_after else None)
        return gate * (value + self.beta)

    def _halves(self, x: Tensor) -> Sequence[Tensor]:
        half = x.shape[1] // 2
        halves = ops.split(x, 1, [half, half])
        return halves if self.fusion == 2 else [ops.narrow(x, 1, i, half, 2) for i in (0, 1)]


def _mixed(
    x: Tensor,
    choices: Tensor,
    shares: Tensor,
    count: Dim,
    layers: Sequence[Layer | None],
    activation: _Activation,
) -> Tensor:
    """`choices` and `shares` have a row for each token, which names and weighs its experts."""
    first, second, third = layers
    assert first and second
    tokens = ops.reshape(ops.widen(x), (choices.shape[0], x.shape[x.axis(-1)]))

    def step(expert: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        found = ops.nonzero(ops.equal(choices, expert))
        row, place = (ops.squeeze(column, [1]) for column in ops.split(found, 1, [1, 1]))

        def work() -> list[Tensor]:
            own = ops.gather(tokens, row, 0, wrap=False)
            y = second(expert, activation(first(expert, own), third and third(expert, own)))
            share = ops.unsqueeze(ops.take_at(shares, [row, place]), [1])
            return [ops.scatter(state[0], row, y * share, "add", wrap=False)]

        is_chosen = ops.as_tensor(row.size, row.dtype) > 0
        return ops.if_else(is_chosen, work, lambda: state), []

    (total,), _ = ops.counted_loop(count, [zeros(tokens.shape, tokens.dtype)], step)
    return ops.cast(ops.reshape(total, x.shape), x.dtype)


def _own(stack: Tensor, expert: Tensor) -> Tensor:
    return ops.gather(stack, expert, 0, wrap=False)


def _layer(matrix: Callable[[Tensor, Dim], Tensor], bias: Tensor | None) -> Layer:
    """`matrix` gives an expert's weights, with a row of the given length for each result."""

    def apply(expert: Tensor, tokens: Tensor) -> Tensor:
        y = ops.matmul(tokens, ops.transpose(matrix(expert, tokens.shape[1]), (1, 0)))
        return y if bias is None else y + ops.widen(_own(bias, expert))

    return apply


def _route(logits: Tensor, k: int, normalizes: int, sparse_mixer: int) -> tuple[Tensor, Tensor]:
    if sparse_mixer:
        raise NotSupported("use_sparse_mixer is not supported")
    expect(logits.rank == 2 and k > 0, f"cannot choose {k} experts by {logits.type}")
    best, choices = selection.top_k(ops.widen(logits), k, 1)
    if normalizes:
        return choices, composites.softmax(best, [1])
    return choices, ops.take_along(composites.softmax(ops.widen(logits), [1]), choices, 1)


def _check_counts(logits: Tensor, *stacks: Tensor | None) -> None:
    for stack in (stack for stack in stacks if stack is not None):
        expect(stack.rank == 3, f"{stack.type} is not a matrix for each expert")
        ops.conform(stack, (logits.shape[1], *stack.shape[1:]), "the experts' tensor")


@microsoft("MoE")
def mixture(
    node: Node,
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    second: Tensor,
    second_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    """Older files declare each matrix transposed, though its elements lie in the same order."""

    def layer(stack: Tensor, bias: Tensor | None) -> Layer:
        return _layer(lambda e, depth: ops.widen(ops.reshape(_own(stack, e), (-1, depth))), bias)

    choices, shares = _route(logits, k, normalize_routing_weights, use_sparse_mixer)
    _check_counts(logits, first, second, third)
    pairs = (first, first_bias), (second, second_bias), (third, third_bias)
    layers = [None if stack is None else layer(stack, bias) for stack, bias in pairs]
    gating = activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    activation = _Activation(activation_type, swiglu_fusion, *gating)
    return _mixed(x, choices, shares, logits.shape[1], layers, activation)


def _quantized_layer(
    stack: Tensor, scales: Tensor | None, bias: Tensor | None, zero: Tensor | None, bits: int
) -> Layer:
    """Only the experts that run are decoded. A row has one scale, or one for each of its blocks."""
    if scales is None:
        raise IllFormed("each matrix of integers needs its scales")
    if bits not in (2, 4, 8):
        raise NotSupported(f"weights of {bits} bits are not supported")
    expect(scales.rank in (2, 3), f"{scales.type} is not a scale for each row or each block")
    rows, blocks = (*scales.shape, 1)[1:3]

    def matrix(expert: Tensor, depth: Dim) -> Tensor:
        levels = unpacked(ops.reshape(_own(stack, expert), (rows, -1)), bits, depth)
        scale = ops.reshape(ops.widen(_own(scales, expert)), (rows, blocks, 1))
        centre = ops.constant(2 ** (bits - 1), levels.dtype)
        if zero is not None:
            centre = unpacked(_own(zero, expert), bits, scales.shape[-1])
            centre = ops.reshape(centre, scale.shape)
        real = ops.dequantize(ops.reshape(levels, (rows, blocks, -1)), scale, centre)
        return ops.reshape(real, (rows, depth))

    return _layer(matrix, bias)


@microsoft("QMoE")
def quantized_mixture(
    node: Node,
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_scales: Tensor | None,
    first_bias: Tensor | None,
    second: Tensor,
    second_scales: Tensor | None = None,
    second_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_bias: Tensor | None = None,
    first_zero: Tensor | None = None,
    second_zero: Tensor | None = None,
    third_zero: Tensor | None = None,
    *others: Tensor | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Tensor:
    """The scales' shapes give `block_size`. `accuracy_level` is the least precision allowed."""
    unusual = {
        f"quant_type={quant_type!r}": quant_type != "int",
        "weights_prepacked=1": weights_prepacked == 1,
        "an input after the zero points": others,
    }
    if feature := next(filter(unusual.get, unusual), None):
        raise NotSupported(f"{feature} is not supported")
    choices, shares = _route(logits, k, normalize_routing_weights, use_sparse_mixer)
    _check_counts(logits, first, second, third)
    parts = (
        (first, first_scales, first_bias, first_zero, fc1_expert_weight_bits),
        (second, second_scales, second_bias, second_zero, fc2_expert_weight_bits),
        (third, third_scales, third_bias, third_zero, fc3_expert_weight_bits),
    )
    layers = [
        None if w is None else _quantized_layer(w, scales, bias, zero, bits or expert_weight_bits)
        for w, scales, bias, zero, bits in parts
    ]
    gating = activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    activation = _Activation(activation_type, swiglu_fusion, *gating)
    return _mixed(x, choices, shares, logits.shape[1], layers, activation)
