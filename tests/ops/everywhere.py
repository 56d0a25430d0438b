"""Running one formula eagerly and hybridized, on a CPU and on a GPU."""

import numpy as np
from numpy.testing import assert_allclose
from ops.numeric import array

import hybrid as mx
from hybrid import autograd, nd, nn


def block_of(formula, hybridize=True):
    """A block that computes `formula(F, *inputs)`."""
    block = nn.HybridLambda(formula)
    block.hybridize(hybridize)
    return block


def _observe(formula, inputs, ctx, hybridize):
    arrays = [array(x, ctx) for x in inputs]
    floats = [x for x in arrays if np.dtype(x.dtype).kind == "f"]
    for x in floats:
        x.attach_grad()
    mx.random.seed(0)
    with autograd.record():
        result = block_of(formula, hybridize)(*arrays)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        loss = nd.add_n(*(nd.sin(y.astype("float64")).sum() for y in outputs))
        loss = sum((0 * x.astype("float64").sum() for x in floats), loss)
    if floats:
        loss.backward()
    return [y.asnumpy() for y in outputs], [x.grad.asnumpy() for x in floats]


def same_everywhere(formula, *inputs):
    """The eager outputs of `formula`, after checking them and the gradients in the other modes."""
    outputs, grads = _observe(formula, inputs, mx.cpu(), False)
    for ctx, hybridize in [(mx.cpu(), True), (mx.gpu(), False), (mx.gpu(), True)]:
        other_outputs, other_grads = _observe(formula, inputs, ctx, hybridize)
        for got, expected in zip(other_outputs + other_grads, outputs + grads, strict=True):
            tolerance = 1e-9 if expected.dtype == np.float64 else 1e-4
            message = f"{ctx}, hybridize={hybridize}"
            assert_allclose(got, expected, tolerance, tolerance, err_msg=message, strict=True)
    return outputs
