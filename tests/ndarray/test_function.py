"""Gradients that users write: autograd.Function and operator.CustomOp."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
from hybrid import autograd, nd, nn


class ScaledPair(autograd.Function):
    """(x, y) -> (x * y, sum of x as float64), through NumPy."""

    calls = 0

    def forward(self, x, y):
        ScaledPair.calls += 1
        self.save_for_backward(x, y)
        product = nd.array(x.asnumpy() * y.asnumpy(), ctx=x.context)
        return product, x.sum().astype("float64")

    def backward(self, g, h):
        x, y = self.saved_tensors
        return g * y + h.astype("float32"), g * x


def block_of(function, hybridize):
    block = nn.HybridLambda(function)
    block.hybridize(hybridize)
    return block


def leaf(values, ctx=None):
    array = nd.array(values, ctx=ctx)
    array.attach_grad()
    return array


def paired(F, x):
    product, total = ScaledPair()(F.exp(x), x * 2)
    return product + total.astype("float32")


def test_each_call_keeps_its_own_saved_arrays(ctx, rng, hybridize):
    block, given = block_of(paired, hybridize), rng.normal(size=(3, 4))
    inputs, before = [leaf(row, ctx) for row in given], ScaledPair.calls
    with autograd.record():
        outputs = list(map(block, inputs))
    autograd.backward(outputs)
    assert ScaledPair.calls == before + 3
    for x, array, output in zip(given, inputs, outputs, strict=True):
        assert_allclose(output.asnumpy(), np.exp(x) * 2 * x + np.exp(x).sum(), rtol=1e-5)
        assert_allclose(array.grad.asnumpy(), np.exp(x) * (2 * x + 6), rtol=1e-5)


class Noisy(autograd.Function):
    def forward(self, x):
        return x + nd.random.uniform(shape=x.shape) + np.random.rand()


def test_random_draws_are_the_same_hybridized():
    def run(hybridize):
        block = block_of(lambda F, x: F.Dropout(Noisy()(x), mode="always"), hybridize)
        mx.random.seed(1)
        np.random.seed(1)
        return [block(nd.ones(20)).asnumpy() for _ in range(3)]

    assert_allclose(run(True), run(False), rtol=1e-6)


def test_a_second_derivative_is_refused_only_when_asked_for(hybridize):
    block = block_of(paired, hybridize)
    for _ in range(2):
        x = leaf([0.0])
        with autograd.record():
            (slope,) = autograd.grad(block(x), x, create_graph=True)
        assert slope.asscalar() == 3
        with pytest.raises(mx.MXNetError, match="ScaledPair has no second derivative"):
            slope.backward()


def test_a_gradient_of_the_wrong_shape_is_named():
    class Wrong(autograd.Function):
        def forward(self, x):
            return x.sum()

        def backward(self, g):
            return g

    with autograd.record():
        y = Wrong()(leaf([1.0, 2.0]))
    with pytest.raises(mx.MXNetError, match=r"Wrong.backward gave \(1,\) .* shape \(2,\)"):
        y.backward()


class Scale(mx.operator.CustomOp):
    def __init__(self, power):
        self.power = power

    def forward(self, is_train, req, in_data, out_data, aux):
        x, weight = (array.asnumpy() for array in in_data)
        self.assign(out_data[0], req[0], x**self.power * weight)
        aux[0][:] += is_train

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        (x, weight), (g,) = in_data, out_grad
        self.assign(in_grad[0], req[0], g * weight * self.power * x ** (self.power - 1))
        self.assign(in_grad[1], req[1], (g * x**self.power).sum(axis=0))


@mx.operator.register("scale")
class ScaleProp(mx.operator.CustomOpProp):
    def __init__(self, power):
        super().__init__()
        assert isinstance(power, str)
        self.power = int(power)

    def list_arguments(self):
        return ["data", "weight"]

    def list_auxiliary_states(self):
        return ["count"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [[1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Scale(self.power)


class Scaled(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", init="ones", allow_deferred_init=True)
        self.count = self.params.get("count", shape=(1,), init="zeros", grad_req="null")

    def hybrid_forward(self, F, x, weight, count):
        return F.Custom(x + 1, weight, count, power=2, op_type="scale") * 2


def test_custom_operator_with_a_deferred_weight_and_a_state(ctx, hybridize):
    net, x = Scaled(), leaf([[0, 1], [2, 3]], ctx)
    net.initialize(ctx=ctx)
    net.hybridize(hybridize)
    for _ in range(2):
        with autograd.record():
            y = net(x)
        y.backward()
    net(x)
    assert_array_equal(y.asnumpy(), [[2, 8], [18, 32]])
    assert_array_equal(x.grad.asnumpy(), [[4, 8], [12, 16]])
    assert_array_equal(net.weight.grad().asnumpy(), [20, 40])
    assert net.count.data().asscalar() == 2


def test_custom_operator_as_a_symbol_and_through_a_file(tmp_path):
    symbol = mx.sym.Custom(data=mx.sym.var("x"), power=3, op_type="scale", name="s")
    assert symbol.list_arguments() == ["x", "s_weight"]
    assert symbol.infer_shape(x=(4, 5)) == ([(4, 5), (5,)], [(4, 5)], [(1,)])
    net = Scaled()
    net.initialize()
    net.hybridize()
    net(nd.ones((1, 2)))
    graph, weights = net.export(tmp_path / "net")
    loaded = mx.gluon.SymbolBlock.imports(graph, ["data"], weights)
    assert_array_equal(loaded(nd.array([[2, 3]])).asnumpy(), [[18, 32]])


def test_an_unregistered_operator_is_named():
    with pytest.raises(mx.MXNetError, match="no operator is registered as 'absent'"):
        nd.Custom(nd.ones(2), op_type="absent")


@pytest.mark.parametrize(
    ("same", "slope"),  # The slopes are MXNet's, where `x[:]` is `x` itself.
    [
        (lambda F, x: x.astype("float32"), 1),
        (lambda F, x: x.reshape(x.shape), 1),
        (lambda F, x: F.Dropout(x, 0), 1),
        (lambda F, x: F.UpSampling(x, scale=1, sample_type="nearest"), 1),
        (lambda F, x: x[:], 2),
    ],
)
@pytest.mark.parametrize("side", [2, 400])
def test_an_operator_with_nothing_to_do_still_obeys_pause(hybridize, same, slope, side):
    def function(F, x):
        with autograd.pause():
            constant = same(F, x)
        return x * constant

    block, x = mx.nn.HybridLambda(function), nd.ones((1, 1, side, side))
    block.hybridize(hybridize)
    x.attach_grad()
    with autograd.record():
        y = block(x)
    y.backward()
    assert (x.grad.asnumpy() == slope).all()
