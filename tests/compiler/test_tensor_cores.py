"""Tensor-core products against float64 NumPy, and what the emulator can see of their soundness."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.compiler import printer
from hybrid.compiler.cuda import products
from hybrid.compiler.cuda.executable import CudaExecutable

on_the_emulator = pytest.mark.skipif(
    os.environ.get("HYBRID_TEST_GPU") == "real", reason="is about what the emulator sees"
)
PRECISIONS = pytest.mark.parametrize("dtype", ["float16", "float32"], ids=["gpu-half", "gpu-tf32"])
TOLERANCES = {"float16": 2e-3, "float32": 2e-3, "bfloat16": 1e-2}


def results(function, arrays, ctx, dtype):
    inputs = [nd.array(array, ctx=ctx, dtype=dtype) for array in arrays]
    for x in inputs:
        x.attach_grad()
    block = nn.HybridLambda(function)
    block.hybridize(ctx == mx.gpu(), tf32=True)
    with autograd.record():
        y = block(*inputs)
        sources = block.plan(*inputs).sources if ctx == mx.gpu() else []
    y.backward(nd.array(np.cos(np.arange(y.size)).reshape(y.shape), ctx=ctx, dtype=dtype))
    return [x.asnumpy().astype("float64") for x in (y, *(x.grad for x in inputs))], sources


def check(function, shapes, dtype, rng):
    arrays = [rng.normal(size=shape).astype("float16") for shape in shapes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYBRID_DISABLE", "eager")
        expected, _ = results(function, arrays, mx.cpu(), "float64")
    actual, sources = results(function, arrays, mx.gpu(), dtype)
    assert any("mma.sync" in source for source in sources)
    for ours, wanted in zip(actual, expected, strict=True):
        assert_allclose(ours, wanted, atol=TOLERANCES[dtype] * np.abs(wanted).max())


def convolution(filters, **options):
    def function(F, x, w):
        return F.Convolution(x, w, num_filter=filters, no_bias=True, **options)

    return function


def three_by_three(dtype, rng):
    function = convolution(72, kernel=(3, 3), pad=(1, 1))
    check(function, [(2, 40, 9, 8), (72, 40, 3, 3)], dtype, rng)


@PRECISIONS
@pytest.mark.parametrize("seed", range(int(os.environ.get("HYBRID_TEST_SHAPES", 4))))
def test_random_convolutions_and_their_gradients(dtype, seed, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_ORDER", ("ascending", "descending")[seed % 2])
    rng = np.random.default_rng(seed)
    rank, groups = (2, 2, 1, 3)[seed % 4], 1 + 2 * (seed % 3 == 1)
    channels, filters = map(
        int, rng.integers(1, 40, 2) if groups == 1 else rng.integers(1, 4, 2) * 24
    )
    kernel, stride, dilate, pad = (
        tuple(rng.integers(least, most + 1, rank).tolist())
        for least, most in ((1, 3), (1, 2), (1, 2), (0, 2))
    )
    extents = (rng.integers(1, (0, 90, 12, 4)[rank], rank) + np.multiply(kernel, dilate)).tolist()
    function = convolution(
        filters, kernel=kernel, stride=stride, dilate=dilate, pad=pad, num_group=groups
    )
    shapes = [(2, channels, *extents), (filters, channels // groups, *kernel)]
    check(function, shapes, dtype, rng)


@PRECISIONS
@pytest.mark.parametrize("tile", products.TILES, ids=lambda tile: f"{tile.rows}x{tile.cols}")
def test_every_tile_with_its_depth_split(dtype, tile, rng, monkeypatch):
    monkeypatch.setattr(products, "choose_tile", lambda p, *_: (tile, 3 if p.splits == 1 else 1))
    three_by_three(dtype, rng)
    monkeypatch.setenv("CUDA_EMULATOR_ORDER", "descending")
    three_by_three(dtype, rng)


@PRECISIONS
def test_a_batched_product_with_a_fused_epilogue(dtype, rng):
    def function(F, a, b, c):
        return F.tanh(F.batch_dot(a, b) * 0.1 + c)

    check(function, [(2, 70, 101), (2, 101, 13), (2, 1, 13)], dtype, rng)


def test_bfloat16_on_gpu_tensor_cores(rng):
    three_by_three("bfloat16", rng)
    check(
        lambda F, a, b: F.batch_dot(a * 2.0**20, b), [(2, 70, 101), (2, 101, 13)], "bfloat16", rng
    )


def test_gpu_tuning_keeps_the_quickest_tile_and_measures_once(rng, monkeypatch, tmp_path):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))
    a, b = (rng.normal(size=shape).astype("float16") for shape in [(130, 512), (512, 130)])
    timed, trials = CudaExecutable.timed, []

    def ever_quicker(self, inputs):
        results, seconds = timed(self, inputs)
        assert min(seconds) >= 0
        trials.append((self.sources, [launch[0] for launch in self._launches]))
        return results, [1 / len(trials)] * len(seconds)

    def tuned():
        block = nn.HybridLambda(lambda F, a, b: F.dot(a, b))
        block.hybridize(tune=True)
        inputs = [nd.array(x, mx.gpu(), "float16") for x in (a, b)]
        assert_allclose(block(*inputs).asnumpy(), a.astype("float64") @ b, atol=0.1)
        return block.plan(*inputs).sources

    monkeypatch.setattr(CudaExecutable, "timed", ever_quicker)
    first, measured = tuned(), len(trials)
    assert measured > 1 and trials[0] != trials[-1]
    assert set(first) == set(trials[-1][0])
    assert (tuned(), len(trials)) == (first, measured)


def test_gpu_float32_stays_float32_unless_tf32_is_asked_for(monkeypatch):
    net, x = nn.Dense(8), nd.ones((4, 8), mx.gpu())
    net.initialize(ctx=mx.gpu())

    def uses_tensor_cores(**options):
        net.hybridize(**options)
        return any("mma.sync" in source for source in net.plan(x).sources)

    assert (uses_tensor_cores(), uses_tensor_cores(tf32=True)) == (False, True)
    monkeypatch.setenv("HYBRID_TF32", "1")
    assert (uses_tensor_cores(), uses_tensor_cores(tf32=False)) == (True, False)


@on_the_emulator
def test_a_card_older_than_sm_80_takes_float16_on_plain_cores(rng, monkeypatch):
    from cupy import _hardware

    monkeypatch.setitem(_hardware.PROPERTIES, "major", 7)
    a, b = (rng.normal(size=shape).astype("float16") for shape in [(5, 30), (30, 9)])
    (y, *_), sources = results(lambda F, a, b: F.dot(a, b), [a, b], mx.gpu(), "float16")
    assert not any("mma.sync" in source for source in sources)
    assert_allclose(y, a.astype("float64") @ b, atol=1e-2)


def plant(monkeypatch, before, after):
    read = printer.read_source
    assert read("cuda/cu/tensor_product.cuh").count(before) == 1
    monkeypatch.setattr(printer, "read_source", lambda name: read(name).replace(before, after))


@on_the_emulator
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("__syncthreads();  // This stage", "//"),
        ("__syncthreads();  // All have finished", "//"),
        ("__syncthreads();  // All results", "//"),
        ("wait_for_copies<STAGES - 2>", "wait_for_copies<STAGES - 1>"),
        ("cols[0], cols[2]", "cols[2], cols[0]"),
    ],
)
def test_a_planted_fault_is_caught(rng, monkeypatch, before, after):
    plant(monkeypatch, before, after)
    with pytest.raises(AssertionError, match="Not equal"):
        for order in ("ascending", "descending"):
            monkeypatch.setenv("CUDA_EMULATOR_ORDER", order)
            check(lambda F, a, b: F.dot(a, b), [(64, 384), (384, 256)], "float16", rng)


def count_memory_use(dtype, rng, monkeypatch):
    from cupy._counts import take_counts

    from hybrid.compiler.cuda import source

    # A source of its own, since kernels that are already loaded do not count.
    prelude = source._prelude()
    monkeypatch.setattr(source, "_prelude", lambda: prelude + "// Counted.\n")
    monkeypatch.setenv("CUDA_EMULATOR_COUNT", "1")
    take_counts()
    function = convolution(64, kernel=(3, 3), pad=(1, 1))
    check(function, [(1, 32, 7, 7), (64, 32, 3, 3)], dtype, rng)
    return take_counts()


@on_the_emulator
@PRECISIONS
def test_main_loops_are_coalesced_and_free_of_bank_conflicts(dtype, rng, monkeypatch):
    counts = count_memory_use(dtype, rng, monkeypatch)
    assert counts.global_bytes >= 32 * counts.global_sectors > 0  # Windows may share a sector.
    assert (counts.bank_conflicts, counts.shared_accesses > 0) == (0, True)


@on_the_emulator
def test_tiles_that_are_not_swizzled_conflict(rng, monkeypatch):
    plant(monkeypatch, "chunk ^ ((row & 3) << 1 | (row & 4) >> 2)", "chunk")
    counts = count_memory_use("float16", rng, monkeypatch)
    assert counts.bank_conflicts > counts.shared_accesses


@on_the_emulator
def test_the_sanitizers_find_nothing():
    libraries = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not os.path.isabs(libraries[0]):
        pytest.skip("the compiler has no AddressSanitizer")
    variables = {"CUDA_EMULATOR_SANITIZE": "1", "ASAN_OPTIONS": "detect_leaks=0"}
    variables |= {"LD_PRELOAD": " ".join(libraries), "HYBRID_DISABLE": "memory"}
    chosen = ["-k", "test_random and (0-gpu-half or 1-gpu-tf32)"]
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider", __file__, *chosen]
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout[-2000:] + run.stderr[-2000:]
