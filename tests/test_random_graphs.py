import numpy as np
import pytest

import terrace
from support.chains import chaining_everything
from support.gpu import EMULATED
from support.random_graphs import RandomGraph


def check(seed, symbolic, **options):
    model, outputs, feeds = RandomGraph(seed, symbolic).model()
    compiled = terrace.compile(model, cache=False, **options)
    for number, feed in enumerate(feeds):
        results = compiled.run(feed)
        for value in outputs:
            expected = value.arrays[number]
            # The graph's values are all near 1, so a small result is a difference of larger ones.
            scale = max(np.abs(expected).max(), 1)
            np.testing.assert_allclose(results[value.name], expected, 0, 1e-4 * scale, strict=True)


def seeds(first, end):
    return [pytest.param(n, marks=[pytest.mark.slow] * (n % 2)) for n in range(first, end)]


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("seed", seeds(0, 20))
def test_matches_the_reference_evaluator(seed, symbolic):
    check(seed, symbolic)


@pytest.mark.slow
@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("seed", seeds(20, 32))
def test_matches_it_with_every_step_chained(seed, symbolic):
    with chaining_everything(seed):
        check(seed, symbolic)


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("seed", seeds(32, 40))
def test_matches_it_on_the_emulated_gpu(seed, symbolic):
    check(seed, symbolic, **EMULATED)
