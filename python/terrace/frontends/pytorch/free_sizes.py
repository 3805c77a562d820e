"""PyTorch's functions that would fix a symbolic size, written so that they do not."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils import _pytree as pytree


def _whole(number: Any) -> Any:
    return number.long() if isinstance(number, torch.Tensor) else math.trunc(number)


def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **place: Any) -> torch.Tensor:
    """As in PyTorch, the second half is counted back from the end, and integers have whole ends."""
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.promote_types(dtype, torch.float32)
    else:
        wide, start, end = torch.float64, _whole(start), _whole(end)
    number = torch.arange(steps, dtype=wide.to_real(), device=place.get("device"))
    last = number.new_zeros(()) + (steps - 1)
    step = (end - start) / last.clamp(min=1)
    is_early = number < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, start + step * number, end - step * (last - number)).to(dtype)


def _as_asked(values: torch.Tensor, kind: dict[str, Any]) -> torch.Tensor:
    return values.to(kind.get("dtype") or torch.get_default_dtype())


def _logspace(start: Any, end: Any, steps: Any, base: float = 10, **kind: Any) -> torch.Tensor:
    exponents = linspace(start, end, steps, dtype=torch.float64, device=kind.get("device"))
    return _as_asked(base**exponents, kind)


def _frequencies(is_half: bool, n: Any, d: Any = 1, **kind: Any) -> torch.Tensor:
    bins = torch.arange(n // 2 + 1 if is_half else n, device=kind.get("device"))
    bins = bins if is_half else torch.where(2 * bins < n, bins, bins - n)
    return _as_asked(bins.double() / n / d, kind)


def _window(
    curve: Callable[[torch.Tensor], Any], window_length: Any, periodic: bool = True, **kind: Any
) -> torch.Tensor:
    """The curve is given places from 0 to 1."""
    number = torch.arange(window_length, dtype=torch.float64, device=kind.get("device"))
    window = curve(number / torch.sym_max(window_length - (not periodic), 1))
    is_lone = torch.zeros_like(number) + window_length == 1
    return _as_asked(torch.where(is_lone, 1, window), kind)


def _cosines(weights: tuple[float, ...], places: torch.Tensor) -> Any:
    return sum(weight * torch.cos(2 * math.pi * k * places) for k, weight in enumerate(weights))


def _hamming(
    window_length: Any, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **kind: Any
) -> torch.Tensor:
    return _window(partial(_cosines, (alpha, -beta)), window_length, periodic, **kind)


def bartlett(window_length: Any, periodic: bool = True, **kind: Any) -> torch.Tensor:
    return _window(lambda places: 1 - (2 * places - 1).abs(), window_length, periodic, **kind)


def kaiser(
    window_length: Any, periodic: bool = True, beta: float = 12, **kind: Any
) -> torch.Tensor:
    def curve(places: torch.Tensor) -> torch.Tensor:
        return (2 * beta * (places * (1 - places)).sqrt()).i0() / places.new_full((), beta).i0()

    return _window(curve, window_length, periodic, **kind)


def _triangle(keep: Callable[..., Any], row: Any, col: Any, offset: int = 0, **kind: Any) -> Any:
    mask = keep(torch.ones(row, col, dtype=torch.bool, device=kind.get("device")), offset)
    return mask.nonzero().T.to(kind.get("dtype") or torch.int64).contiguous()


def _one_hot(tensor: torch.Tensor, num_classes: Any = -1) -> torch.Tensor:
    if not isinstance(num_classes, torch.SymInt):
        return F.one_hot(tensor, num_classes)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor[..., None], 1)


def _affine_grid(theta: torch.Tensor, size: Any, align_corners: bool | None = None) -> Any:
    """PyTorch's own treats a side of 1 apart, and asks which side is the shortest."""
    batch, _, *sides = size
    if len(sides) not in (2, 3) or theta.shape[1:] != (len(sides), len(sides) + 1):
        raise ValueError(f"affine_grid cannot make a grid of {size} from matrices of {theta.shape}")
    wide = theta.to(torch.promote_types(theta.dtype, torch.float32))
    grid, *columns = wide.reshape(batch, *[1] * len(sides), *theta.shape[1:]).flip(-1).unbind(-1)
    for axis, (side, column) in enumerate(zip(sides, columns, strict=True)):
        centred = 2 * torch.arange(side, dtype=wide.dtype, device=wide.device) - (side - 1)
        places = centred / (torch.sym_max(side - 1, 1) if align_corners else side)
        grid = grid + column * places.reshape(side, *[1] * (len(sides) - axis))
    return grid.to(theta.dtype)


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
    torch.linspace: linspace,
    torch.logspace: _logspace,
    torch.fft.fftfreq: partial(_frequencies, False),
    torch.fft.rfftfreq: partial(_frequencies, True),
    torch.hann_window: partial(_window, partial(_cosines, (0.5, -0.5))),
    torch.hamming_window: _hamming,
    torch.blackman_window: partial(_window, partial(_cosines, (0.42, -0.5, 0.08))),
    torch.bartlett_window: bartlett,
    torch.kaiser_window: kaiser,
    torch.tril_indices: partial(_triangle, torch.tril),
    torch.triu_indices: partial(_triangle, torch.triu),
    F.one_hot: _one_hot,
    **dict.fromkeys([F.affine_grid, torch.affine_grid_generator], _affine_grid),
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
