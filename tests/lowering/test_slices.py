import itertools

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches
from support.programs import compile_builders
from terrace_dialects import ops

BOUNDS = (-(2**63), -9, -7, -1, 0, 1, 6, 7, 2**63 - 1)
STEPS = (-(2**63), -3, -1, 1, 2, 2**63 - 1)


def test_bounds_and_steps_from_data_follow_python():
    model = compile_builders(
        lambda x, given: ops.strided_slice(x, 0, *ops.read_sizes(given)),
        ("float32", ["n"]),
        ("int64", [3]),
    )
    for length, *given in itertools.product((0, 1, 7, 33), BOUNDS, BOUNDS, STEPS):
        x = np.arange(length, dtype=np.float32)
        assert_matches(model(x, given), x[slice(*given)])
    with pytest.raises(terrace.InputError, match="step cannot be zero"):
        model(x, [0, 1, 0])


@pytest.mark.parametrize("step", STEPS)
def test_fixed_bounds_on_a_symbolic_axis_follow_python(step):
    pairs = [
        (None, None),
        (1, -1),
        (-1, 0),
        (-9, 6),
        (6, -9),
        (2**63 - 1, -(2**63)),
        (0, 2**63 - 1),
    ]
    model = compile_builders(
        lambda x: [ops.strided_slice(x, 0, *p, step) for p in pairs], ("int32", ["n"])
    )
    for length in (0, 1, 7, 33):
        x = np.arange(length, dtype=np.int32)
        for actual, pair in zip(model(x), pairs, strict=True):
            assert_matches(actual, x[slice(*pair, step)])
