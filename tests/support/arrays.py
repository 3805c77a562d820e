"""Making test data, and comparing results."""

import ml_dtypes
import numpy as np

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}
SPREAD = 32
"""In a layer's output, the largest element is up to about this many times the median one."""


def random(shape, dtype="float32", seed=0):
    """Normal floats, small integers of either sign where the type allows, or fair bools."""
    generator, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(generator.standard_normal((*shape, 2)) @ [1, 1j]).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(generator.integers(-9 if dtype.kind == "i" else 0, 10, shape), dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def _scales(expected):
    """What each element's error is measured against.

    A sum that cancels is only as exact as its terms, so an element's own size will not do alone.
    The median stands for those terms, since a few large elements do not move it.
    """
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    return np.minimum(np.maximum(sizes, typical), sizes.max(initial=0) / SPREAD) * SPREAD


def assert_matches(actual, expected, tolerance=None):
    """The same shape and dtype. Floats agree to a fraction of the largest finite expected value,
    or of `SPREAD` times their own or the median one, if that is less."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    if expected.dtype.kind == "c":
        actual, expected = (np.stack([z.real, z.imag]) for z in (actual, expected))
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    # Numbers below the least normal one have no relative precision.
    least = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
    with np.errstate(invalid="ignore"):
        is_off = np.abs(actual - expected) > tolerance * np.maximum(_scales(expected), least)
    assert not is_off.any(), (
        f"{is_off.sum()} small elements differ, the first at {np.argwhere(is_off)[0]}: "
        f"{actual[is_off][:5]} in place of {expected[is_off][:5]}"
    )
