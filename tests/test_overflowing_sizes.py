"""The checks that the arena's plan makes. Guard pages do without an arena, so these have none."""

import numpy as np
import pytest

import terrace
from support.onnx_models import parse


@pytest.mark.parametrize("flat", ["Identity(e)", "Reshape(e, minus)"])
def test_sizes_of_inputs_cannot_wrap_around_when_they_are_multiplied(flat):
    nodes = f"""s = Shape(x)  shape = Concat<axis = 0>(s, s, s, s)  e = Expand(x, shape)
                f = {flat}  c = CumSum(f, zero)  y = Gather(c, zero)"""
    model = terrace.compile(parse(f"(float[n] x) => (y) {{ {nodes} }}", zero=0, minus=[-1]))
    with pytest.raises(terrace.InputError, match="a size overflows"):
        model(np.ones(2**16, np.float32))
    assert model(np.ones(1, np.float32)) == 1


def test_the_bytes_of_a_tensor_cannot_wrap_around():
    nodes = "e = Expand(x, shape)  c = CumSum(e, zero)  y = Gather(c, zero)"
    model = terrace.compile(parse(f"(float[n] x) => (y) {{ {nodes} }}", zero=0, shape=[2**40, 1]))
    with pytest.raises(terrace.InputError, match="a size overflows"):
        model(np.ones(2**22, np.float32))
