"""The host's side of a plan on a GPU: graphs, streams, memory and uploads."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tools.emulated import counting, needs_emulator

import hybrid as mx
import model_zoo
from hybrid import nd
from hybrid.compiler.cuda import device
from hybrid.core import streams
from hybrid.gluon import nn

GPU = mx.gpu()


class Centre(nn.HybridBlock):
    """Several kernels, a temporary, and a value that is worked out once."""

    def __init__(self):
        super().__init__()
        self.scale = self.params.get("scale", shape=(1, 8), init=mx.init.Constant(3))
        self.initialize(ctx=GPU)
        self.hybridize()

    def hybrid_forward(self, F, x, scale):
        centred = F.broadcast_sub(x, x.mean(axis=0, keepdims=True))
        return F.broadcast_mul(
            F.broadcast_sub(centred, x.max(axis=1, keepdims=True)), scale.square()
        )


def centred(x):
    return (x - x.mean(0, keepdims=True) - x.max(1, keepdims=True)) * 9


@pytest.fixture
def batches(rng):
    return list(rng.normal(size=(6, 5, 8)).astype("float32"))


def on_gpu(arrays):
    return [nd.array(x, ctx=GPU) for x in arrays]


def check(results, batches):
    for result, x in zip(results, batches, strict=True):
        assert_allclose(result.asnumpy(), centred(x), rtol=1e-5, atol=1e-5)


@needs_emulator
def test_warm_calls_are_one_graph_each_allocate_only_outputs_and_never_wait(batches):
    net, inputs = Centre(), on_gpu(batches)
    net(inputs[0])
    with counting() as counts:
        results = [net(x) for x in inputs]
    assert counts.pop("copies") <= 6
    assert counts == {"graph launches": 6, "allocations": 6}
    check(results, batches)


@needs_emulator
def test_resnet50_is_one_graph_launch(monkeypatch):
    net, x = model_zoo.get_model("resnet50_v1b"), nd.zeros((1, 3, 224, 224), ctx=GPU)
    net.initialize(mx.init.Zero(), ctx=GPU)
    net.hybridize()
    launched = []
    monkeypatch.setattr(device, "_devices", {})  # To forget the kernels that were not built.
    monkeypatch.setattr(cupy.RawKernel, "compile", lambda self: None)
    monkeypatch.setattr(cupy.RawKernel, "__call__", lambda self, *_, **__: launched.append(self))
    net(x)
    launched.clear()
    with counting() as counts:
        net(x)
    del counts["copies"]
    assert (counts, launched) == ({"graph launches": 1, "allocations": 1}, [])


def test_plans_of_different_sizes_take_turns_in_one_arena(rng):
    net = Centre()
    batches = [rng.normal(size=(rows, 8)).astype("float32") for rows in (5, 70, 5, 70)]
    GPU.empty_cache()
    check([net(x) for x in on_gpu(batches)], batches)


def test_a_stream_waits_for_what_another_worked_out_from_the_parameters(batches):
    net, inputs = Centre(), on_gpu(batches)
    nd.waitall()
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    results = []
    for x, stream in zip(inputs, [first, second] * 3, strict=True):
        with stream:
            results.append(net(x))
    second.synchronize()
    first.synchronize()
    check(results, batches)


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_share_a_network(batches, own_streams):
    net, inputs, start = Centre(), on_gpu(batches), threading.Barrier(len(batches))
    nd.waitall()

    def predict(x):
        with cupy.cuda.Stream(non_blocking=True) if own_streams else contextlib.nullcontext():
            start.wait()
            results = [net(x) for _ in range(5)]
            nd.waitall()  # While others may be capturing.
        return results

    with ThreadPoolExecutor(len(batches)) as pool:
        for results in zip(*pool.map(predict, inputs), strict=True):
            check(results, batches)


@needs_emulator
def test_a_streams_arena_goes_with_it(batches):
    net, (x,) = Centre(), on_gpu(batches[:1])
    net(x)
    gc.collect()
    before = mx.context.gpu_memory_info()
    with cupy.cuda.Stream(non_blocking=True):
        net(x).wait_to_read()
    gc.collect()
    assert mx.context.gpu_memory_info() == before


@needs_emulator
def test_running_out_of_memory_says_what_was_needed_and_harms_nothing(batches, monkeypatch):
    net, large = Centre(), nd.zeros((4000, 8), ctx=GPU)
    needed = 4000 * 8 * 4 + net.plan(large).arena_size
    gc.collect()
    GPU.empty_cache()
    free, total = mx.context.gpu_memory_info()
    monkeypatch.setattr(cupy._hardware, "MEMORY_BYTES", total - free + 50_000)
    with pytest.raises(mx.MXNetError, match=rf"gpu\(0\) is out of memory.* needs {needed:,} bytes"):
        net(large)
    check([net(x) for x in on_gpu(batches)], batches)


@pytest.mark.parametrize("other", [mx.cpu(), mx.gpu(1)], ids=str)
def test_mixed_contexts_are_both_named(other, hybridize):
    if other.device_id >= mx.context.num_gpus():
        pytest.skip("needs two GPUs")
    net = nn.HybridLambda(lambda F, a, b: a + b)
    net.hybridize(hybridize)
    x = nd.ones(2, ctx=GPU)
    net(x, x)
    with pytest.raises(mx.MXNetError) as caught:
        net(x, nd.ones(2, ctx=other))
    assert "gpu(0)" in str(caught.value) and str(other) in str(caught.value)


def test_empty_arrays_pass_through_a_plan():
    net = nn.HybridLambda(lambda F, x: (x + 1, x.sum(axis=0)))
    net.hybridize()
    for _ in range(2):
        shifted, total = net(nd.array(np.zeros((0, 3)), ctx=GPU))
        assert (shifted.shape, total.asnumpy().tolist()) == ((0, 3), [0, 0, 0])


@pytest.mark.parametrize("size", [3, 2**17, 2**18])  # One for each way of sending.
def test_batches_reach_the_gpu_whole_though_the_host_reuses_its_array(size, monkeypatch):
    monkeypatch.setattr(streams, "_HUGE", 2**19)
    host, sent = nd.zeros(size), []
    for number in range(3):
        host[:] = number
        sent.append(host.as_in_context(GPU))
    host[:] = -1
    for number, x in enumerate(sent):
        assert_array_equal(x.asnumpy(), np.full(size, number))


@needs_emulator
def test_uploads_wait_only_when_too_much_is_on_its_way(monkeypatch):
    monkeypatch.setattr(streams, "_MOST_AHEAD", 2 * 2**19)
    host = nd.ones(2**17)
    nd.waitall()
    with counting() as early:
        sent = [host.as_in_context(GPU) for _ in range(3)]
    with counting() as late:
        sent.append(host.as_in_context(GPU))
    assert (early["copies"], early["waits"], late["waits"]) == (3, 0, 1)
    assert all(x.asnumpy().all() for x in sent)


@needs_emulator
def test_a_plans_kernels_are_built_on_several_threads(batches, monkeypatch):
    builders, compile_kernel = [], cupy.RawKernel.compile

    def note(kernel):
        builders.append(threading.current_thread())
        compile_kernel(kernel)

    monkeypatch.setattr(device, "_devices", {})
    monkeypatch.setattr(device, "thread_count", lambda: 2)
    monkeypatch.setattr(cupy.RawKernel, "compile", note)
    check([Centre()(x) for x in on_gpu(batches[:1])], batches[:1])
    assert set(builders) - {threading.current_thread()}
