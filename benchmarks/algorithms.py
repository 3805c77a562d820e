"""Single ops whose speed comes from the choice of an algorithm, beside eager PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

import harness
import terrace


class Call(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


def top(count: int) -> nn.Module:
    return Call(lambda x: x.topk(count).values)


def spectrogram() -> nn.Module:
    window = torch.hann_window(400)
    return Call(lambda x: torch.stft(x, 400, 160, window=window, return_complex=True).abs())


CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "`topk(5)`": (partial(top, 5), (5_000_000,)),
    "`topk(1000)`": (partial(top, 1000), (200_000,)),
    "`topk(50)`": (partial(top, 50), (64, 50_000)),
    "`topk(2)`": (partial(top, 2), (4096, 8)),
    "Transposed 4x4, stride 2": (partial(nn.ConvTranspose2d, 128, 64, 4, 2, 1), (1, 128, 64, 64)),
    "3x3, dilation 24": (partial(nn.Conv2d, 960, 256, 3, 1, 24, 24), (1, 960, 33, 33)),
    "Depthwise 7x7": (partial(nn.Conv2d, 96, 96, 7, 1, 3, groups=96), (1, 96, 56, 56)),
    "Depthwise 31x31": (partial(nn.Conv2d, 128, 128, 31, 1, 15, groups=128), (1, 128, 56, 56)),
    "1-D, 11 taps": (partial(nn.Conv1d, 128, 128, 11, padding=5), (1, 128, 8000)),
    "`stft`, frames of 400": (spectrogram, (480_000,)),
}


def measure(module: nn.Module, x: torch.Tensor) -> dict[str, float]:
    model = terrace.compile(module, (x,), threads=2)
    engines = {"terrace": lambda: [model(x).numpy()], "eager": lambda: [module(x).numpy()]}
    return harness.median_milliseconds(engines, engines["eager"](), rounds=10)


if __name__ == "__main__":
    harness.use_an_empty_cache()
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    print(f"| Op | Input | Terrace, ms | Eager, ms | Ratio |\n|{' --- |' * 5}")
    for name, (build, shape) in CASES.items():
        ours, theirs = measure(build(), torch.randn(shape)).values()
        print(f"| {name} | {shape} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |", flush=True)
