import pytest
import torch
from torch import fft

import terrace
from support.torch_cases import Cases, aten
from support.torch_models import Function, assert_matches_eager, tensor

case = Cases("fourier")
Z = "complex64"
WINDOW = torch.hann_window(400)


@case(("b", 3, 6), b=(2, 1))
def short_transforms_along_any_axes(x):
    return fft.irfft2(fft.rfft2(x, norm="ortho"), (4, 5)), fft.fftfreq(5, 0.1), fft.rfftfreq(6)


@case((2, 67 * 6, Z), (2, 135), slow=True)
def lengths_that_are_split(z, x):
    return fft.ifft(z, norm="forward"), fft.fft(x), fft.ihfft(x), fft.hfft(z, 135)


@case((263,), dtypes="float64", slow=True)
def a_large_prime(x):
    return fft.irfft(fft.rfft(x) * 1j, 263)


@case((2, "n"), n=(50, 3, 17, 1024, 40_001), slow=True)
def a_symbolic_length(x):
    spectrum = fft.rfft(x)
    return spectrum, fft.irfft(spectrum * 1j, x.shape[1])


@case(("n", 3, 7), n=(4, 1), slow=True)
def overlapping_frames(x):
    count = x.shape[0] - 1
    return [aten.unfold_backward(x, [count * step + 8, 3], 0, 7, step) for step in (3, 9)]


def test_a_mel_spectrogram_and_its_signal_at_any_length():
    bands = tensor(80, 201).abs()

    def analyse(x):
        spectrum = torch.stft(x, 400, 160, window=WINDOW, return_complex=True)
        mel = (bands @ spectrum.abs() ** 2).clamp(min=1e-10).log10()
        return mel, torch.istft(spectrum * 1j, 400, 160, window=WINDOW, length=x.shape[1])

    calls = [(tensor(b, n),) for b, n in [(2, 1600), (1, 201), (3, 5003)]]
    assert_matches_eager(analyse, *calls, shapes={"x": ("b", "n")})


@pytest.mark.slow
def test_windows_that_leave_gaps_are_an_error():
    def synthesize(z, window):
        return torch.istft(z, 8, 6, 6, window, normalized=True, return_complex=True)

    z = tensor(8, 5, dtype=Z)
    with pytest.raises(terrace.UnsupportedError, match="frames of 8 from 7 bins"):
        terrace.compile(Function(synthesize), (z[1:], torch.ones(6)))
    compiled = assert_matches_eager(synthesize, (z, torch.hamming_window(6)))
    with pytest.raises(terrace.InputError, match="overlap too little"):
        compiled(z, torch.hann_window(6))


test_matches_eager = case.comparison_test()
test_coverage = pytest.mark.slow(case.coverage_test())
