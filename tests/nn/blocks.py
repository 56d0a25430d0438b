"""Small blocks for tests, and comparing a hybridized block with its eager twin."""

import copy

import numpy as np
from numpy.testing import assert_allclose

from hybrid import autograd, nd, nn
from hybrid.nn.arguments import leaves_of

runs = []  # A global, which no trace looks at.


class Code(nn.HybridBlock):
    """Runs `function(F, block, *args)`, and has `members` as attributes."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def hybrid_forward(self, F, *args, **kwargs):
        runs.append(self)
        return self.function(F, self, *args, **kwargs)

    @property
    def runs(self):
        """How often its Python code has run."""
        return runs.count(self)


def compiled(function, **members):
    block = Code(function, **members)
    block.initialize()
    block.hybridize()
    return block


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize()
    return net


def leaf(values):
    array = nd.array(values)
    array.attach_grad()
    return array


def assert_same(got, expected, tolerance=1e-5):
    """Two nests of arrays are equal."""
    for a, b in zip(leaves_of([got]), leaves_of([expected]), strict=True):
        assert a.shape == b.shape
        assert_allclose(np.asarray(a), np.asarray(b), rtol=10 * tolerance, atol=tolerance)


def observe(block, *inputs):
    """Outputs, inputs after the call, gradients and parameters, for one training pass."""
    leaves = [leaf(x) for x in inputs]
    with autograd.record():
        given = [x * 1 for x in leaves]
        outputs = list(leaves_of([block(*given)]))
        total = sum(nd.sum(nd.sin(y)) for y in outputs + given)
    total.backward()
    parameters = list(block.collect_params().values())
    grads = [x.grad for x in leaves] + [p.grad() for p in parameters if p.grad_req != "null"]
    return [x.copy() for x in outputs + given + grads + [p.data() for p in parameters]]


def assert_hybridizing_changes_nothing(block, *inputs):
    """For the call that traces, and for one that replays."""
    block.initialize()
    block(*map(nd.array, inputs))
    twin = copy.deepcopy(block)
    twin.hybridize()
    for scale in (1, 2):
        scaled = [np.asarray(x) * scale for x in inputs]
        assert_same(observe(twin, *scaled), observe(block, *scaled))
