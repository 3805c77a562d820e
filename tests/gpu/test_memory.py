"""A model keeps device memory between calls, within bounds, and gives it up when that is needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.call_models import after_layers, growing, layers
from support.streams import Driver, OnDevice

X = random((1000, 8))


def needs(folder, x):
    """The memory that a loaded model holds after one call."""
    with terrace.load(folder) as model:
        model(x)
        return Driver(folder).machine.used


def test_a_driver_without_memory_pools_will_do(save):
    library = Driver(folder := save(growing)).library
    for name in ("cuMemPoolCreate", "cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"):
        assert not hasattr(library, name)
    assert_matches(terrace.load(folder)(X[0], np.array(2)), np.tile(X[0], 3))


def test_a_tensor_that_grows_in_a_loop_leaves_little_behind(save):
    driver = Driver(folder := save(growing))
    model, x, trips = terrace.load(folder), random((100,)), np.array(100)
    y = model(x, trips)
    assert_matches(y, np.tile(x, 101))
    assert driver.machine.used < 10 * y.nbytes
    with driver.counting() as again:
        model(x, trips)
    assert again.allocations == 0


def test_sizes_that_vary_take_bounded_memory_and_unused_buffers_expire(save):
    driver = Driver(folder := save(layers))
    largest, model = needs(folder, X), terrace.load(folder)
    with driver.counting() as calls:
        for rows in range(10, 1001, 10):
            model(X[:rows])
    assert calls.allocations < 50
    held = driver.machine.used
    assert held < 2 * largest
    for _ in range(65):
        model(X[:1])
    assert driver.machine.used < held - 2 * X.nbytes


def test_spare_buffers_are_given_back_before_memory_runs_out(save):
    driver = Driver(folder := save(growing))
    model, x = terrace.load(folder), random((1000,))
    driver.machine.memory = 4 * 31 * x.nbytes
    assert_matches(model(x, np.array(30)), np.tile(x, 31))
    with pytest.raises(terrace.ResourceError, match="memory for a tensor"):
        model(x, np.array(100))
    assert driver.machine.used < x.nbytes
    assert_matches(model(x, np.array(30)), np.tile(x, 31))


def test_a_stream_takes_the_memory_of_another_if_there_is_no_more(save):
    model = OnDevice(save(layers))
    driver, first, second = model.driver, model.driver.stream(), model.driver.stream()
    inputs = driver.upload(X, first), driver.upload(-X, second)
    y = model.enqueue(first, inputs[0])
    model.machine.memory = model.machine.used + 2 * X.nbytes
    z = model.enqueue(second, inputs[1])
    assert_matches(driver.read(z, second), after_layers(-X))
    assert_matches(driver.read(y, first), after_layers(X))


def test_threads_take_turns_if_their_arenas_do_not_fit_together(save):
    driver = Driver(folder := save(layers))
    driver.machine.memory = needs(folder, X) + 6 * X.nbytes
    model = terrace.load(folder)
    with ThreadPoolExecutor(3) as pool:
        for y in pool.map(model, [X] * 24):
            assert_matches(y, after_layers(X))
