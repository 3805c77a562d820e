"""`torch.istft`, as it is traced.

PyTorch's own fixes `length`, which is usually the symbolic length of the signal that was analysed.
Its decomposition also drops the check that the windows cover every sample.
"""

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
