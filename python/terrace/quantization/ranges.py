"""The scales that lose the least: of a weight, and of an activation with a given histogram."""

from dataclasses import dataclass

import numpy as np

from terrace.quantization.statistics import Histogram

STEPS = 255
"""Between an activation's lowest and highest level."""
WEIGHT_LIMIT = 127
_LEAST_SCALE = 2.0**-60
"""The product of two scales is then still a normal f32."""
_SHARES = np.geomspace(1, 1 / 64, 193)
"""Of an extreme, at which a range may end."""
_CLIPPING_COST = 1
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


def _range(histogram: Histogram, low: float, high: float) -> Range:
    scale = max((high - low) / STEPS, _LEAST_SCALE)
    zero_point, values = round(-low / scale), histogram.centres
    beyond = values - values.clip(-zero_point * scale, (STEPS - zero_point) * scale)
    errors = rounding_error(scale, 1) + _CLIPPING_COST * beyond**2
    return Range(scale, zero_point, float(errors @ histogram.counts))


def best_range(histogram: Histogram) -> Range:
    """Each end is moved in turn, with the other held."""
    low, high = histogram.low, histogram.high
    if low == high:  # Nothing but zeros was seen, so any range is a guess.
        return Range(1 / STEPS, 0, 0)
    lows, highs = (np.unique(end * _SHARES).tolist() for end in (low, high))
    for _ in range(2):
        high = min(highs, key=lambda end: _range(histogram, low, end).error)
        low = min(lows, key=lambda end: _range(histogram, end, high).error)
    return _range(histogram, low, high)
