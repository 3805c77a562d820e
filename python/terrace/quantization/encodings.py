"""Choosing how an activation becomes levels, from two readings of the calibration inputs."""

from dataclasses import dataclass

import numpy as np

from terrace.quantization.activations import Activation
from terrace.quantization.layers import Layer
from terrace.quantization.ranges import WEIGHT_LIMIT, Range, best_range, rounding_error
from terrace.quantization.statistics import Extremes, Histogram

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
"""The powers of a channel's excess that may move into the weights."""
_WORTH_SMOOTHING = 1.25
_WORTH_ROWS = 2.0
"""How many times less squared error each must give, since both cost time when the model runs."""
_OUTLIER = 2
"""Times the median column's extreme."""


@dataclass(frozen=True)
class Encoding:
    range: Range | None
    """None if each row gets its own as the model runs."""
    factors: np.ndarray | None = None
    """By which each channel is divided first, and the weights that it meets are multiplied."""


class _Noise:
    """Estimates of the squared error in one row of the results of the matmuls on an activation."""

    def __init__(self, activation: Activation, extremes: Extremes, factors: np.ndarray) -> None:
        self.gain = self.of_weights = 0.0
        """What an element's squared error is multiplied by, and what the weights' rounding adds."""
        energy = float((extremes.mean_squares / factors**2).sum())
        for layer in activation.layers:
            weights = (layer.array * factors[:, None]).reshape(-1, layer.array.shape[-1])
            matrices = len(weights) // len(factors)
            self.gain += float(np.square(weights, dtype=np.float64).sum()) / matrices
            largest = np.abs(weights).max(0).astype(np.float64)
            self.of_weights += energy * float(np.sum(rounding_error(largest, WEIGHT_LIMIT)))

    def total(self, of_an_element: float) -> float:
        return self.gain * of_an_element + self.of_weights


def _ends(extremes: Extremes, factors: np.ndarray | None) -> tuple[float, float]:
    divisors = 1 if factors is None else factors
    return float((extremes.low / divisors).min()), float((extremes.high / divisors).max())


def _excess(sizes: np.ndarray) -> np.ndarray:
    """Large channels shrink, and none grows: one that was quiet in calibration may not stay so."""
    return np.maximum(sizes / np.median(sizes[sizes > 0]), 1).astype(np.float32)


def table_smoothing(table: Layer) -> np.ndarray | None:
    """By which an embedding's columns are divided, lest a few of them set every row's scale."""
    sizes = np.abs(table.array).max(0)
    if table.is_tied or not sizes.any():
        return None
    return excess if (excess := _excess(sizes)).max() > _OUTLIER else None


def _smoothing(activation: Activation, extremes: Extremes) -> np.ndarray | None:
    sizes = np.maximum(-extremes.low, extremes.high)
    if not sizes.any() or any(layer.is_tied for layer in activation.layers):
        return None
    excess = _excess(sizes)

    def error(strength: float) -> float:
        low, high = _ends(extremes, factors := excess**strength)
        return _Noise(activation, extremes, factors).total(float(rounding_error(high - low)))

    best = min(_STRENGTHS, key=error)
    return excess**best if error(best) * _WORTH_SMOOTHING < error(0) else None


class Chooser:
    """Made from the first reading, and shown the second."""

    def __init__(self, activation: Activation, extremes: Extremes) -> None:
        self._activation, self._extremes = activation, extremes
        self._factors = _smoothing(activation, extremes) if activation.is_private else None
        self._histogram = Histogram(*_ends(extremes, self._factors))

    def add(self, array: np.ndarray) -> None:
        if self._activation.is_private:
            self._histogram.add_rows(array if self._factors is None else array / self._factors)
        else:
            self._histogram.add(array)

    def choose(self) -> Encoding:
        fixed, extremes, factors = best_range(self._histogram), self._extremes, self._factors
        if not self._activation.is_private:
            return Encoding(fixed)
        ones = np.ones_like(extremes.low, np.float32)
        noise = _Noise(self._activation, extremes, ones if factors is None else factors)
        count = extremes.rows * len(ones)
        by_row = noise.total(float(rounding_error(1)) * self._histogram.row_spans / count)
        is_enough = noise.total(fixed.error / count) <= _WORTH_ROWS * by_row
        return Encoding(fixed if is_enough else None, factors)
