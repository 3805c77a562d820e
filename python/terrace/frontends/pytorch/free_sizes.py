"""PyTorch's functions that would fix a symbolic size, written so that they do not."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **place: Any) -> torch.Tensor:
    """As in PyTorch, the second half is counted back from the end."""
    dtype = dtype or torch.get_default_dtype()
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.float64
    number = torch.arange(steps, dtype=wide, device=place.get("device"))
    last = torch.zeros((), dtype=wide, device=number.device) + (steps - 1)
    step = (end - start) / last.clamp(min=1)
    is_early = number < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, start + step * number, end - step * (last - number)).to(dtype)


def _cosine_window(
    weights: tuple[float, ...], window_length: Any, periodic: bool = True, **kind: Any
) -> torch.Tensor:
    number = torch.arange(window_length, dtype=torch.float64, device=kind.get("device"))
    angle = number * (2 * math.pi) / torch.sym_max(window_length - (not periodic), 1)
    window = sum(weight * torch.cos(k * angle) for k, weight in enumerate(weights))
    is_lone = torch.zeros_like(number) + window_length == 1
    return torch.where(is_lone, 1, window).to(kind.get("dtype") or torch.get_default_dtype())


def _hamming(
    window_length: Any, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **kind: Any
) -> torch.Tensor:
    return _cosine_window((alpha, -beta), window_length, periodic, **kind)


def _take_along_dim(input: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    others = torch.broadcast_shapes(*(x.movedim(dim, -1).shape[:-1] for x in (input, indices)))
    rows, places = (x.movedim(dim, -1).expand(*others, -1) for x in (input, indices))
    return rows.gather(-1, places % rows.shape[-1]).movedim(-1, dim)


def _kron(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    rank = max(input.ndim, other.ndim)
    left, right = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    blocks = input.reshape([n for size in left for n in (size, 1)])
    within = other.reshape([n for size in right for n in (1, size)])
    return (blocks * within).reshape([a * b for a, b in zip(left, right, strict=True)])


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.linspace: _linspace,
    torch.hann_window: partial(_cosine_window, (0.5, -0.5)),
    torch.hamming_window: _hamming,
    torch.blackman_window: partial(_cosine_window, (0.42, -0.5, 0.08)),
    **dict.fromkeys([torch.take_along_dim, torch.Tensor.take_along_dim], _take_along_dim),
    **dict.fromkeys([torch.kron, torch.Tensor.kron], _kron),
}


def _is_symbolic(value: Any) -> bool:
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    return any(isinstance(size, torch.SymInt | torch.SymFloat) for size in sizes)


def spelling(function: Any, args: Any, kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """PyTorch's own serves a call whose sizes are all fixed."""
    if function not in _FUNCTIONS or "out" in kwargs:
        return None
    is_symbolic = any(map(_is_symbolic, pytree.tree_leaves((args, kwargs))))
    return _FUNCTIONS[function] if is_symbolic else None
