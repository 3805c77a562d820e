"""The scales that lose the least: of a weight, and of an activation with a given histogram."""

from dataclasses import dataclass

import numpy as np

from terrace.quantization.statistics import Histogram

STEPS = 255
"""Between an activation's lowest and highest level."""
WEIGHT_LIMIT = 127
_LEAST_SCALE = 2.0**-60
"""The product of two scales is then still a normal f32."""
_GAINS = (1, 1.2, 1.4)
"""Other inputs may excite a layer more, so a range must suit the histogram stretched by each."""
_PILE = 16
"""So many values at an extreme show it to be a limit, such as ReLU6's, that nothing can pass."""
_SHARES = np.geomspace(1, 1 / 64, 145)
"""Of an extreme, at which a range may end."""
_CLIPPING_COST = 8
"""Against rounding. Its errors have one sign and come in clusters, so they do not cancel."""


def rounding_error(span: float | np.ndarray, steps: int = STEPS) -> float | np.ndarray:
    """The mean square, for a range that is cut into so many steps."""
    return (span / steps) ** 2 / 12


def weight_levels(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric int8 levels, and the scale of each place along `axis`, shaped to broadcast."""
    others = tuple(i for i in range(weights.ndim) if i != axis % weights.ndim)
    largest = np.abs(weights).max(others, keepdims=True)
    scales = np.maximum(largest / WEIGHT_LIMIT, _LEAST_SCALE).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales


@dataclass(frozen=True)
class Range:
    scale: float
    zero_point: int
    error: float
    """The sum of squares, over the histogram that it was chosen for."""


def _foreseen(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
    """The values to expect, and how many of each."""
    counts = histogram.counts
    low = histogram.low * (1 if counts[0] >= _PILE else max(_GAINS))
    high = histogram.high * (1 if counts[-1] >= _PILE else max(_GAINS))
    values = np.outer(_GAINS, histogram.centres[counts > 0]).clip(low, high)
    return values.reshape(-1), np.tile(counts[counts > 0] / len(_GAINS), len(_GAINS))


def best_range(histogram: Histogram) -> Range:
    """Each end is moved in turn, with the other held."""
    values, counts = _foreseen(histogram)
    if not values.size:  # Nothing but zeros was seen, so any range is a guess.
        return Range(1 / STEPS, 0, 0)

    def between(low: float, high: float) -> Range:
        scale = max((high - low) / STEPS, _LEAST_SCALE)
        zero_point = round(-low / scale)
        beyond = values - values.clip(-zero_point * scale, (STEPS - zero_point) * scale)
        errors = rounding_error(scale, 1) + _CLIPPING_COST * beyond**2
        return Range(scale, zero_point, float(errors @ counts))

    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    lows, highs = (np.unique(end * _SHARES).tolist() for end in (low, high))
    for _ in range(2):
        high = min(highs, key=lambda end: between(low, end).error)
        low = min(lows, key=lambda end: between(end, high).error)
    return between(low, high)
