"""A repeated call is one launch of a graph, and is right whatever has changed since the last."""

import numpy as np
import pytest
import torch
import torchvision

import terrace
from support.arrays import assert_matches, random
from support.call_models import V, W, after_layers, before_softmax, branching, layers, picking
from support.gpu import EMULATED
from support.gpu_models import CASES
from support.streams import Driver, OnDevice
from support.zoo import images

X = random((5, 8))


def test_a_repeated_call_is_one_graph_launch_and_nothing_else(save):
    folder = save(layers)
    driver, model = Driver(folder), terrace.load(folder)
    with driver.counting() as first:
        model(X)
    assert first.direct_launches == first.lookups == first.launches > 1
    assert first.instantiations == 0
    for seed in range(3):
        x = random((5, 8), seed=seed)
        with driver.counting() as later:
            assert_matches(model(x), after_layers(x))
        assert (later.graph_launches, later.direct_launches, later.waits) == (1, 0, 1)
        assert (later.launches, later.instantiations) == (first.launches, seed == 0)
        assert later.lookups == later.node_updates == later.allocations == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "bert"])
def test_a_whole_model_is_one_graph_launch(name, tmp_path):
    if name == "bert":
        module, arguments = (case := CASES[name]()).module, case.calls[0]
    else:
        module, arguments = torchvision.models.resnet50().eval(), (images(1, 32),)
    terrace.compile(module, arguments, **EMULATED).save(tmp_path / "model")
    driver, model = Driver(tmp_path / "model"), terrace.load(tmp_path / "model")
    first = model(*arguments)
    with driver.counting() as call:
        torch.testing.assert_close(model(*arguments), first, rtol=0, atol=0)
    assert (call.graph_launches, call.direct_launches, call.waits) == (1, 0, 1)


def test_only_the_nodes_with_new_pointers_are_updated_and_queued_launches_keep_theirs(save):
    model = OnDevice(save(layers))
    driver, stream = model.driver, model.driver.stream()
    arrays = [random((5, 8), seed=seed) for seed in range(6)]
    with driver.counting() as calls:
        results = [model.enqueue(stream, driver.upload(x, stream)) for x in arrays]
    assert (calls.graph_launches, calls.instantiations, calls.waits) == (5, 1, 0)
    assert calls.node_updates == 2 * 4 < calls.direct_launches * 4
    for x, y in zip(arrays, results, strict=True):
        assert_matches(driver.read(y, stream), after_layers(x))


def test_a_pointer_that_changes_back_is_updated_again(save):
    model = OnDevice(save(layers))
    driver, stream = model.driver, model.driver.stream()
    pairs = [(x, driver.upload(x, stream)) for x in (X, -X)]
    for x, buffer in [pairs[0], *pairs, *pairs]:
        assert_matches(driver.read(model.enqueue(stream, buffer), stream), after_layers(x))


def test_each_recent_shape_keeps_its_graph(save):
    folder = save(layers)
    driver, model = Driver(folder), terrace.load(folder)
    arrays = [random((rows, 8)) for rows in (1, 2, 300, 700)]
    for _ in range(3):
        with driver.counting() as calls:
            for x in arrays:
                assert_matches(model(x), after_layers(x))
    assert (calls.graph_launches, calls.direct_launches) == (len(arrays), 0)
    assert calls.instantiations == calls.allocations == 0
    assert driver.machine.graphs > 1


def test_the_cache_is_bounded_and_keeps_what_is_in_use(save):
    model = OnDevice(save(layers))
    driver, stream = model.driver, model.driver.stream()
    usual = driver.upload(X, stream)
    model.enqueue(stream, usual), model.enqueue(stream, usual)
    for rows in range(32, 2300, 32):
        other = driver.upload(random((rows, 8)), stream)
        model.enqueue(stream, other), model.enqueue(stream, other)
        with driver.counting() as call:
            y = model.enqueue(stream, usual)
        assert (call.graph_launches, call.instantiations) == (1, 0)
    assert model.machine.graphs == 64 < model.machine.instantiations
    assert_matches(driver.read(y, stream), after_layers(X))


def test_an_error_in_a_replayed_graph_is_that_calls_alone(save):
    folder = save(picking)
    driver, model = Driver(folder), terrace.load(folder)
    good = np.array([3, -1])
    model(X, good)
    with driver.counting() as calls:
        for bad in (8, 99):
            with pytest.raises(terrace.InputError, match=f"index {bad} is out of .*'pick'"):
                model(X, np.array([0, bad]))
            assert_matches(model(X, good), before_softmax(X)[:, good])
    assert (calls.graph_launches, calls.direct_launches) == (4, 0)


def test_there_is_a_graph_for_the_kernels_between_each_two_waits(save):
    folder = save(branching)
    driver, model, x = Driver(folder), terrace.load(folder), abs(X)
    model(x)
    assert_matches(model(-x), -before_softmax(-x))
    with driver.counting() as call:
        assert_matches(model(x), before_softmax(x) @ W @ V)
    assert (call.graph_launches, call.direct_launches, call.waits) == (2, 0, 2)


def test_very_many_launches_are_sent_in_parts_with_no_wait_between(save):
    driver = Driver(folder := save(layers))
    driver.machine.most_blocks = 1
    model, x = terrace.load(folder), random((16000, 8))
    model(x)
    with driver.counting() as call:
        assert_matches(model(x), after_layers(x))
    assert call.graph_launches == -(-call.launches // 1024) > 1
    assert call.waits == 1


def test_without_the_memory_for_a_graph_kernels_are_launched_directly(save):
    folder = save(layers)
    driver, model = Driver(folder), terrace.load(folder)
    model(X)
    for spare, graph_launches in ((0, 0), (10_000, 1)):
        driver.machine.memory = driver.machine.used + spare
        with driver.counting() as call:
            assert_matches(model(X), after_layers(X))
        assert call.graph_launches == graph_launches


def test_a_profile_is_timed_by_events_with_one_wait(save):
    model = OnDevice(save(layers))
    driver, stream = model.driver, model.driver.stream()
    x = driver.upload(X, stream)
    for _ in range(2):
        with driver.counting() as call:
            timings, _ = model.library.time_kernels(lambda: model.enqueue(stream, x))
        assert (call.waits, call.direct_launches) == (1, len(timings))
        assert len(timings) > 1
        assert all(timing.seconds > 0 for timing in timings)
        assert [timing.start for timing in timings] == sorted({timing.start for timing in timings})
    model.close()
    assert model.machine.handles == 1  # The test's stream.
