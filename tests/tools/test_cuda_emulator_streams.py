import cupy
import numpy as np
import pytest
from cupy.cuda import Event, Stream
from cupy.cuda.runtime import CUDARuntimeError
from tools.emulated import needs_emulator

pytestmark = needs_emulator

ADD = 'extern "C" __global__ void add(float* x, float by) { x[threadIdx.x] += by; }'


def add(x, by):
    cupy.RawKernel(ADD, "add")((1,), (x.size,), (x, np.float32(by)))


def send(number, stream=None):
    """A device array that a copy has been queued for, and the pinned source."""
    x, pinned = cupy.zeros(2, "float32"), cupy.cuda.alloc_pinned_memory(8)
    host = np.frombuffer(pinned, "float32", 2)
    host[:] = number
    x.data.copy_from_host_async(pinned.ptr, 8, stream)
    return x, host


@pytest.mark.parametrize("waits", [False, True])
def test_pinned_memory_reused_too_early_gives_a_wrong_result(waits):
    x, host = send(1)
    add(x, 10)
    event = Stream.null.record()
    assert not event.done
    if waits:
        event.synchronize()
    host[:] = 2
    assert x.tolist() == [11 if waits else 12] * 2


def test_pinned_memory_freed_too_early_gives_a_wrong_result():
    x = send(1)[0]
    assert np.isnan(x.get()).all()


def test_other_host_memory_is_read_at_once():
    x, host = cupy.zeros(2, "float32"), np.ones(2, "float32")
    x.data.copy_from_host_async(host.ctypes.data, 8)
    host[:] = 2
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_sees_anothers_work_only_after_waiting_for_it(waits):
    other = Stream(non_blocking=True)
    x, _host = send(1, other)
    if waits:
        Stream.null.wait_event(other.record(Event(disable_timing=True)))
    assert x.tolist() == [waits, waits]
    other.synchronize()


def test_a_graph_runs_only_when_launched_and_with_frozen_arguments():
    x = cupy.zeros(2, "float32")
    with Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add(x, 1)
        add(x, 2)
        graph = stream.end_capture()
    assert x.tolist() == [0, 0]
    graph.launch()
    graph.launch()
    assert x.tolist() == [6, 6]


@pytest.mark.parametrize(
    "wait", [cupy.ndarray.get, lambda x: x.device.synchronize()], ids=["get", "device"]
)
def test_waiting_spoils_a_capture(wait):
    x = cupy.zeros(2)
    with Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(CUDARuntimeError, match="CaptureUnsupported"):
            wait(x)
        with pytest.raises(CUDARuntimeError, match="CaptureInvalidated"):
            stream.end_capture()


def test_streams_refuse_what_cupys_refuse():
    with pytest.raises(RuntimeError, match="default stream"):
        Stream.null.begin_capture()
    x, host, stream = cupy.zeros(2), np.ones(2), Stream()
    stream.begin_capture()
    with pytest.raises(RuntimeError, match="cannot be captured"):
        x.data.copy_from_host_async(host.ctypes.data, 16, stream)
    stream.end_capture()
    with cupy.cuda.Device(1), pytest.raises(RuntimeError, match="device 0"):
        stream.use()
