"""Whether two tensors agree, and by how much they do not."""

import math
from typing import Any

import numpy as np

_DEFAULTS = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_FLOOR = 1e-2
"""Of the tolerance: what is allowed on top, since a sum that cancels has no scale of its own."""
_SENTINEL = 1e30
"""A larger value stands for infinity, as in an attention mask, and does not set the scale."""


Difference = dict[str, Any]
"""The fields of a `Mismatch` that describe the two tensors."""


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in _DEFAULTS


def has_nan(array: np.ndarray) -> bool:
    return is_float(array) and bool((array != array).any())


def default_tolerance(dtype: str) -> float:
    return _DEFAULTS.get(dtype, 0)


def distance(ours: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square of the difference, as a share of that of the expected values."""
    if ours.shape != expected.shape:
        return math.inf
    a, b = ours.astype(np.float64), expected.astype(np.float64)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        share = np.linalg.norm(a[differs] - b[differs]) / np.linalg.norm(b[np.abs(b) < _SENTINEL])
    return math.inf if np.isnan(share) else float(share)


def compare(
    ours: np.ndarray, expected: np.ndarray, tolerance: float | None, least: float = 0
) -> Difference | None:
    """Integers must be equal. By default, floats have the narrower one's tolerance, or `least`."""
    types = ours.dtype.name, expected.dtype.name
    found: Difference = {"shape": ours.shape, "expected_shape": expected.shape}
    found |= {"dtype": types[0], "expected_dtype": types[1]}
    if ours.shape != expected.shape or is_float(ours) != is_float(expected):
        return found
    if np.array_equal(ours, expected):
        return None
    a, b = (x.astype(np.float32 if x.itemsize <= 4 else np.float64) for x in (ours, expected))
    with np.errstate(all="ignore"):
        size, error = np.abs(b), np.abs(np.subtract(a, b))
        scale = np.maximum(size, size.max(initial=0, where=size < _SENTINEL))
        if is_float(ours):
            allowed = max(least, *map(default_tolerance, types)) if tolerance is None else tolerance
            is_close = np.isfinite(error) & (error <= allowed * (scale + _FLOOR))
            differs = ~(is_close | (a == b) | (np.isnan(a) & np.isnan(b)))
        else:
            differs = (ours != expected) & ~(np.isnan(a) & np.isnan(b))
        if not differs.any():
            return None
        shares = np.nan_to_num(error / scale, nan=np.inf, posinf=np.inf)
    worst = np.unravel_index(np.argmax(np.where(differs, shares, -1)), ours.shape)
    return found | {
        "count": int(differs.sum()),
        "error": float(shares[worst]),
        "index": tuple(map(int, worst)),
        "value": ours[worst].item(),
        "expected_value": expected[worst].item(),
    }
