"""Comparing autograd with finite differences, in float64."""

import numpy as np
from numpy.testing import assert_allclose

from hybrid import autograd, nd

STEP = 1e-6


def array(values, ctx=None):
    """An NDArray that keeps the dtype of `values`."""
    values = np.asarray(values)
    return nd.array(values, ctx=ctx, dtype=values.dtype)


def leaves(inputs):
    arrays = [array(x) for x in inputs]
    for x in arrays:
        x.attach_grad()
    return arrays


def gradients(function, *inputs, head=None):
    arrays = leaves(inputs)
    with autograd.record():
        y = function(*arrays)
    y.backward(None if head is None else array(head))
    return [x.grad.asnumpy() for x in arrays]


def check_gradients(function, *inputs):
    """Each input's gradient gives the slope that is measured along two random directions."""
    rng = np.random.default_rng(1)

    def run(values):
        arrays = leaves(values)
        with autograd.record():
            return function(*arrays).asnumpy()

    head = rng.normal(size=run(inputs).shape)
    for i, grad in enumerate(gradients(function, *inputs, head=head)):
        for direction in rng.normal(size=(2, *grad.shape)):
            ahead, behind = (
                run([*inputs[:i], inputs[i] + step * direction, *inputs[i + 1 :]])
                for step in (STEP, -STEP)
            )
            measured = np.sum((ahead - behind) * head) / (2 * STEP)
            assert_allclose(np.sum(grad * direction), measured, 1e-5, 1e-6, err_msg=f"input {i}")


def check_second_gradients(function, *inputs):
    """The same for a gradient penalty. The sine makes the head gradient depend on the inputs."""

    def penalty(*arrays):
        grads = autograd.grad(nd.sin(function(*arrays)), list(arrays), create_graph=True)
        return nd.add_n(*(nd.sum(grad * grad) for grad in grads))

    check_gradients(penalty, *inputs)
