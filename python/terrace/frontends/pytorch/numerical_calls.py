"""Functions of signals, matrices and statistics that `torch.export` cannot trace as they are."""

from collections.abc import Callable
from typing import Any

import torch

_LEAST_COVER = 1e-11
_pad = torch.ops.aten.constant_pad_nd.default


def _overlap_add(frames: torch.Tensor, hop: int) -> torch.Tensor:
    *batch, count, size = frames.shape
    return torch.ops.aten.unfold_backward(
        frames, [*batch, (count - 1) * hop + size], len(batch), size, hop
    )


def inverse_stft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> torch.Tensor:
    """PyTorch's own fixes `length`, and when traced does not check that the windows overlap."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if not input.is_complex() or input.ndim not in (2, 3):
        raise ValueError("istft needs a complex tensor of bins by frames, or a batch of those")
    is_half = input.shape[-2] != n_fft if onesided is None else onesided
    if input.shape[-2] != (n_fft // 2 + 1 if is_half else n_fft) or (is_half and return_complex):
        raise ValueError(f"istft cannot make such frames of {n_fft} from {input.shape[-2]} bins")
    if window is None:
        window = torch.ones(width, dtype=input.dtype.to_real(), device=input.device)
    if not 0 < hop <= width <= n_fft or window.shape != (width,):
        raise ValueError("istft needs 0 < hop_length <= win_length <= n_fft, and such a window")
    if window.is_complex() and not return_complex:
        raise ValueError("istft with a complex window needs return_complex=True")

    before = (n_fft - width) // 2
    window = _pad(window, (before, n_fft - width - before))
    invert = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = invert(input.mT, n_fft, norm="ortho" if normalized else None) * window
    signal = _overlap_add(frames, hop)
    cover = _overlap_add((window * window).expand(frames.shape[-2], n_fft), hop)
    start = n_fft // 2 if center else 0
    length = signal.shape[-1] - 2 * start if length is None else length
    ends = -start, length + start - signal.shape[-1]
    cover = _pad(cover, ends, 1)
    message = "istft: the windows overlap too little to cover every sample"
    torch._assert_async((cover.abs() >= _LEAST_COVER).all(), message)
    return _pad(signal, ends) / cover


def _least_squares(
    input: torch.Tensor, b: torch.Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Any:
    """PyTorch's own cannot be traced, since a matrix that lacks rank empties the residuals."""
    driver = (driver or ("gels" if input.is_cuda else "gelsy")).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq has no driver {driver!r}")
    is_vector = b.ndim == 1 or (b.ndim == input.ndim - 1 and b.shape == input.shape[:-1])
    columns = b[..., None] if is_vector else b
    # gels assumes full rank, and a negative tolerance is LAPACK's way to ask for its least.
    least = torch.finfo(input.dtype).eps
    tolerance = 0.0 if driver == "gels" else least if rcond is not None and rcond < 0 else rcond
    wide = input.to(torch.promote_types(input.dtype, torch.float64))
    tolerance = least * torch.sym_max(*input.shape[-2:]) if tolerance is None else tolerance
    solution = (torch.linalg.pinv(wide, rtol=tolerance) @ columns.to(wide.dtype)).to(input.dtype)
    each = input.expand(*solution.shape[:-2], -1, -1)
    nothing, has_values = input.real.new_empty(0), driver in ("gelsd", "gelss")
    has_residuals = driver != "gelsy" and input.shape[-2] > input.shape[-1]
    return torch.return_types.linalg_lstsq(
        (
            solution[..., 0] if is_vector else solution,
            (input @ solution - columns).abs().square().sum(-2) if has_residuals else nothing,
            nothing.long() if driver == "gels" else torch.linalg.matrix_rank(each, rtol=tolerance),
            torch.linalg.svdvals(each) if has_values else nothing,
        )
    )


def _cov(
    input: torch.Tensor,
    *,
    correction: int = 1,
    fweights: torch.Tensor | None = None,
    aweights: torch.Tensor | None = None,
) -> torch.Tensor:
    """PyTorch's own branches on the weights' values, even if there are none."""
    rows = input.reshape(1, -1) if input.ndim < 2 else input
    rows = rows if rows.is_floating_point() or rows.is_complex() else rows.float()
    rows = rows if aweights is None else rows.to(torch.promote_types(rows.dtype, aweights.dtype))
    weights = torch.ones(rows.shape[1], dtype=rows.dtype.to_real(), device=rows.device)
    for given in (fweights, aweights):
        if given is not None:
            torch._assert_async((given >= 0).all(), "the weights of cov cannot be negative")
            weights = weights * given.to(weights.dtype)
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / (total - lost).relu()).squeeze()


def _corrcoef(input: torch.Tensor) -> torch.Tensor:
    if input.is_complex():
        return torch.corrcoef(input)
    covariance = _cov(input)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations[:, None] / deviations).clamp(-1, 1)


SPELLINGS: dict[Any, Callable[..., Any]] = {
    torch.istft: inverse_stft,
    torch.Tensor.istft: inverse_stft,
    torch.cov: _cov,
    torch.Tensor.cov: _cov,
    torch.corrcoef: _corrcoef,
    torch.Tensor.corrcoef: _corrcoef,
    torch.linalg.lstsq: _least_squares,
}
