"""A C compiler that is found, and then fails."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd, nn
from hybrid.compiler import plan
from hybrid.core.errors import NotCompiledError, NotCompiledWarning


@pytest.fixture
def break_compiler(tmp_path, monkeypatch):
    def install(script):
        path = tmp_path / "cc"
        path.write_text(f"#!/bin/sh\necho >> {tmp_path}/calls\n{script}\necho full >&2; exit 1\n")
        path.chmod(0o755)
        monkeypatch.setenv("CC", str(path))
        monkeypatch.setattr(plan, "_warned_of_compiler", False)

    monkeypatch.setenv("HYBRID_STRICT", "0")
    return install


ONLY_PREPROCESSES = f'case "$*" in *-dM*) exec {shutil.which("cc")} "$@";; esac'


def test_eager_operators_and_optimizers_go_on_without_it(break_compiler):
    break_compiler(ONLY_PREPROCESSES)
    weight = nd.full((3, 50_001), -2)
    with pytest.warns(NotCompiledWarning, match="full.*run on NumPy") as warned:
        assert nd.clip(weight, -1.25, 0).asnumpy().max() == -1.25
        mx.optimizer.SGD(learning_rate=0.5).update(0, weight, nd.ones(weight.shape), None)
        assert nd.relu(-weight).asnumpy().max() == 2.5
        assert nd.argsort(-nd.arange(70_001))[0].asscalar() == 70_000
    assert len(warned) == 1


def test_a_strict_block_says_why(break_compiler):
    break_compiler(ONLY_PREPROCESSES)
    block = nn.HybridLambda("tanh")
    block.hybridize(strict=True)
    with pytest.raises(NotCompiledError, match=r"could not build a kernel \(full\)"):
        block(nd.ones(3))


def test_a_backward_pass_on_numpy_reads_what_kernels_saved(break_compiler, rng):
    net, x = nn.Conv2D(5, 2, activation="tanh"), nd.array(rng.normal(size=(2, 3, 4, 6)))
    net.initialize(mx.init.Normal(0.3))
    with autograd.record():
        net(x).backward()
    expected = net.weight.grad().asnumpy()
    net.hybridize()
    with autograd.record():
        y = net(x)
    break_compiler(ONLY_PREPROCESSES)
    with pytest.warns(NotCompiledWarning):
        y.backward()
    assert_allclose(net.weight.grad().asnumpy(), expected, atol=1e-4)


def test_a_compiler_that_cannot_work_is_tried_once(break_compiler, tmp_path):
    break_compiler("")
    x = nd.array(np.full(1 << 17, -1))
    nd.relu(x)
    calls = (tmp_path / "calls").read_text()
    assert nd.relu(x).asnumpy().max() == 0
    assert (tmp_path / "calls").read_text() == calls
