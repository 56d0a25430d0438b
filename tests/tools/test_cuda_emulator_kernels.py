import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
from cupy.cuda.compiler import CompileException
from cupy.cuda.driver import CUDADriverError
from numpy.testing import assert_allclose, assert_array_equal
from tools.emulated import needs_emulator, python

from tools import nvrtc

pytestmark = needs_emulator


@pytest.fixture(params=["ascending", "descending"])
def either_order(request, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_ORDER", request.param)


BASICS = r"""
#define KERNEL extern "C" __global__ void

KERNEL __launch_bounds__(2 * 64, 1) scale(float* __restrict__ x, float factor, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= factor;
}

KERNEL number_threads(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  atomicAdd(out + i, i);
}

struct Arguments { char* const* slots; long long offset; float shift; };
KERNEL follow_slots(const Arguments arguments) {
  const float4 v = *(const float4*)(arguments.slots[0] + arguments.offset);
  *(float4*)arguments.slots[1] = make_float4(v.w, v.z, v.y, v.x + arguments.shift);
}

KERNEL multiply_add(float* x) { x[0] = x[0] * x[1] + x[2]; }

KERNEL mathematics(float* x) {
  x[0] = erff(x[0]) + rsqrtf(4.f) + exp(0.f) + max(1, 2) + fmaf(2.f, 3.f, 1.f);
  x[1] = min(__int_as_float(0x7fc00000), __uint_as_float(__float_as_uint(x[1]) ^ 1u << 31));
  x[2] = __longlong_as_double(0x4000000000000000ll);
}

__global__ void mangled() {}
"""

COOPERATIVE = r"""
__device__ __forceinline__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

extern "C" __global__ void total(const float* x, float* out) {
  __shared__ float partial[8], result;
  const float sum = warp_sum(x[blockIdx.x * blockDim.x + threadIdx.x]);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
#ifndef DROP_BARRIER
  __syncthreads();
#endif
  if (threadIdx.x == 0) {
    result = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) result += partial[warp];
    atomicAdd(out, result);
  }
}

template <class T>
__device__ void reverse_block(T* x) {
  extern __shared__ __align__(16) unsigned char bytes[];
  T* staged = (T*)bytes;
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
extern "C" __global__ void reverse(double* x) { reverse_block(x); }

extern "C" __global__ void exchange(long long* out) {
  const long long lane = threadIdx.x;
  out += 7 * lane;
  out[0] = __shfl_sync(~0u, lane << 32, 3, 8) >> 32;
  out[1] = __shfl_up_sync(~0u, lane, 2, 16);
  out[2] = __shfl_down_sync(~0u, lane, 5);
  out[3] = __ballot_sync(~0u, lane % 2);
  out[4] = lane < 8 ? __all_sync(0xff, lane < 8) : __any_sync(~0xffu, lane < 8);
  out[5] = __syncthreads_count(lane < 5);
  out[6] = __syncthreads_and(lane < 5);
}

extern "C" __global__ void faulty(int fault) {
  if (fault == 0 && threadIdx.x == 3) return;
  if (fault == 1 && threadIdx.x == 3) __syncthreads();
  if (fault == 2 && threadIdx.x == 3) __trap();
  if (fault == 3 && threadIdx.x >= 32) __syncthreads();
  __shfl_xor_sync(fault == 4 ? 1u : ~0u, 0, 1);
  __syncthreads();
}
"""


def kernel(name, *options):
    source = BASICS if f" {name}(" in BASICS else COOPERATIVE
    return cupy.RawModule(code=source, options=("--std=c++17", *options)).get_function(name)


def total_of(x, *options):
    out = cupy.zeros(1, np.float32)
    kernel("total", *options)((x.size // 256,), (256,), (x, out))
    return out.item()


@pytest.mark.skipif(not nvrtc.available(), reason="needs CuPy and NVRTC")
def test_the_kernels_here_are_real_cuda():
    assert all(report.registers for report in nvrtc.compile_reports([BASICS, COOPERATIVE], "sm_80"))


def test_every_thread_runs_once(either_order):
    out = cupy.zeros(24 * 105, np.int32)
    kernel("number_threads")((2, 3, 4), (7, 5, 3), (out,))
    assert_array_equal(out.get(), np.arange(out.size))


def test_a_struct_is_passed_by_value_and_addresses_can_be_followed():
    source, target = cupy.arange(8, dtype=np.float32), cupy.empty(4, np.float32)
    slots = cupy.array([source.data.ptr, target.data.ptr], np.uint64)
    layout = np.dtype([("slots", "u8"), ("offset", "i8"), ("shift", "f4")], align=True)
    kernel("follow_slots")((1,), (1,), (np.array([(slots.data.ptr, 16, 0.5)], layout),))
    assert target.tolist() == [7, 6, 5, 4.5]


def test_device_mathematics():
    x = cupy.array([0.5, 3, 0], np.float32)
    kernel("mathematics")((1,), (1,), (x,))
    assert_allclose(x.get(), [math.erf(0.5) + 10.5, -3, 2], rtol=1e-6)


def test_fmad_false_rounds_the_product():
    x = cupy.array([1 + 2**-13, 1 - 2**-13, -1], np.float32)
    kernel("multiply_add", "--fmad=false")((1,), (1,), (x,))
    assert x[0].item() == 0  # Fused, it is -2**-26.


def test_a_reduction_through_shuffles_shared_memory_and_atomics(either_order):
    assert total_of(cupy.arange(1024, dtype=np.float32)) == 1023 * 512


def test_dynamic_shared_memory(either_order):
    x = cupy.arange(100.0)
    kernel("reverse")((1,), (100,), (x,), shared_mem=x.nbytes)
    assert_array_equal(x.get(), np.arange(100.0)[::-1])


def test_warp_operations(either_order):
    out = cupy.empty((32, 7), np.int64)
    kernel("exchange")((1,), (32,), (out,))
    assert out.tolist() == [
        [
            lane // 8 * 8 + 3,
            lane - 2 if lane % 16 >= 2 else lane,
            lane + 5 if lane < 27 else lane,
            0xAAAAAAAA,
            lane < 8,
            5,
            0,
        ]
        for lane in range(32)
    ]


def test_a_dropped_barrier_shows_in_one_order_and_hides_in_the_other(monkeypatch):
    x = cupy.ones(256, np.float32)
    monkeypatch.setenv("CUDA_EMULATOR_ORDER", "descending")
    assert total_of(x, "-DDROP_BARRIER") == 256
    # The launch above left the right values in shared memory. They must not help this one.
    monkeypatch.setenv("CUDA_EMULATOR_ORDER", "ascending")
    assert math.isnan(total_of(x, "-DDROP_BARRIER"))


@pytest.mark.parametrize(
    ("fault", "reason"),
    list(enumerate(["has exited", "never reaches", "__trap", "different barriers", "leaves out"])),
)
def test_a_synchronisation_fault_is_reported_and_survived(either_order, fault, reason):
    with pytest.raises(CUDADriverError, match=rf"faulty: .*{reason}.* in thread \(\d+, 0, 0\)"):
        kernel("faulty")((1,), (64,), (np.int32(fault),))
    assert total_of(cupy.ones(256, np.float32)) == 256


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ((np.float32(2), 4), "parameter 2 is an integer or pointer of 4 bytes"),
        ((2.0, np.int32(4)), "parameter 1 is a float of 4 bytes"),
        ((np.int32(2), np.int32(4)), "parameter 1 is a float"),
        ((np.float32(2),), "takes 3 arguments, got 2"),
        ((np.ones(2, np.float16), np.int32(4)), "must have one element"),
        (([2], np.int32(4)), "Unsupported type"),
    ],
)
def test_arguments_are_checked(rest, message):
    with pytest.raises(TypeError, match=message):
        kernel("scale")((1,), (4,), (cupy.ones(4, np.float32), *rest))


@pytest.mark.parametrize(
    ("grid", "block", "shared_mem", "error"),
    [
        ([1], (1,), 0, TypeError),
        ((1, 65_536), (1,), 0, CUDADriverError),
        ((1,), (1, 1, 65), 0, CUDADriverError),
        ((1,), (129,), 0, CUDADriverError),  # Past its __launch_bounds__.
        ((1,), (1,), 48 * 1024 + 1, CUDADriverError),
    ],
)
def test_launch_limits_are_checked(grid, block, shared_mem, error):
    with pytest.raises(error):
        kernel("scale")(grid, block, (None, np.float32(1), np.int32(0)), shared_mem=shared_mem)


def test_static_shared_memory_counts_until_more_is_requested():
    total, arguments = kernel("total"), (cupy.ones(32, np.float32), cupy.zeros(1, np.float32))
    with pytest.raises(CUDADriverError, match="too much shared memory"):
        total((1,), (32,), arguments, shared_mem=48 * 1024)
    total.max_dynamic_shared_size_bytes = 100_000
    total((1,), (32,), arguments, shared_mem=100_000)
    assert arguments[1].item() == 32


def test_an_empty_grid_runs_one_block():
    x = cupy.ones(1, np.float32)
    kernel("scale")((0,), (1,), (x, np.float32(2), np.int32(1)))
    assert x.item() == 2


@pytest.mark.parametrize("name", ["mangled", "absent"])
def test_only_an_extern_c_kernel_is_found(name):
    with pytest.raises(CUDADriverError, match="NOT_FOUND"):
        cupy.RawKernel(BASICS, name).compile()


@pytest.mark.parametrize(
    "source", ["#include <math.h>", "float x = INFINITY;", "uint32_t x;", "auto x = min(1, 2ll);"]
)
def test_what_nvrtc_lacks_does_not_compile(source):
    with pytest.raises(CompileException, match="error"):
        cupy.RawModule(code=source).compile()


def test_an_option_that_is_not_modelled_is_refused():
    with pytest.raises(NotImplementedError, match="use_fast_math"):
        kernel("scale", "--use_fast_math")


def test_threads_build_and_launch_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        totals = pool.map(lambda n: total_of(cupy.full(16_384, n, np.float32)), range(12))
        assert list(totals) == [n * 16_384 for n in range(12)]


def test_a_source_is_built_once_and_saved_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_EMULATOR_SOURCE_DIR", str(tmp_path / "sources"))
    kernel("scale")
    (library,) = (tmp_path / "cache").iterdir()
    built = library.stat().st_mtime_ns
    kernel("mathematics")
    assert [path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()] == [built]
    assert [path.read_text() for path in (tmp_path / "sources").iterdir()] == [BASICS]


# ---- Other builds, each in a process of its own

REVERSE = """
import sys, cupy
threads, shared_bytes, offset = map(int, sys.argv[1:])
memory = cupy.arange(65.0)
x = cupy.ndarray(64, float, memory.data + offset)
cupy.RawKernel(sys.stdin.read(), "reverse")((1,), (threads,), (x,), shared_mem=shared_bytes)
print(x[0])
"""


def test_the_portable_fibers_work():
    compiler = os.environ.get("CXX", "c++") + " -DEMULATOR_PORTABLE_FIBERS"
    result = python(REVERSE, "64", "512", "0", stdin=COOPERATIVE, CXX=compiler)
    assert result.stdout == "63.0\n", result.stderr


@pytest.fixture(scope="module")
def sanitized():
    libraries = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, libraries)):
        pytest.skip("needs libasan")
    return {
        "CUDA_EMULATOR_SANITIZE": "1",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def test_a_correct_kernel_is_clean_under_the_sanitizer(sanitized):
    result = python(REVERSE, "64", "512", "0", stdin=COOPERATIVE, **sanitized)
    assert (result.returncode, result.stdout, result.stderr) == (0, "63.0\n", "")


@pytest.mark.parametrize(
    ("arguments", "report"),
    [
        (("66", "528", "0"), "heap-buffer-overflow"),
        (("64", "504", "0"), "use-after-poison"),  # Past the dynamic shared memory.
        (("64", "512", "4"), "misaligned address"),
    ],
)
def test_the_sanitizer_catches_a_bad_access(sanitized, arguments, report):
    result = python(REVERSE, *arguments, stdin=COOPERATIVE, **sanitized)
    assert result.returncode != 0
    assert report in result.stderr


def test_the_sanitizer_says_what_it_needs():
    result = python(REVERSE, "1", "8", "0", CUDA_EMULATOR_SANITIZE="1", LD_PRELOAD="")
    assert "needs Python started with" in result.stderr
