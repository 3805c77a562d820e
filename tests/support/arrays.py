"""Making test data, and comparing results."""

import numpy as np

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def random(shape, dtype="float32", seed=0):
    """Normal floats, small integers of either sign where the type allows, or fair bools."""
    generator, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(generator.integers(-9 if dtype.kind == "i" else 0, 10, shape), dtype)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def assert_matches(actual, expected, tolerance=None):
    """The same shape and dtype. Floats agree to a fraction of the largest finite expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
