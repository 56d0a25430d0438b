"""Running a function of `F` and arrays as a block."""

import hybrid as mx
from hybrid.gluon import nn


class Formula(nn.HybridBlock):
    def __init__(self, function, hybridize):
        super().__init__()
        self.function = function
        self.hybridize(hybridize)

    def hybrid_forward(self, F, *arrays):
        result = self.function(F, *arrays)
        return list(result) if isinstance(result, tuple | list) else [result]


def evaluate(function, *arrays, hybridize=False):
    """A list of its results, in NumPy."""
    return [y.asnumpy() for y in Formula(function, hybridize)(*map(mx.nd.array, arrays))]


def differentiate(function, variables, *others, hybridize=False):
    """Its results, and the gradients of their sum."""
    variables = [mx.nd.array(x) for x in variables]
    for x in variables:
        x.attach_grad()
    with mx.autograd.record():
        results = Formula(function, hybridize)(*variables, *map(mx.nd.array, others))
    mx.autograd.backward(results)
    return [y.asnumpy() for y in results], [x.grad.asnumpy() for x in variables]
