"""Where CuPy acts unlike NumPy, or unlike what its names suggest, users must not notice."""

import math
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tools.emulated import EMULATOR, needs_emulator, python

import hybrid as mx
from hybrid import nd
from hybrid.core.context import to_device, to_host
from hybrid.gluon import nn

GPU = mx.gpu()


def run(function, hybridize, *arrays):
    block = nn.HybridLambda(function)
    block.hybridize(hybridize)
    return block(*arrays).asnumpy()


@pytest.mark.parametrize("size", [6, 2**17], ids=["small upload", "large upload"])
def test_a_stream_chosen_by_use_stays_current(size):
    host = np.arange(size, dtype="float32")
    with cupy.cuda.Stream.null:  # Its end undoes `use`, even if the test fails.
        stream = cupy.cuda.Stream(non_blocking=True).use()
        x = nd.array(host, ctx=GPU)
        assert cupy.cuda.get_current_stream() is stream
        result = run(lambda F, x: F.broadcast_sub(x, x.max()), True, x)
        assert cupy.cuda.get_current_stream() is stream
        assert_array_equal(to_host(to_device(host, GPU)[::2], GPU), host[::2])
        assert cupy.cuda.get_current_stream() is stream
    assert_array_equal(result, host - host.max())


@pytest.mark.parametrize(("to", "source"), [(1, 0), (0, 1)])
def test_rows_can_be_shifted_within_an_array(ctx, to, source):
    expected = np.arange(12, dtype="float32").reshape(4, 3)
    assigned, copied, shared = (nd.array(expected, ctx=ctx) for _ in range(3))
    to, source = slice(to, to + 3), slice(source, source + 3)
    expected[to] = expected[source]
    assigned[to] = assigned[source]
    copied[source].copyto(copied[to])
    shared[to] = nd.from_dlpack(shared)[source]
    for result in (assigned, copied, shared):
        assert_array_equal(result.asnumpy(), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_remainders_of_floats_are_exact(ctx, hybridize, dtype):
    a = np.array([1, -1, 1, 60000, 5, -5, 7, 6, 3], dtype)
    b = np.array([0.1, 0.1, -0.1, 0.0007, math.inf, math.inf, -2, 3, 0], dtype)
    arrays = (nd.array(x, ctx=ctx, dtype=dtype) for x in (a, b))
    expected = np.array([float(x) % float(y) if y else 0 for x, y in zip(a, b, strict=True)], dtype)
    assert_array_equal(run(lambda F, a, b: a % b, hybridize, *arrays), expected)


def test_large_integers_divide_towards_zero(ctx, hybridize):
    a = [2**62 + 1, -(2**62) - 1, 2**53 + 1, -(2**53) - 1, -(2**63), 7, -7, -6, 7]
    b = [3, 2, -2, 2**53 + 1, 3, -2, -2, 2, 0]
    arrays = (nd.array(np.array(x), ctx=ctx, dtype="int64") for x in (a, b))
    pairs = zip(a, b, strict=True)
    expected = [y and abs(x) // abs(y) * (1 if x * y > 0 else -1) for x, y in pairs]
    assert run(lambda F, a, b: a / b, hybridize, *arrays).tolist() == expected


def test_gammaln_of_either_infinity_is_positive(ctx, hybridize):
    x = nd.array([-math.inf, math.inf, 1], ctx=ctx)
    assert run(lambda F, x: F.gammaln(x), hybridize, x).tolist() == [math.inf, math.inf, 0]


def test_an_uploaded_zero_keeps_its_sign():
    assert np.signbit(to_device(np.array(-0.0, "float32"), GPU).get())


ON_THE_SECOND_GPU = """
import threading, cupy, hybrid as mx

def in_new_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

ctx = mx.gpu(1)
in_new_thread(ctx.empty_cache)
in_new_thread(mx.nd.waitall)
in_new_thread(lambda: mx.util.get_cuda_compute_capability(ctx))
net = mx.gluon.nn.HybridLambda(lambda F, x: F.broadcast_sub(x, x.max()))
net.hybridize()
print(net(mx.nd.array([1, 3], ctx=ctx)).asnumpy(), cupy.cuda.runtime._with_context)
"""


@needs_emulator
def test_a_process_that_uses_only_the_second_gpu_leaves_the_first_alone():
    done = python(ON_THE_SECOND_GPU, PYTHONPATH=f"{EMULATOR}:{Path(mx.__file__).parents[1]}")
    assert (done.stdout, done.stderr) == ("[-2.  0.] {1}\n", "")


@needs_emulator
def test_a_device_that_the_user_works_on_stays_current():
    script = "import cupy, hybrid as mx; cupy.ones(1); mx.nd.ones(1, mx.gpu(1))\n"
    script += "print(cupy.cuda.Device().id)"
    done = python(script, PYTHONPATH=f"{EMULATOR}:{Path(mx.__file__).parents[1]}")
    assert (done.stdout, done.stderr) == ("0\n", "")
