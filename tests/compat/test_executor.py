import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import nd, sym

DENSE = sym.FullyConnected(sym.var("x"), num_hidden=3, no_bias=True, name="fc")


@pytest.mark.parametrize(("request_", "times"), [("write", 1), ("add", 2)])
def test_bind_computes_into_the_given_arrays(ctx, rng, request_, times):
    x, w, seed = (rng.normal(size=shape) for shape in [(2, 4), (3, 4), (2, 3)])
    args, grad = [nd.array(x, ctx), nd.array(w, ctx)], nd.zeros((3, 4), ctx)
    executor = DENSE.bind(ctx, args, {"fc_weight": grad}, request_)
    (output,) = executor.outputs
    for is_train in (True, False):
        executor.forward(is_train)
        executor.backward(nd.array(seed, ctx))
    assert_allclose(output.asnumpy(), x @ w.T, atol=1e-5)
    assert_allclose(grad.asnumpy(), times * seed.T @ x, atol=1e-5)
    assert executor.grad_dict["x"] is None
    assert args[1].grad is None


def test_a_prediction_sees_weights_that_have_changed():
    executor = DENSE.simple_bind(mx.cpu(), "null", x=(2, 4))
    for value in (1, 2):
        executor.copy_params_from({"fc_weight": nd.full((3, 4), value)})
        assert executor.forward(x=np.ones((2, 4)))[0].asnumpy().tolist() == [[4 * value] * 3] * 2


def test_only_training_moves_the_states():
    executor = sym.BatchNorm(sym.var("x"), momentum=0.5, name="bn").simple_bind(mx.cpu(), x=(2, 1))
    executor.forward(x=nd.array([[1], [3]]))
    assert executor.aux_dict["bn_moving_mean"].asscalar() == 0
    executor.forward(is_train=True)
    assert executor.aux_dict["bn_moving_mean"].asscalar() == 1


def test_a_blocked_gradient_is_written_as_zero():
    grad = nd.ones(2)
    executor = sym.BlockGrad(sym.var("x")).bind(mx.cpu(), [nd.ones(2)], [grad])
    executor.forward(is_train=True)
    executor.backward()
    assert grad.asnumpy().tolist() == [0, 0]


def test_reshape_shares_weights_and_grows_only_when_allowed():
    executor = DENSE.simple_bind(mx.cpu(), x=(2, 4))
    larger = executor.reshape(allow_up_sizing=True, x=(5, 4))
    assert larger.arg_dict["fc_weight"] is executor.arg_dict["fc_weight"]
    assert larger.outputs[0].shape == (5, 3)
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(5, 4))
    with pytest.raises(mx.MXNetError, match="partial_shaping"):
        executor.reshape(x=(2, 2))


def test_eval():
    (total,) = (sym.var("a") * 2 + sym.var("b")).eval(a=nd.array([1, 2]), b=nd.array([10, 20]))
    assert total.asnumpy().tolist() == [12, 24]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: DENSE.bind(mx.cpu(), {"x": nd.ones((2, 4))}), r"lacks \['fc_weight'\]"),
        (lambda: DENSE.bind(mx.cpu(), [nd.ones((2, 4)), nd.ones((3, 5))]), r"\(3, 4\)"),
        (lambda: DENSE.simple_bind(mx.cpu()), "do not follow"),
        (lambda: DENSE.simple_bind(mx.cpu(), x=(2, 4)).forward(x=nd.ones((1, 4))), "is bound"),
        (lambda: DENSE.simple_bind(mx.cpu(), stype_dict={"x": "csr"}, x=(2, 4)), "sparse"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(mx.MXNetError, match=message):
        misuse()
