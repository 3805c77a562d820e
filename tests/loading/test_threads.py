"""Many callers, many models and many processes on one machine's cores."""

import gc
import multiprocessing
import os
import pickle
import re
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import terrace
from support import small_models
from support.onnx_models import parse
from terrace.loading.native import Library, usable_cores

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

SOURCE, inputs_of = small_models.selecting()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    terrace.compile(SOURCE).save(path)
    return path


def assert_same(actual, expected):
    assert all(map(np.array_equal, actual, expected))


def thread_count():
    return len(os.listdir("/proc/self/task"))


def in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_models_share_their_workers(saved):
    def check():
        before = thread_count()
        models = [terrace.load(saved, threads=11) for _ in range(5)]
        models.append(terrace.compile(parse("(float[n] x) => (y) { y = Neg(x) }"), threads=11))
        assert thread_count() == before + 10

    in_a_fork(check)


def test_workers_flush_tiny_numbers_only_while_their_caller_does():
    model = terrace.compile(parse("(float[n] x) => (y) { y = Add(x, x) }"), threads=2)
    x = np.ones(2**23, np.int32).view(np.float32)
    for flushes in (True, False):
        assert torch.set_flush_denormal(flushes)
        try:
            for _ in range(5):
                assert (model(x).view(np.int32) == (0 if flushes else 2)).all()
        finally:
            torch.set_flush_denormal(False)


def test_calls_of_a_model_with_random_ops_run_side_by_side():
    """One call lasts until its input changes, and that waits for the end of another call."""
    graph = """(int64[1] flag, int64 limit) => (count, draw) {
        draw = RandomUniform<shape = [4]>()
        count = Loop(limit, yes, zero) <body = b (int64 i, bool c, int64 n) => (bool on, int64 m) {
            at = Mod(i, size)  seen = Gather(flag, at)  on = Equal(seen, zero)  m = Add(n, one) }>
    }"""
    model = terrace.compile(parse(graph, yes=True, zero=0, one=1, size=1), threads=1)
    flag, limit = np.zeros(1, np.int64), 10**10
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(model, flag, limit)
        while not model.state["random_seed"]:
            pass
        _, second = model([1], 1)
        flag.fill(1)
        count, first = waiting.result()
    assert count < limit
    assert not np.isin(first, second).any()


def test_a_call_releases_the_gil():
    """The loop ends only when another thread of Python changes its input."""
    graph = """(int64[1] flag, int64 limit) => (count) {
        count = Loop(limit, yes, zero) <body = b (int64 i, bool c, int64 n) => (bool on, int64 m) {
            at = Mod(i, size)  seen = Gather(flag, at)  on = Equal(seen, zero)  m = Add(n, one) }>
    }"""
    model = terrace.compile(parse(graph, yes=True, zero=0, one=1, size=1), threads=1)
    flag, limit = np.zeros(1, np.int64), 10**9
    threading.Timer(0.2, flag.fill, [1]).start()
    assert 0 < model(flag, limit) < limit


def test_a_fork_in_the_midst_of_calls_gets_a_working_model_with_workers(saved):
    model, inputs, stop = terrace.load(saved, threads=3), inputs_of(2000), threading.Event()
    expected = model(*inputs)

    def keep_calling():
        while not stop.is_set():
            assert_same(model(*inputs), expected)

    def check():
        before = thread_count()
        assert_same(model(*inputs), expected)
        assert thread_count() == before + 2
        model.close()
        assert_same(terrace.load(saved, threads=3)(*inputs), expected)

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            for _ in range(10):
                in_a_fork(check)
        finally:
            stop.set()
    assert [caller.result() for caller in callers] == [None, None]


def test_the_default_follows_the_affinity_of_whoever_loads_or_unpickles(saved):
    data = pickle.dumps(terrace.load(saved))

    def check():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert terrace.load(saved).threads == pickle.loads(data).threads == 1

    in_a_fork(check)


BOUND = """
import ctypes, os, sys
before = os.sched_getaffinity(0)
ctypes.CDLL(sys.argv[2])
import terrace
assert len(os.sched_getaffinity(0)) == 1
earlier = set(os.listdir("/proc/self/task"))
model = terrace.load(sys.argv[1])
workers = set(os.listdir("/proc/self/task")) - earlier
print(model.threads, [os.sched_getaffinity(int(x)) for x in workers] == [before] * len(workers))
"""


def test_a_thread_that_openmp_has_bound_still_gets_every_core(saved):
    """It is PyTorch's OpenMP that binds the thread, as soon as it is loaded."""
    openmp = re.search(r"/\S*/libgomp\S*", Path("/proc/self/maps").read_text())[0]
    binding = os.environ | {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}
    printed = subprocess.check_output([sys.executable, "-c", BOUND, saved, openmp], env=binding)
    assert printed.decode().split() == [str(usable_cores()), "True"]


V1 = {"cpu/cpu.cfs_period_us": "100000"}


def one_core(group):
    return {f"{group}/cpu.cfs_{name}_us": "100000" for name in ("period", "quota")}


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 50000"}, 1),
        ("0::/a", {"b/cpu.max": "50000 50000"}, None),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1f", V1 | {"cpu/cpu.cfs_quota_us": "100000"}, 1),
        ("2:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, None),
        ("2:cpu,cpuacct:/", one_core("cpu,cpuacct"), 1),
        ("2:cpu,cpuacct:/a", one_core("cpuacct,cpu/a"), 1),
        ("2:cpu,net_cls:/a/b", one_core("cpu,net_cls/a") | {"cpu,net_cls/a/b/tasks": ""}, 1),
        ("2:cpu,cpuacct:/docker/1f/job", one_core("cpu/job"), 1),
        ("2:cpu,cpuacct:/docker/1f/job", one_core("cpu/other"), None),
        ("2:cpuset:/", one_core("cpu"), None),
        ("0::/docker/1f/job", {"job/cpu.max": "50000 50000"}, 1),
        ("nonsense", {"cpu.max": "1 0"}, None),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, groups, files, limit):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    cores = len(os.sched_getaffinity(0))
    assert usable_cores(str(tmp_path)) == min(cores, limit or cores)


def mapped_and_resident_bytes():
    gc.collect()
    return np.array(Path("/proc/self/statm").read_text().split()[:2], int) * resource.getpagesize()


@pytest.mark.parametrize("output", ["y = ReduceMax(s)", "y = Identity(s)"])
def test_a_failed_allocation_leaves_the_model_usable(output):
    graph = f"(float[n,1] a, float[1,n] b) => (y) {{ p = Add(a, b) s = CumSum(p, axis) {output} }}"
    model = terrace.compile(parse(graph, axis=0))

    def call(n):
        return model(np.ones((n, 1), np.float32), np.ones((1, n), np.float32)).max()

    with pytest.raises(terrace.ResourceError, match="cannot allocate"):
        call(2**22)
    with pytest.raises(terrace.ResourceError, match="no memory for a copy"):
        model(np.broadcast_to(np.float32(1), (2**50, 1)), [[1.0]])
    assert call(5) == 10


@pytest.mark.parametrize("spare", range(4))
def test_running_out_of_descriptors_is_not_blamed_on_the_model(saved, spare):
    def check():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        taken = []
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for descriptor in taken[:spare]:
            os.close(descriptor)
        with pytest.raises(terrace.ResourceError, match="Too many open files"):
            terrace.load(saved)

    in_a_fork(check)


def test_running_out_of_addresses_is_not_blamed_on_the_model(saved, tmp_path):
    terrace.load(saved).save(tmp_path)

    def check():
        used = int(mapped_and_resident_bytes()[0])
        for spare in range(0, 2**18, 2**12):
            resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))
            with suppress(terrace.ResourceError):
                Library.load(tmp_path, 1, 0)

    in_a_fork(check)


SLACK = 2**21


def test_ten_thousand_calls_from_eight_threads(saved):
    cases = [inputs_of(rows) for rows in (0, 1, 2, 7, 33, 64, 100, 257)]
    alone, model = terrace.load(saved, threads=1), terrace.load(saved, threads=2)
    expected, barrier = [alone(*inputs) for inputs in cases], threading.Barrier(8)

    def call(seed, count):
        barrier.wait()
        for case in np.random.default_rng(seed).integers(len(cases), size=count):
            assert_same(model(*cases[case]), expected[case])
            if case == 3:
                with pytest.raises(terrace.InputError, match="out of range"):
                    model(cases[case][0], [0, 64])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8), [500] * 8))
        before = mapped_and_resident_bytes()[1]
        list(pool.map(call, range(8, 16), [1250] * 8))
        assert mapped_and_resident_bytes()[1] < before + SLACK


def test_two_hundred_cycles_of_load_and_drop(saved):
    inputs = inputs_of(1000)
    expected = terrace.load(saved, threads=1)(*inputs)

    def cycle(count):
        for _ in range(count):
            assert_same(terrace.load(saved, threads=13)(*inputs), expected)
        return mapped_and_resident_bytes(), len(os.listdir("/proc/self/fd"))

    (before, files_before), (after, files_after) = cycle(20), cycle(200)
    assert (after < before + SLACK).all()
    assert files_after == files_before
