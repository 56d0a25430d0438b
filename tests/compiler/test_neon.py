"""The kernels for 64-bit ARM, cross-compiled and run under qemu-user."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.compiler.cpu import CpuBackend, build, executable
from hybrid.compiler.cpu.host import find_host
from hybrid.compiler.cpu.steps import runtime_code

CC, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
pytestmark = pytest.mark.skipif(
    not (shutil.which(CC) and shutil.which(QEMU)), reason=f"needs {CC} and {QEMU}"
)


def encode(item):
    is_number = not isinstance(item, bytes)
    return np.int64(item).tobytes() if is_number else encode(len(item)) + item


@pytest.fixture
def on_arm(tmp_path, monkeypatch):
    driver = tmp_path / "driver"
    subprocess.run([CC, Path(__file__).with_name("neon_driver.c"), "-o", driver], check=True)

    @functools.cache
    def library(unit):
        path = tmp_path / f"{library.cache_info().misses}.so"
        build._compile(build._command(find_host(), unit), unit.text, path)
        return bytes(path)

    class Emulated(executable.CpuExecutable):
        def __init__(self, table):
            self.table, self.arena_size, self.most_alive, self.sources = table, 0, 0, []

        def __call__(self, inputs):
            table, runner = self.table, runtime_code("run_plan")
            arrays = [*inputs, *(np.zeros(*spec) for spec in table.allocated)]
            places = [(code, at) for code, ats in table.functions.items() for at in ats]
            items = [table.words.tobytes(), len(table.pointers), *table.pointers, len(places)]
            items += [
                x for code, at in places for x in (library(code.unit), code.name.encode(), at)
            ]
            items += [library(runner.unit), b"run_plan", table.start, table.working_size]
            items += [len(arrays), *(array.tobytes() for array in arrays)]
            command = [QEMU, "-L", "/usr/aarch64-linux-gnu", driver]
            printed = subprocess.check_output(command, input=b"".join(map(encode, items)))
            parts = np.split(
                np.frombuffer(printed, np.uint8), np.cumsum([x.nbytes for x in arrays])
            )
            results = [part.copy().view(x.dtype) for part, x in zip(parts, arrays, strict=False)]
            return results[len(inputs) :][: table.outputs]

    monkeypatch.setenv("CC", CC)
    monkeypatch.setenv("HYBRID_CPU", "armv8-a")
    monkeypatch.setenv("HYBRID_DISABLE", "eager store")
    monkeypatch.setattr(CpuBackend, "load", lambda self, table: Emulated(table))


def test_a_network_trains_on_neon_as_on_numpy(on_arm, rng):
    assert find_host().instruction_set == "NEON"
    net = nn.HybridSequential()
    net.add(nn.Conv2D(22, 5, 2), nn.GELU(), nn.Conv2D(35, 3, padding=1), nn.BatchNorm(center=False))
    net.add(nn.MaxPool2D(), nn.Conv2D(35, 3, groups=35, activation="tanh"), nn.Dense(7))
    net.initialize(mx.init.Xavier())
    x, results = nd.array(rng.normal(size=(2, 3, 43, 36))), []
    for active in (False, True):
        net.hybridize(active)
        with autograd.record():
            y = net(x)
        y.backward()
        grads = [weight.grad() for weight in net.collect_params(".*weight").values()]
        results.append([array.asnumpy() for array in (y, *grads)])
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    with autograd.record():
        templates = [kernel.template for kernel in net.plan(x).kernels if kernel.template]
    assert any(getattr(node.primitive, "winograd", 0) for node in templates)
