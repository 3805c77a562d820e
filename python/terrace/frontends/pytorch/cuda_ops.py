"""The ops that PyTorch turns to on a GPU, in terms of those that it uses anywhere."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from terrace.frontends.pytorch import recurrent

aten = torch.ops.aten

_CUDNN_CELLS = ("rnn_relu", "rnn_tanh", "lstm", "gru")
_KEY = torch._C.DispatchKey
_GIVE_SHAPES = _KEY.Meta, _KEY.CompositeExplicitAutograd, _KEY.CompositeImplicitAutograd

DECOMPOSITIONS: dict[torch._ops.OpOverload, Callable[..., Any]] = {}
_LIBRARY = torch.library.Library("aten", "IMPL")


def _decomposes(op: torch._ops.OpOverload) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function takes, by name, those of the op's arguments that bear on its results."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        wanted = inspect.signature(function).parameters

        def decomposition(*args: Any, **kwargs: Any) -> Any:
            parameters = op._schema.arguments
            given = {p.name: p.default_value for p in parameters} | kwargs
            given |= zip((p.name for p in parameters), args, strict=False)
            given["x"] = given[parameters[0].name]
            return function(**{name: given[name] for name in wanted if name in given})

        DECOMPOSITIONS[op] = decomposition
        if not any(map(op.has_kernel_for_dispatch_key, _GIVE_SHAPES)):  # It could not be traced.
            _LIBRARY.impl(op, decomposition, "Meta")
        return function

    return register


@_decomposes(aten._convolution.default)
@_decomposes(aten._convolution.deprecated)
@_decomposes(aten.cudnn_convolution.default)
@_decomposes(aten.cudnn_convolution_transpose.default)
def _convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    bias: torch.Tensor | None = None,
    output_padding: Sequence[int] | None = None,
    transposed: bool | None = None,
) -> torch.Tensor:
    transposed = output_padding is not None if transposed is None else transposed
    window = stride, padding, dilation, transposed, output_padding or [0] * len(stride)
    return torch.convolution(x, weight, bias, *window, groups)


@_decomposes(aten.cudnn_convolution_relu.default)
@_decomposes(aten.cudnn_convolution_add_relu.default)
def _convolution_relu(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    z: torch.Tensor | None = None,
    alpha: float | None = None,
) -> torch.Tensor:
    y = _convolution(x, weight, stride, padding, dilation, groups, bias)
    return (y if z is None else torch.add(y, z, alpha=1 if alpha is None else alpha)).relu()


@_decomposes(aten.cudnn_grid_sampler.default)
def _grid_sampler(x: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.grid_sample(x, grid, align_corners=True)


@_decomposes(aten.mm.dtype)
@_decomposes(aten.bmm.dtype)
def _wide_product(x: torch.Tensor, mat2: torch.Tensor, out_dtype: torch.dtype) -> torch.Tensor:
    return x.to(out_dtype) @ mat2.to(out_dtype)


@_decomposes(aten.addmm.dtype)
def _wide_addmm(
    x: torch.Tensor,
    mat1: torch.Tensor,
    mat2: torch.Tensor,
    out_dtype: torch.dtype,
    beta: float,
    alpha: float,
) -> torch.Tensor:
    return torch.addmm(*(part.to(out_dtype) for part in (x, mat1, mat2)), beta=beta, alpha=alpha)


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return gates if bias is None else gates + bias


@_decomposes(aten._thnn_fused_lstm_cell.default)
def _lstm_cell(
    input_gates: torch.Tensor,
    hidden_gates: torch.Tensor,
    cx: torch.Tensor,
    input_bias: torch.Tensor | None,
    hidden_bias: torch.Tensor | None,
) -> tuple[torch.Tensor, ...]:
    """The last result, here and below, is a workspace that serves gradients."""
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    admit, keep, candidate, show = gates.chunk(4, 1)
    memory = keep.sigmoid() * cx + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * memory.tanh(), memory, torch.empty_like(gates)


@_decomposes(aten._thnn_fused_gru_cell.default)
def _gru_cell(
    input_gates: torch.Tensor,
    hidden_gates: torch.Tensor,
    hx: torch.Tensor,
    input_bias: torch.Tensor | None,
    hidden_bias: torch.Tensor | None,
) -> tuple[torch.Tensor, ...]:
    new, recalled = _biased(input_gates, input_bias), _biased(hidden_gates, hidden_bias)
    reset, update, _ = (new + recalled).sigmoid().chunk(3, 1)
    candidate = (new.chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh()
    return (hx - candidate) * update + candidate, hx.new_empty(hx.shape[0], 5 * hx.shape[1])


@_decomposes(aten._cudnn_rnn.default)
def _rnn(
    x: torch.Tensor,
    weight: Sequence[torch.Tensor],
    weight_stride0: int,
    hx: torch.Tensor,
    cx: torch.Tensor | None,
    mode: int,
    num_layers: int,
    batch_first: bool,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_sizes: Sequence[int],
) -> Any:
    if batch_sizes:
        return NotImplemented
    state, has_biases = hx if cx is None else [hx, cx], weight_stride0 >= 4
    form = has_biases, num_layers, dropout, train, bidirectional, batch_first
    results = recurrent.layers(_CUDNN_CELLS[mode], x, state, weight, *form)
    return *results, *(x.new_empty(0) for _ in range(5 - len(results)))
