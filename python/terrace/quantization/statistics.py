"""What is gathered from each batch, in memory that does not grow with their number."""

import math

import numpy as np

_BINS = 4096


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[:-1]), *array.shape[-1:] or [1])


def _squares(array: np.ndarray) -> np.ndarray:
    return np.square(array, dtype=np.float64)


class Extremes:
    """Of a whole tensor, or of each channel. Zero is always among the values."""

    def __init__(self, by_channel: bool) -> None:
        self._by_channel, self.rows = by_channel, 0
        self.low = self.high = self._energy = np.zeros(())

    def add(self, array: np.ndarray) -> None:
        rows = _rows(array) if self._by_channel else array.reshape(-1)
        self.rows += len(rows)
        self.low = np.minimum(self.low, rows.min(0, initial=0))
        self.high = np.maximum(self.high, rows.max(0, initial=0))
        if self._by_channel:
            self._energy = self._energy + _squares(rows).sum(0)

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    @property
    def mean_squares(self) -> np.ndarray:
        return self._energy / self.rows


class Histogram:
    """Of the values other than zero, which every range holds exactly."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self._width = (high - low) / _BINS or 1.0
        self.counts = np.zeros(_BINS, np.int64)
        self.centres = low + (np.arange(_BINS) + 0.5) * self._width
        self.row_spans = 0.0
        """The sum, over those values, of the squared range of the row that each is in."""

    def add(self, array: np.ndarray) -> None:
        bins = (array[array != 0].astype(np.float64) - self.low) / self._width
        self.counts += np.bincount(bins.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)

    def add_rows(self, array: np.ndarray) -> None:
        self.add(rows := _rows(array))
        spans = _squares(rows.max(1, initial=0) - rows.min(1, initial=0))
        self.row_spans += float(spans @ np.count_nonzero(rows, axis=1))


class Deviation:
    """Of a quantized result from the float one."""

    def __init__(self) -> None:
        self._error = self._energy = 0.0

    def add(self, quantized: np.ndarray, exact: np.ndarray) -> None:
        self._error += float(_squares(quantized - exact).sum())
        self._energy += float(_squares(exact).sum())

    @property
    def share(self) -> float:
        """In root mean squares."""
        return math.sqrt(self._error / (self._energy or self._error or 1))


class LayerDeviation(Deviation):
    """With the part of it that a bias can take away."""

    def __init__(self) -> None:
        super().__init__()
        self._sums, self._count = np.zeros(()), 0

    def add(self, quantized: np.ndarray, exact: np.ndarray) -> None:
        super().add(quantized, exact)
        rows = _rows(quantized - exact)
        self._sums, self._count = self._sums + rows.sum(0, np.float64), self._count + len(rows)

    def take_offsets(self) -> np.ndarray:
        """Each channel's mean error, less the share that is only chance, as of a few rows."""
        means = self._sums / max(self._count, 1)
        steady = self._count * float(_squares(means).sum())
        if self._count < 2 or not steady:
            return np.zeros_like(means)
        chance = (self._error - steady) / (self._count - 1)
        trust = min(max(1 - chance / steady, 0), 1)
        self._error = max(self._error - steady * trust * (2 - trust), 0)
        return trust * means
