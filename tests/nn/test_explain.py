"""`Block.explain`."""

import inspect
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn

AWKWARD = 'a"*/ <b>&\n\x1b'


class Unit(nn.HybridBlock):
    def __init__(self, prefix="unit_"):
        super().__init__(prefix)
        with self.name_scope():
            self.conv, self.norm = nn.Conv2D(4, 3, padding=1), nn.BatchNorm()
            self.pool = nn.MaxPool2D(3, 1, 1)

    def hybrid_forward(self, F, x):
        y = F.relu(self.norm(self.conv(x)), name="act")
        return F.dot(self.pool(y).flatten(), y.flatten(), transpose_b=True, name="gram")


class Peeking(nn.HybridBlock):
    def __init__(self):
        super().__init__("peek_")
        with self.name_scope():
            self.first, self.second = nn.Dense(3), nn.Dense(2)

    def hybrid_forward(self, F, x):
        y = self.first(x)
        return self.second(y) * y.max().asscalar()


def ready(block, ctx=None):
    block.initialize(ctx=ctx)
    block.hybridize()
    return block


def line_of(function, offset=0):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def test_each_kernel_names_its_layers_and_has_its_source(ctx):
    explanation = ready(Unit(), ctx).explain(nd.ones((2, 4, 6, 6), ctx))
    (conv,) = [k for k in explanation.kernels if k.name.startswith("conv")]
    assert conv.layers == ("unit_conv0_fwd", "unit_batchnorm0_fwd", "unit_act")
    assert ("__global__" in conv.source) == (ctx == mx.gpu())
    assert conv.source == explanation.source(conv.number)
    assert conv.flops == 2 * 4 * 6 * 6 * (2 * 4 * 9 + 2)  # With the shift and the ReLU.
    assert explanation.kernels[-1].layers[-1] == "unit_gram"
    assert explanation.eager == []
    assert explanation.memory.parameters == 4 * (4 * 4 * 9 + 4 + 4 * 4)
    assert explanation.memory.results == 4 * 2 * 2
    with pytest.raises(IndexError, match="there is no kernel 99"):
        explanation.source(99)


def test_a_plan_from_the_disk_is_explained_alike():
    net = nn.HybridSequential()
    net.add(*[layer for _ in range(12) for layer in (nn.Dense(3), nn.BatchNorm())])
    ready(net)
    first, second = (net.explain(nd.ones((2, 3))) for _ in range(2))
    assert str(first) == str(second)
    named = {name for kernel in second.kernels for name in kernel.layers}
    assert named == {f"{layer.prefix}fwd" for layer in net}


def test_a_break_has_its_file_and_line_and_the_children_their_kernels():
    outer = nn.HybridSequential("outer_")
    outer.add(Peeking())
    explanation = ready(outer).explain(nd.ones((1, 5)))
    (eager,) = explanation.eager
    assert eager.names == ("HybridSequential 'outer'", "Peeking 'peek'")
    assert eager.line == line_of(Peeking.hybrid_forward, 2)
    assert f"{eager.line} reads the value of an array" in str(explanation)
    assert [k.layers for k in explanation.kernels] == [("peek_dense0_fwd",), ("peek_dense1_fwd",)]


def test_an_operator_with_no_kernel_is_eager():
    def undo(F, x):
        return F.linalg.inverse(x + 1, name="undo") * 2

    explanation = ready(nn.HybridLambda(undo, prefix="")).explain(nd.eye(3))
    (eager,) = explanation.eager
    assert (eager.names[0][-4:], eager.line) == ("undo", line_of(undo, 1))
    assert [kernel.name for kernel in explanation.kernels] == ["add", "mul"]


def test_a_plain_block_and_one_left_unhybridized_are_eager():
    class Plain(nn.Block):
        def __init__(self):
            super().__init__()
            self.quick, self.slow = nn.Dense(2), nn.Dense(2)

        def forward(self, x):
            return self.slow(self.quick(self.quick(x)))

    net = Plain()
    net.initialize()
    net.quick.hybridize()
    explanation = net.explain(nd.ones((1, 2)))
    plain, slow = explanation.eager
    assert (plain.line, slow.reason) == (line_of(Plain.forward), "is not hybridized")
    assert "called 2 times" in str(explanation)


def test_explaining_changes_nothing():
    net, x = Unit(), nd.array(np.arange(288).reshape(2, 4, 6, 6))
    net.initialize()
    with autograd.record():
        assert "training, recorded" in str(explanation := net.explain(x))
    assert "once hybridize() is called" in str(explanation)
    assert not net._active
    assert_array_equal(net.norm.running_mean.data().asnumpy(), 0)
    net.hybridize()
    plan = net.plan(x)
    net.explain(x)
    assert net.plan(x) is plan


def test_names_stay_text_and_the_drawing_has_every_edge(tmp_path):
    explanation = ready(Unit(AWKWARD)).explain(nd.ones((2, 4, 6, 6)))
    shown = 'a"*/ <b>&\\n\\x1bconv0_fwd'
    assert shown in str(explanation)
    assert explanation.svg(tmp_path / "plan.svg") == explanation._repr_svg_()
    root = ElementTree.parse(tmp_path / "plan.svg").getroot()
    tags = {element.tag.partition("}")[2] for element in root.iter()}
    assert tags == {"svg", "rect", "text", "path", "g", "title"}
    assert shown in "".join(root.itertext())
    # The ReLU is read by the pool and, further on, by the product.
    assert any("H" in path.get("d", "") for path in root)


def test_a_loop_s_source_builds_by_itself():
    (kernel,) = nn.HybridLambda(lambda F, x: F.exp(x) + 1).explain(nd.ones(3)).kernels
    done = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=kernel.source.encode())
    assert done.returncode == 0
    assert "expf(v0)" in kernel.source
