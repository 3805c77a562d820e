from functools import partial

import numpy as np
import pytest
import torch

from support.programs import compile_builders
from terrace_dialects import composites, ops

EDGES = [0.0, -0.0, 0.625, 1, 4, 88.72283, 88.72284, -87.4, -103.9, -104.1, np.inf, -np.inf, np.nan]
# No f32 is nearer to a multiple of pi / 2 than the last of these.
EDGES += [np.pi, np.pi / 2, 2.0**50, 2.0**76, 2.0**102, 16367173 * 2.0**72]


@pytest.mark.parametrize(
    ("name", "units"),
    [("exp", 3), ("log", 3), ("tanh", 3), ("sigmoid", 4), ("erf", 6), ("sin", 1), ("cos", 1)],
)
def test_f32_is_within_its_stated_units_in_the_last_place(name, units):
    """Every 1,009th bit pattern, which covers subnormal numbers, NaNs and both signs."""
    spread = np.arange(0, 2**32, 1009, dtype=np.int64).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, np.float32(EDGES)])
    function = composites.sigmoid if name == "sigmoid" else partial(ops.elementwise, name)
    x = x[~(x < -87)] if name == "sigmoid" else x  # It flushes results that are subnormal.
    actual = compile_builders(function, ("float32", ["n"]))(x)
    exact = getattr(torch, name)(torch.from_numpy(x).double())
    rounded = exact.float().numpy()
    is_ordinary = np.isfinite(rounded) & (rounded != 0)
    np.testing.assert_array_equal(actual[~is_ordinary], rounded[~is_ordinary])
    np.testing.assert_array_equal(np.signbit(actual[x == 0]), np.signbit(rounded[x == 0]))
    error = np.abs(actual[is_ordinary] - exact.numpy()[is_ordinary])
    assert (error / np.spacing(np.abs(rounded[is_ordinary]))).max() <= units
