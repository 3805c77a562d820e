"""Calls in the caller's streams: when they wait, how they overlap, and capturing them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.call_models import V, W, after_layers, before_softmax, branching, layers, picking
from support.streams import LEGACY, PER_THREAD, DriverError, OnDevice

X = random((5, 8))


@pytest.fixture
def model(save):
    return OnDevice(save(layers))


@pytest.fixture
def as_run_on(monkeypatch):
    """Makes a model's calls go to `terrace_run_on`."""

    def redirect(model):
        loader = model.library._loader
        monkeypatch.setattr(loader, "terrace_enqueue", loader.terrace_run_on)

    return redirect


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("special", [None, LEGACY, PER_THREAD], ids=["own", "legacy", "thread's"])
def test_a_call_that_cannot_fail_does_not_wait(model, special, offset):
    driver, stream = model.driver, special or model.driver.stream()
    y = driver.upload(X, stream, offset)
    with driver.counting() as calls:
        for _ in range(3):
            y = model.enqueue(stream, y, offset=offset)
    assert (calls.waits, calls.graph_launches) == (0, 2)
    assert_matches(driver.read(y, stream), after_layers(after_layers(after_layers(X))))


def test_run_on_has_ended_when_it_returns(model, as_run_on):
    driver, stream = model.driver, model.driver.stream()
    as_run_on(model)
    y = model.enqueue(stream, driver.upload(X, stream))
    assert_matches(driver.read(y, driver.stream()), after_layers(X))


def test_a_call_that_may_meet_bad_data_waits_to_report_it(save):
    model = OnDevice(save(picking))
    driver, stream = model.driver, model.driver.stream()
    x, good, bad = (driver.upload(a, stream) for a in (X, np.array([1, 2]), np.array([1, 8])))
    for _ in range(2):
        with driver.counting() as call:
            y = model.enqueue(stream, x, good)
        assert call.waits == 1
        assert_matches(driver.read(y, stream), before_softmax(X)[:, 1:3])
        with pytest.raises(terrace.InputError, match="index 8 is out of range"):
            model.enqueue(stream, x, bad)


def test_a_call_waits_for_a_condition_but_not_for_what_follows(save):
    model = OnDevice(save(branching))
    driver, stream = model.driver, model.driver.stream()
    with driver.counting() as call:
        y = model.enqueue(stream, driver.upload(abs(X), stream))
    assert call.waits == 1
    assert_matches(driver.read(y, stream), before_softmax(abs(X)) @ W @ V)


def test_two_streams_have_an_arena_each_and_do_not_wait_for_each_other(model):
    driver = model.driver
    first, second = driver.stream(), driver.stream()
    for _ in range(3):
        y = model.enqueue(first, driver.upload(X, first))
        driver.cuEventRecord(after_first := driver.make("cuEventCreate", 0), first)
        z = model.enqueue(second, driver.upload(-X, second))
    assert model.machine.graphs == 2
    assert_matches(driver.read(z, second), after_layers(-X))
    with pytest.raises(DriverError, match=r"^600:"):
        driver.cuEventQuery(after_first)
    assert_matches(driver.read(y, first), after_layers(X))


def test_a_workspace_whose_work_has_ended_passes_to_another_stream(model):
    driver = model.driver
    for number in range(3):
        stream = driver.stream()
        x = driver.upload(X, stream)
        with driver.counting() as call:
            assert_matches(driver.read(model.enqueue(stream, x), stream), after_layers(X))
        assert (call.allocations == 1) == (number > 0)  # The output.


def test_beyond_eight_busy_streams_one_queues_behind_another(model):
    driver = model.driver
    calls = [(driver.stream(), random((5, 8), seed=seed)) for seed in range(20)]
    results, allocations = [], []
    for stream, x in calls:
        buffer = driver.upload(x, stream)
        with driver.counting() as call:
            results.append(model.enqueue(stream, buffer))
        allocations.append(call.allocations)
        assert call.waits == 0
    assert [count > 1 for count in allocations] == [True] * 8 + [False] * 12
    for (stream, x), y in reversed(list(zip(calls, results, strict=True))):
        assert_matches(driver.read(y, stream), after_layers(x))


@pytest.mark.parametrize("special", [None, PER_THREAD], ids=["own", "thread's"])
def test_threads_are_in_their_calls_at_once(model, special):
    driver, together = model.driver, threading.Barrier(3, timeout=60)

    def work(seed):
        stream, x = special or driver.stream(), random((5, 8), seed=seed)
        for _ in range(4):
            y = model.enqueue(stream, driver.upload(x, stream), meanwhile=together.wait)
        assert_matches(driver.read(y, stream), after_layers(x))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert model.machine.lookups == model.machine.launches / 12


def test_an_arena_grows_while_queued_work_uses_the_old_one(model):
    driver, stream = model.driver, model.driver.stream()
    arrays = [random((rows, 8)) for rows in (1, 10, 100, 1000)]
    with driver.counting() as calls:
        results = [model.enqueue(stream, driver.upload(x, stream)) for x in arrays]
    assert calls.waits == 0
    for x, y in zip(arrays, results, strict=True):
        assert_matches(driver.read(y, stream), after_layers(x))


def test_closing_waits_for_the_work_and_leaves_nothing(model):
    driver, stream = model.driver, model.driver.stream()
    x = driver.upload(X, stream)
    results = [model.enqueue(stream, x) for _ in range(3)]
    driver.cuStreamDestroy_v2(stream)
    model.close()
    assert (model.machine.handles, model.machine.used) == (0, 4 * X.nbytes)
    assert_matches(driver.read(results[-1], LEGACY), after_layers(X))


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("warm_ups", [0, 2])
def test_a_captured_call_is_replayed_on_new_data(model, warm_ups, offset):
    driver, stream, other = model.driver, model.driver.stream(), model.driver.stream()
    x = driver.upload(X, stream, offset)
    for _ in range(warm_ups):
        model.enqueue(stream, x)
    with driver.counting() as call, driver.capture(stream) as graph:
        y = model.enqueue(stream, x, offset=offset)
    assert call.launches == call.waits == 0
    replay = driver.instantiate(graph)
    driver.cuStreamSynchronize(stream)
    for rows in (5, 400):
        new, beside = random((5, 8), seed=rows), random((rows, 8))
        driver.write(x, new, other)
        driver.cuGraphLaunch(replay, other)
        z = model.enqueue(stream, driver.upload(beside, stream))
        assert_matches(driver.read(z, stream), after_layers(beside))
        assert_matches(driver.read(y, other), after_layers(new))
    driver.cuGraphLaunch(replay, other)
    model.close()


def test_calls_in_one_capture_share_their_memory_and_two_captures_do_not(model):
    driver, stream = model.driver, model.driver.stream()
    x, replays = driver.upload(X, stream), []
    driver.cuStreamSynchronize(stream)
    for _ in range(2):
        with driver.capture(stream) as graph:
            y = model.enqueue(stream, x)
            with driver.counting() as second:
                y = model.enqueue(stream, y)
        assert second.allocations == 1  # The output.
        replays.append((driver.instantiate(graph), driver.stream(), y))
    for replay, own, _ in replays:
        driver.cuGraphLaunch(replay, own)
    for _, own, y in replays:
        assert_matches(driver.read(y, own), after_layers(after_layers(X)))


def test_bad_data_in_the_callers_replay_is_harmless_and_unreported(save):
    model = OnDevice(save(picking))
    driver, stream = model.driver, model.driver.stream()
    x, picks = driver.upload(X, stream), driver.upload(np.array([1, 99]), stream)
    with driver.capture(stream) as graph:
        y = model.enqueue(stream, x, picks)
    driver.cuGraphLaunch(driver.instantiate(graph), stream)
    assert_matches(driver.read(y, stream)[:, 0], before_softmax(X)[:, 1])
    y = model.enqueue(stream, x, driver.write(picks, np.array([1, 2]), stream))
    assert_matches(driver.read(y, stream), before_softmax(X)[:, 1:3])


def test_a_model_whose_host_reads_data_is_refused_and_the_capture_survives(save):
    model = OnDevice(save(branching))
    driver, stream = model.driver, model.driver.stream()
    x = driver.upload(-abs(X), stream)
    for _ in range(2):
        with (
            driver.capture(stream) as graph,
            pytest.raises(terrace.InputError, match=r"captured .* condition that depends on data"),
        ):
            model.enqueue(stream, x)
        with driver.counting() as replay:
            driver.cuGraphLaunch(driver.instantiate(graph), stream)
        assert replay.launches == 0
    assert_matches(driver.read(model.enqueue(stream, x), stream), -before_softmax(-abs(X)))


def test_run_on_cannot_be_captured(model, as_run_on):
    driver, stream = model.driver, model.driver.stream()
    x = driver.upload(X, stream)
    as_run_on(model)
    with driver.capture(stream), pytest.raises(terrace.InputError, match="use terrace_enqueue"):
        model.enqueue(stream, x)


def test_a_model_loads_runs_and_closes_beside_a_capture(save):
    driver = OnDevice(folder := save(layers)).driver
    with driver.capture(driver.stream()), terrace.load(folder) as model:
        assert_matches(model(X), after_layers(X))
