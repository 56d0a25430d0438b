import math
from concurrent.futures import ThreadPoolExecutor

import cupy
import cupyx
import numpy as np
import pytest
from cupy.cuda import Device
from cupyx.scipy.special import erf
from numpy.testing import assert_allclose, assert_array_equal
from tools.emulated import needs_emulator

pytestmark = needs_emulator

HOST = np.arange(6, dtype=np.float32)
REFUSED = {
    "conversion": (TypeError, lambda x: np.asarray(x)),
    "host operand": (TypeError, lambda x: x + HOST),
    "host operand on the left": (TypeError, lambda x: HOST + x),
    "0-d host operand": (TypeError, lambda x: x * np.array(2.0)),
    "list operand": (TypeError, lambda x: cupy.maximum(x, [1.0])),
    "host array reduced": (TypeError, lambda x: cupy.sum(HOST)),
    "host array joined": (TypeError, lambda x: cupy.concatenate([x, HOST])),
    "host condition": (TypeError, lambda x: cupy.where(HOST > 0, x, x)),
    "host array assigned": (ValueError, lambda x: x.__setitem__(..., HOST)),
    "host array copied": (ValueError, lambda x: cupy.copyto(x, HOST)),
    "set with another type": (TypeError, lambda x: x.set(HOST.astype(np.float64))),
    "set through strides": (RuntimeError, lambda x: x[::2].set(HOST[:3])),
    "ufunc where": (TypeError, lambda x: cupy.add(x, x, where=x > 0)),
    "sum initial": (TypeError, lambda x: x.sum(initial=1)),
    "take mode": (TypeError, lambda x: cupy.take(x, 0, mode="clip")),
    "unstable sort": (ValueError, lambda x: cupy.sort(x, kind="quicksort")),
    "median padding": (ValueError, lambda x: cupy.pad(x, 1, "median")),
    "narrowing in place": (TypeError, lambda x: x.astype(np.int32).__iadd__(x)),
    "array as an integer": (TypeError, lambda x: range(x.argmax())),
    "strings": (ValueError, lambda x: cupy.array(["a"])),
    "errstate": (AttributeError, lambda x: cupy.errstate),
    "too much memory": (cupy.cuda.memory.OutOfMemoryError, lambda x: cupy.empty(2**40)),
}


@pytest.mark.parametrize(("error", "misuse"), REFUSED.values(), ids=REFUSED)
def test_what_cupy_refuses_is_refused(error, misuse):
    with pytest.raises(error):
        misuse(cupy.asarray(HOST))


SAME_AS_NUMPY = {
    "scalars": lambda xp, x: (np.float32(2) * x - 1) / 3 + 2**x,
    "scalar compared": lambda xp, x: (np.float32(0) < x) & ~(x == 1),
    "sum": lambda xp, x: xp.sum(x, axis=(0, 2), keepdims=True),
    "whole max": lambda xp, x: xp.max(x),
    "argmax": lambda xp, x: xp.argmax(x, 1),
    "cumsum": lambda xp, x: xp.cumsum(x > 0, axis=2),
    "sort": lambda xp, x: xp.sort(x, axis=1, kind="stable"),
    "reshaping copy": lambda xp, x: x.transpose(2, 0, 1).reshape(-1),
    "element": lambda xp, x: x[1, 2, 3],
    "mixed index": lambda xp, x: x[..., None, xp.asarray([3, -1]) - 1][:, [0, 2]],
    "mask": lambda xp, x: x[x > 0],
    "empty": lambda xp, x: xp.exp(x[:, :0]).reshape(0, 5),
    "take": lambda xp, x: xp.take(x, xp.arange(2), axis=2),
    "pad": lambda xp, x: xp.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=-1),
    "where": lambda xp, x: xp.where(x > 0, x, 0.5),
    "matmul": lambda xp, x: x @ xp.swapaxes(x, 1, 2),
    "join": lambda xp, x: xp.stack([xp.concatenate([x, x], 1)] * 2, -1),
    "broadcast": lambda xp, x: xp.broadcast_to(xp.flip(x, 0)[:1], (5, 3, 4)),
    "bits": lambda xp, x: (x.view(np.uint32).astype(np.uint64) * 0x9E3779B97F4A7C15) >> 7,
    "creation": lambda xp, x: xp.full((2, 3), 7, np.int8) + xp.ones_like(x, np.int16)[..., 0],
    "list of arrays": lambda xp, x: xp.array([x[0], x[1]]),
    "numpy dispatch": lambda xp, x: np.sum(np.exp(x), axis=0),
}


@pytest.mark.parametrize("formula", SAME_AS_NUMPY.values(), ids=SAME_AS_NUMPY)
def test_results_are_device_arrays_with_numpys_values(formula):
    host = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    result = formula(cupy, cupy.asarray(host))
    assert type(result) is cupy.ndarray
    assert_array_equal(result.get(), np.asarray(formula(np, host)), strict=True)


def test_results_are_cupys_where_the_two_differ():
    x = cupy.arange(3)
    assert x[cupy.array([4, -4])].tolist() == [1, 2]
    assert cupy.take(x, [5]).tolist() == [2]
    assert (cupy.array([-1, 1, 2]) ** -3).tolist() == [-1, 1, 0]
    assert (cupy.ones(1) // 0.1).item() == 10
    assert math.isnan((cupy.ones(1) % math.inf).item())
    assert cupy.exp(cupy.ones((2, 3)).T).flags.c_contiguous


def test_an_upload_keeps_column_major_order():
    assert not cupy.asarray(np.ones((2, 3)).T).flags.c_contiguous
    assert cupy.ascontiguousarray(cupy.asarray(np.ones((2, 3)).T)).flags.c_contiguous


def test_views_and_assignments_share_memory():
    x = cupy.zeros((2, 3), np.int32)
    row = x[1]
    row += 5
    x[cupy.array([0]), 1] = 7
    x[0, 2:] = row[:1]
    assert x.tolist() == [[0, 7, 5], [5, 5, 5]]
    assert row.data.ptr == x.data.ptr + 12
    assert cupy.asarray(x) is x


def test_new_memory_is_aligned_and_poisoned():
    x = cupy.empty(5, np.float32)
    assert x.data.ptr % 256 == 0
    assert np.isnan(x.get()).all()


def test_erf():
    assert_allclose(erf(cupy.array([-1, 0.5], np.float32)).get(), [-0.8427008, 0.5204999], 1e-6)


def test_a_failed_decomposition_is_silent_unless_asked():
    singular = cupy.ones((2, 2))
    assert np.isnan(cupy.linalg.inv(singular).get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.inv(singular)


def test_a_dlpack_capsule_shares_memory_and_is_not_for_the_host():
    x = cupy.arange(6.0)
    cupy.from_dlpack(x[2:].__dlpack__())[0] = -1
    assert x.tolist() == [0, 1, -1, 3, 4, 5]
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)


# ---- Devices

CLEAR = 'extern "C" __global__ void clear(float* x) { *x = 0; }'


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: x.sum(),
        lambda x: x.fill(0),
        lambda x: x.astype(np.int32),
        lambda x: x[[0]],
        lambda x: x.T.reshape(-1),
        lambda x: cupy.RawKernel(CLEAR, "clear")((1,), (1,), (x,)),
    ],
)
def test_an_array_cannot_be_used_from_another_device(use):
    with Device(1):
        x = cupy.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="on device 1, but the current device is 0"):
        use(x)


def test_copies_cross_devices():
    with Device(1):
        x = cupy.arange(3)
    target = cupy.zeros(3, np.int64)
    cupy.copyto(target, x)
    assert x[1:].device.id == 1
    for copy in (x.copy(), cupy.asarray(x), target):
        assert (copy.device.id, copy.tolist()) == (0, [0, 1, 2])


def test_the_current_device_nests_and_belongs_to_a_thread():
    with Device(1), ThreadPoolExecutor(1) as pool:
        with Device(0):
            assert Device().id == 0
        assert Device().id == 1
        assert pool.submit(lambda: cupy.ones(1).device.id).result() == 0
    assert Device().id == 0


def test_there_is_no_third_device():
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="InvalidDevice"), Device(2):
        cupy.ones(1)
