"""The C compiler, the kernel cache and the threads, each in a process of its own."""

import os
import platform
import subprocess
import sys

import pytest

from hybrid.compiler.cpu.host import find_host

PROGRAM = """
import numpy as np
from hybrid import nd, nn
block = nn.HybridLambda(lambda F, x: F.sum(x * 2 + 1))
block.hybridize()
def run():
    return int(block(nd.ones(1 << 20)).asscalar())
"""
ANSWER = str(3 << 20)


def start(code="print(run())", **variables):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM + code],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, errors = process.communicate(timeout=300)
    return out.strip(), errors


def test_two_processes_fill_one_cache_and_a_third_builds_nothing(tmp_path):
    both = [start(HYBRID_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [finish(process) for process in both] == [(ANSWER, "")] * 2
    built = {path: path.stat().st_ino for path in tmp_path.rglob("*.so")}
    assert finish(start(HYBRID_CACHE_DIR=tmp_path)) == (ANSWER, "")
    assert built == {path: path.stat().st_ino for path in tmp_path.rglob("*.so")} != {}


def test_a_damaged_cache_costs_a_rebuild(tmp_path):
    finish(start(HYBRID_CACHE_DIR=tmp_path))
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert finish(start(HYBRID_CACHE_DIR=tmp_path)) == (ANSWER, "")


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert finish(start(HYBRID_CACHE_DIR=tmp_path / "file" / "cache")) == (ANSWER, "")


def test_with_no_compiler_plans_run_on_numpy_after_one_warning(tmp_path):
    code = "block(nd.ones(3)); print(run())"
    out, errors = finish(start(code, CC=tmp_path / "absent", HYBRID_STRICT=0))
    assert out == ANSWER
    assert errors.count("run on NumPy") == 1
    assert "NotCompiledError" in finish(start(CC=tmp_path / "absent"))[1]


def test_threads_share_a_block_and_a_forked_child_starts_its_own_workers():
    code = """
import multiprocessing, concurrent.futures
with concurrent.futures.ThreadPoolExecutor(4) as threads:
    answers = set(threads.map(lambda _: run(), range(40)))
with multiprocessing.get_context("fork").Pool(2) as children:
    print(*answers | {children.apply(run)})
"""
    assert finish(start(code, HYBRID_NUM_THREADS=3))[0] == ANSWER


def test_a_thread_that_outlives_the_main_one_can_build():
    code = """
import threading
threading.Thread(target=lambda: threading.main_thread().join() or print(run())).start()
"""
    assert finish(start(code)) == (ANSWER, "")


def test_a_child_forked_while_another_thread_allocates_can_run():
    code = """
import os, signal, threading
from hybrid.compiler.cpu.allocator import _pool
_pool.lock.acquire()
threading.Timer(0.05, _pool.lock.release).start()
if not os.fork():
    signal.alarm(60)
    print(nd.relu(nd.ones(3 << 20)).asnumpy().astype(int).sum(), flush=True)
    os._exit(0)
os.wait()
"""
    assert finish(start(code))[0] == ANSWER


def test_kernels_leave_denormal_numbers_to_the_rest_of_the_process():
    assert finish(start("run(); print(np.float32(1e-40) * np.float32(2) > 0)"))[0] == "True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3"])
def test_templates_are_right_on_narrower_vectors(target):
    if target != "x86-64" and find_host().instruction_set != "AVX-512":
        pytest.skip("the host's own vectors are no wider")
    tests = os.path.join(os.path.dirname(__file__), "test_heavy.py")
    code = f"import pytest; pytest.main(['-q', '-k', 'not gpu', {tests!r}])"
    out, _ = finish(start(code, HYBRID_CPU=target))
    assert " passed" in out
    assert "failed" not in out, out
