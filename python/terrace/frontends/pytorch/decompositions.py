"""Ops that export leaves whole, and that are most simply said in PyTorch's other ops."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, _refs
from torch.nn import functional as F

from terrace.frontends.pytorch import free_sizes
from terrace.frontends.pytorch.numerical_calls import inverse_stft

aten = torch.ops.aten

Function = Callable[..., Any]

DECOMPOSITIONS: dict[torch._ops.OpOverload, Function] = {aten.istft.default: inverse_stft}


def _decomposes(*ops: torch._ops.OpOverload) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return register


_decomposes(aten.bartlett_window.default, aten.bartlett_window.periodic)(free_sizes.bartlett)
_decomposes(aten.kaiser_window.default, aten.kaiser_window.periodic, aten.kaiser_window.beta)(
    free_sizes.kaiser
)


@_decomposes(*(getattr(aten.linspace, x) for x in aten.linspace.overloads() if "out" not in x))
def _linspace(*args: Any, dtype: Any = None, **place: Any) -> Tensor:
    """For integers, PyTorch's own keeps the fractions of the ends, which its kernel drops."""
    is_whole = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    return (free_sizes.linspace if is_whole else _refs.linspace)(*args, dtype=dtype, **place)


@_decomposes(aten.unbind.int)
def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    """PyTorch's own squeezes slices, which keeps the axis when their length is symbolic."""
    return [x.select(dim, position) for position in range(x.shape[dim])]


def _copy_of(view: Function, *args: Any, **kwargs: Any) -> Tensor | list[Tensor]:
    copy = partial(torch.clone, memory_format=torch.contiguous_format)
    result = view(*args, **kwargs)
    return copy(result) if isinstance(result, Tensor) else list(map(copy, result))


for _name in "as_strided detach narrow permute select slice split unbind view".split():
    _copies, _views = getattr(aten, f"{_name}_copy"), getattr(aten, _name)
    for _form in set(_copies.overloads()) & set(_views.overloads()):
        DECOMPOSITIONS[getattr(_copies, _form)] = partial(_copy_of, getattr(_views, _form))
# A copy can have a shape that no view could.
DECOMPOSITIONS[aten.view_copy.default] = partial(_copy_of, torch.reshape)


def _places(size: Sequence[int], stride: Sequence[int], offset: int, device: Any) -> Tensor:
    """Where in its storage each element of a view lies."""
    places = torch.full((), offset, device=device)
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(length, device=device) * step
    return places


@_decomposes(aten.as_strided_scatter.default)
def _as_strided_scatter(
    x: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: Any = None
) -> Tensor:
    if x.numel() == 0:
        return x.clone()
    own = x.shape, x.stride(), x.storage_offset()
    part = size, stride, own[2] if storage_offset is None else storage_offset
    ends = (sum((n - 1) * step for n, step in zip(*v[:2], strict=True)) + v[2] for v in (own, part))
    old, new = _places(*own, x.device), _places(*part, x.device)
    storage = x.new_zeros(reduce(torch.sym_max, ends) + 1).index_put([old], x)
    return storage.index_put([new], src.to(x.dtype)).take(old)


@_decomposes(aten.new_empty_strided.default)
def _new_empty_strided(x: Tensor, size: Sequence[int], stride: Sequence[int], **how: Any) -> Tensor:
    dtype, device = how.get("dtype") or x.dtype, how.get("device") or x.device
    return torch.empty_strided(size, stride, dtype=dtype, device=device)


@_decomposes(aten.resize.default)
def _resize(x: Tensor, size: Sequence[int], *, memory_format: Any = None) -> Tensor:
    """PyTorch leaves new elements uninitialized."""
    return F.pad(x.flatten(), (0, math.prod(size) - x.numel())).reshape(size)


@_decomposes(aten.resize_as.default)
def _resize_as(x: Tensor, the_template: Tensor, *, memory_format: Any = None) -> Tensor:
    return _resize(x, the_template.shape)


@_decomposes(aten.dist.default)
def _distance(x: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return torch.linalg.vector_norm(x - other, p)


@_decomposes(aten.addbmm.default)
def _addbmm(x: Tensor, batch1: Tensor, batch2: Tensor, **factors: float) -> Tensor:
    return torch.addmm(x, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), **factors)


@_decomposes(aten._addmm_activation.default)
def _addmm_activation(*operands: Tensor, use_gelu: bool = False, **factors: float) -> Tensor:
    return (F.gelu if use_gelu else F.relu)(torch.addmm(*operands, **factors))


@_decomposes(aten._trilinear.default)
def _trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int = 1,
) -> Tensor:
    """`bilinear` arrives as this. A list names the axes that an operand or the result lacks."""
    letters = string.ascii_letters[: i1.ndim + len(expand1)]
    *operands, result = (
        "".join(letter for letter in letters if letter not in {letters[axis] for axis in lacking})
        for lacking in (expand1, expand2, expand3, sumdim)
    )
    return torch.einsum(f"{','.join(operands)}->{result}", i1, i2, i3)


@_decomposes(aten.embedding_renorm.default)
def _limit_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = weight[indices]
    norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    scales = torch.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return weight.index_put([indices], rows * scales)


@_decomposes(aten.rrelu_with_noise_functional.default)
def _random_leaky_relu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[Tensor, Tensor]:
    if not training:
        return F.leaky_relu(x, (lower + upper) / 2), noise.clone()
    slopes = torch.where(x <= 0, aten.uniform(x, lower, upper, generator=generator), 1)
    return x * slopes, slopes


@_decomposes(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def _fractional_max_pool(
    x: Tensor, kernel_size: Sequence[int], output_size: Sequence[int], random_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """A channel's windows are shifted by a sample for each axis. Images have the width first."""
    rank = len(output_size)
    channels, samples = x.shape[:-rank], random_samples.flip(-1) if rank == 2 else random_samples
    samples = samples.flatten(0, 1)[: math.prod(channels)]
    places = torch.zeros((), dtype=torch.int64, device=x.device)
    for axis, (old, new) in enumerate(zip(x.shape[-rank:], output_size, strict=True)):
        window, own = kernel_size[axis], torch.arange(new, device=x.device)
        step = x.new_full((), old - window) / max(new - 1, 1)
        shift = samples[:, axis, None]
        starts = ((own + shift) * step).long() - (shift * step).long()
        starts = torch.where(own == new - 1, old - window, starts)
        taps = starts[..., None] + torch.arange(window, device=x.device)
        shape = [-1, *[1] * (2 * rank)]
        shape[1 + axis], shape[1 + rank + axis] = new, window
        places = places * old + taps.reshape(shape)
    places = places.flatten(-rank)
    values = x.reshape(samples.shape[0], -1).gather(1, places.flatten(1)).reshape(places.shape)
    best, first = values.max(-1, keepdim=True)
    last_nan = torch.where(values.isnan(), places, 0).amax(-1, keepdim=True)
    positions = places.gather(-1, first).maximum(last_nan)
    return best.reshape(*channels, *output_size), positions.reshape(*channels, *output_size)


@_decomposes(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """This fast path of `nn.MultiheadAttention` hides a key wherever the mask is not zero."""
    layers = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*layer).unflatten(-1, (num_head, -1)).transpose(1, 2) for layer in layers)
    scores = q @ k.mT * (embed_dim // num_head) ** -0.5
    if mask is not None:
        is_of_padding = mask_type == 1 and mask.ndim == 2
        scores = scores.masked_fill(
            (mask[:, None, None] if is_of_padding else mask) != 0, -math.inf
        )
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


@_decomposes(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    x: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        heads = embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias
        return _multi_head_attention(x, x, x, *heads, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = (F.gelu if use_gelu else F.relu)(F.linear(x, ffn_weight_1, ffn_bias_1))
        return F.linear(hidden, ffn_weight_2, ffn_bias_2)

    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        norm = partial(
            F.layer_norm, normalized_shape=[embed_dim], weight=weight, bias=bias, eps=eps
        )
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x
