"""Data for the integers of under 8 bits, and the floats of under 16."""

import numpy as np

from terrace_dialects import dtypes

EVERY_BYTE = np.arange(256, dtype=np.uint8)


def codes(dtype):
    """Each element that the type has."""
    return EVERY_BYTE[: 2 ** dtypes.bits(np.dtype(dtype))].view(dtype)


def boundaries(wide):
    """The values of all small types, the ties between them, and the neighbours of both."""
    with np.errstate(all="ignore"):
        points = [[np.inf, np.finfo(wide).max, np.finfo(wide).smallest_subnormal]]
        for dtype in dtypes.SMALL:
            values = np.unique(np.abs(codes(dtype).astype(np.float64)))
            values = values[np.isfinite(values)]
            beyond = [values[0] / 2, 2 * values[-1] - values[-2], 2 * values[-1]]
            values = np.sort(np.append(values, beyond))
            points += [values, (values[1:] + values[:-1]) / 2]
        exact = np.unique(np.concatenate(points)).astype(wide)
        near = [np.nextafter(exact, wide.type(end)) for end in (0, np.inf)]
    positive = np.concatenate([exact, *near, np.array([np.nan], wide)])
    return np.concatenate([positive, -positive])


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    word = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(word), expected.view(word), str(expected.dtype))
