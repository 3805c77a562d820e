"""The emulated driver holds its callers to NVIDIA's rules for streams, events and graphs."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import terrace
from support.arrays import assert_matches, random
from support.gpu import EMULATED
from support.onnx_models import parse
from support.streams import GLOBAL, LEGACY, RELAXED, THREAD_LOCAL, Driver, DriverError

X = random((4,))
UNTIMED = 2


class Node(ctypes.Structure):
    """A `CUDA_KERNEL_NODE_PARAMS`."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("shape", ctypes.c_uint * 7),
        ("parameters", ctypes.c_void_p),
        ("unused", ctypes.c_void_p * 3),
    )


class Negating(Driver):
    """It has two streams, and a kernel that negates four floats."""

    def __init__(self, folder):
        super().__init__(folder)
        ptx = (folder / "kernels.ptx").read_bytes()
        self.module = self.make("cuModuleLoadData", ptx)
        name, threads = re.search(rb"\.entry (\w+).*?ntid (\d+)", ptx, re.S).groups()
        self.function = self.make("cuModuleGetFunction", self.module, name)
        self.shape = 1, 1, 1, int(threads), 1, 1, 0
        self.first, self.second = self.stream(), self.stream()
        self.x = self.upload(X, self.first)
        self.y, self.z = (self.empty((4,), "float32") for _ in range(2))
        self.cuStreamSynchronize(self.first)
        self._words = (ctypes.c_uint64 * 5)()
        self._list = (ctypes.c_void_p * 5)(
            *(ctypes.addressof(self._words) + 8 * i for i in range(5))
        )

    def _parameters(self, source, result):
        """They are always in the same place, so the driver must copy them."""
        self._words[:3] = source.address.value, result.address.value, self._record()
        return self._list

    def _record(self):
        return self.empty((8,), "int64").address.value

    def launch(self, source, result, stream):
        parameters = self._parameters(source, result)
        self.cuLaunchKernel(self.function, *self.shape, stream, parameters, None)

    def node(self, source, result):
        parameters = ctypes.addressof(self._parameters(source, result))
        return ctypes.byref(Node(self.function, self.shape, parameters))

    def add(self, graph, source, result, *after):
        edges = (ctypes.c_void_p * len(after))(*after), ctypes.c_size_t(len(after))
        return self.make("cuGraphAddKernelNode_v2", graph, *edges, self.node(source, result))

    def graph(self):
        return self.make("cuGraphCreate", 0)

    def event(self, stream=None, flags=0):
        event = self.make("cuEventCreate", flags)
        if stream:
            self.cuEventRecord(event, stream)
        return event

    def elapsed(self, start, end):
        self.cuEventElapsedTime(ctypes.byref(time := ctypes.c_float()), start, end)
        return time.value

    def allocate(self):
        self.make("cuMemAlloc_v2", ctypes.c_size_t(8))


@pytest.fixture(scope="module")
def compiled():
    return terrace.compile(parse("(float[4] x) => (float[4] y) { y = Neg(x) }"), **EMULATED)


@pytest.fixture
def gpu(compiled, tmp_path):
    compiled.save(tmp_path / "model")
    return Negating(tmp_path / "model")


def fails(pattern):
    return pytest.raises(DriverError, match=pattern)


def test_work_runs_only_when_it_is_waited_for_and_keeps_its_parameters(gpu):
    gpu.launch(gpu.x, gpu.y, gpu.first)
    gpu.launch(gpu.y, gpu.z, gpu.first)
    result = np.zeros_like(X)
    gpu.cuMemcpyDtoHAsync_v2(result.ctypes, gpu.z.address, gpu.z.size, gpu.first)
    gpu.cuStreamSynchronize(gpu.second)
    assert np.isnan(result).all()
    gpu.cuStreamSynchronize(gpu.first)
    assert_matches(result, X)


@pytest.mark.parametrize("names", ["yz", "zx", "zy"], ids=["read", "write", "both write"])
def test_streams_that_share_memory_need_an_event_between_them(gpu, names):
    source, result = (getattr(gpu, name) for name in names)
    early = gpu.event(gpu.first)
    gpu.launch(gpu.x, gpu.y, gpu.first)
    gpu.cuStreamWaitEvent(gpu.second, early, 0)
    gpu.cuEventRecord(early, gpu.first)  # It does not affect the wait that was asked for.
    with fails("two streams use one allocation"):
        gpu.launch(source, result, gpu.second)
    gpu.cuStreamWaitEvent(gpu.second, early, 0)
    gpu.launch(source, result, gpu.second)
    assert gpu.machine.refusals == 1


def test_streams_may_both_read(gpu):
    gpu.launch(gpu.x, gpu.y, gpu.first)
    gpu.launch(gpu.x, gpu.z, gpu.second)
    assert_matches(gpu.read(gpu.z, gpu.second), -X)


def test_the_legacy_stream_is_ordered_with_blocking_streams_only(gpu):
    blocking = gpu.stream(is_blocking=True)
    gpu.launch(gpu.x, gpu.y, blocking)
    gpu.launch(gpu.y, gpu.z, LEGACY)
    assert_matches(gpu.read(gpu.z, blocking), X)
    gpu.launch(gpu.x, gpu.y, gpu.first)
    with fails("two streams"):
        gpu.launch(gpu.y, gpu.z, None)


def test_what_queued_work_uses_cannot_be_released(gpu):
    gpu.launch(gpu.x, gpu.y, gpu.first)
    with fails("freed while work may use it"):
        gpu.cuMemFree_v2(gpu.x.address)
    with fails("kernels have not ended"):
        gpu.cuModuleUnload(gpu.module)
    gpu.cuStreamDestroy_v2(gpu.first)
    gpu.cuCtxSynchronize()
    gpu.cuMemFree_v2(gpu.x.address)
    gpu.cuModuleUnload(gpu.module)
    assert_matches(gpu.read(gpu.y, gpu.second), -X)


def test_elapsed_time_needs_two_complete_events_with_timing(gpu):
    start, untimed = gpu.event(gpu.first), gpu.event(gpu.first, UNTIMED)
    gpu.launch(gpu.x, gpu.y, gpu.first)
    end = gpu.event(gpu.first)
    gpu.cuEventSynchronize(untimed)
    gpu.cuEventQuery(start)
    for other, error in ((end, "^600"), (untimed, "no timing"), (gpu.event(), "never recorded")):
        with fails(error):
            gpu.elapsed(start, other)
    gpu.cuEventSynchronize(end)
    assert gpu.elapsed(start, end) > 0


@pytest.mark.parametrize("has_edge", [True, False])
def test_nodes_are_ordered_by_their_edges_alone(gpu, has_edge):
    graph = gpu.graph()
    first = gpu.add(graph, gpu.x, gpu.y)
    gpu.add(graph, gpu.y, gpu.z, *[first] * has_edge)
    gpu.cuGraphLaunch(gpu.instantiate(graph), gpu.first)
    assert np.array_equal(gpu.read(gpu.z, gpu.first), X) == has_edge


def test_an_update_or_destruction_does_not_affect_earlier_launches(gpu):
    node = gpu.add(graph := gpu.graph(), gpu.x, gpu.y)
    gpu.cuGraphLaunch(executable := gpu.instantiate(graph), gpu.first)
    gpu.cuGraphExecKernelNodeSetParams_v2(executable, node, gpu.node(gpu.y, gpu.z))
    gpu.cuGraphLaunch(executable, gpu.second)  # It follows the graph's last launch.
    gpu.cuGraphExecDestroy(executable)
    assert_matches(gpu.read(gpu.z, gpu.second), X)


def test_only_the_nodes_that_were_instantiated_can_be_updated(gpu):
    node = gpu.add(graph := gpu.graph(), gpu.x, gpu.y)
    executable, foreign = gpu.instantiate(graph), gpu.add(gpu.graph(), gpu.x, gpu.y)
    for other in (foreign, gpu.add(graph, gpu.x, gpu.z)):
        with fails("not a kernel that the graph was instantiated with"):
            gpu.cuGraphExecKernelNodeSetParams_v2(executable, other, gpu.node(gpu.x, gpu.z))
    for edges in ([foreign], [node, node]):
        with fails("repeated, or is in another graph"):
            gpu.add(graph, gpu.x, gpu.z, *edges)
    gpu.cuGraphDestroy(graph)
    with fails("node was destroyed"):
        gpu.cuGraphExecKernelNodeSetParams_v2(executable, node, gpu.node(gpu.x, gpu.z))
    gpu.cuGraphLaunch(executable, gpu.first)


def test_a_graph_does_not_keep_its_memory_or_its_module(gpu):
    gpu.add(graph := gpu.graph(), gpu.x, gpu.y)
    executable = gpu.instantiate(graph)
    gpu.cuMemFree_v2(gpu.x.address)
    gpu.cuGraphLaunch(executable, gpu.first)
    with fails("not in the device's memory"):
        gpu.cuStreamSynchronize(gpu.first)
    gpu.cuModuleUnload(gpu.module)
    with fails("module was destroyed"):
        gpu.cuGraphLaunch(executable, gpu.first)


def test_nothing_is_used_after_it_is_destroyed(gpu):
    event, graph = gpu.event(), gpu.graph()
    executable = gpu.instantiate(graph)
    for destroy, handle, use in [
        (gpu.cuEventDestroy_v2, event, gpu.cuEventQuery),
        (gpu.cuGraphDestroy, graph, gpu.instantiate),
        (gpu.cuGraphExecDestroy, executable, lambda own: gpu.cuGraphLaunch(own, gpu.first)),
        (gpu.cuStreamDestroy_v2, gpu.second, gpu.cuStreamSynchronize),
    ]:
        use(handle)
        destroy(handle)
        for attempt in (use, destroy):
            with fails("^400: .* was destroyed"):
                attempt(handle)


FORBIDDEN = {
    "be waited for": lambda gpu, stream: gpu.cuStreamSynchronize(stream),
    "the whole context": lambda gpu, stream: gpu.cuCtxSynchronize(),
    "work outside it": lambda gpu, stream: gpu.cuStreamWaitEvent(stream, gpu.event(gpu.second), 0),
    "launch a graph": lambda gpu, stream: gpu.cuGraphLaunch(gpu.instantiate(gpu.graph()), stream),
    "pageable memory": lambda gpu, stream: gpu.write(gpu.x, X, stream),
    "the legacy stream": lambda gpu, stream: gpu.launch(gpu.x, gpu.y, LEGACY),
}


@pytest.mark.parametrize("message", FORBIDDEN)
def test_a_call_that_conflicts_with_a_capture_invalidates_it(gpu, message):
    stream = gpu.stream(is_blocking=True)
    with fails("^901"), gpu.capture(stream, RELAXED):
        with fails(message):
            FORBIDDEN[message](gpu, stream)
        with fails("^901"):
            gpu.launch(gpu.x, gpu.y, stream)
    gpu.launch(gpu.x, gpu.y, stream)
    assert_matches(gpu.read(gpu.y, stream), -X)


@pytest.mark.parametrize("own_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("capture_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("is_same_thread", [True, False])
def test_the_modes_decide_who_may_allocate_in_a_capture(
    gpu, is_same_thread, capture_mode, own_mode
):
    def allocate():
        with gpu.mode(own_mode):
            gpu.allocate()

    def attempt():
        with gpu.capture(gpu.first, capture_mode), ThreadPoolExecutor(1) as pool:
            allocate() if is_same_thread else pool.submit(allocate).result()

    modes = {own_mode, capture_mode}
    if RELAXED not in modes if is_same_thread else modes == {GLOBAL}:
        with fails("^901"):
            attempt()
    else:
        attempt()


def test_where_a_capture_may_begin_and_end(gpu):
    end = ctypes.byref(ctypes.c_void_p())
    with fails("legacy stream cannot be captured"):
        gpu.cuStreamBeginCapture_v2(LEGACY, GLOBAL)
    with fails("not being captured"):
        gpu.cuStreamEndCapture(gpu.first, end)
    with gpu.capture(gpu.first), ThreadPoolExecutor(1) as pool:
        with fails("already being captured"):
            gpu.cuStreamBeginCapture_v2(gpu.first, GLOBAL)
        with fails("another thread began"):
            pool.submit(gpu.cuStreamEndCapture, gpu.first, end).result()
