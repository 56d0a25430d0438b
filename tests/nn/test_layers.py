import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid.gluon import nn


def run(layer, x):
    """The output with random parameters, and those parameters in float64."""
    mx.random.seed(0)
    for param in layer.collect_params().values():
        param.initialize(mx.init.Uniform(1))
    y = layer(mx.nd.array(x)).asnumpy()
    return y, [p.data().asnumpy().astype(float) for p in layer.collect_params().values()]


def close(got, expected):
    assert_allclose(got.astype(float), expected, rtol=1e-4, atol=1e-5, strict=True)


def windows(x, size, stride):
    """Of shape (batch, channels, *positions, *window)."""
    rank = x.ndim - 2
    view = sliding_window_view(x, (size,) * rank, axis=tuple(range(2, x.ndim)))
    return view[:, :, *[slice(None, None, stride)] * rank]


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_dense_infers_its_inputs(rng, hybridize):
    x, layer = rng.normal(size=(2, 3, 4)), nn.Dense(5, "tanh")
    layer.hybridize(hybridize)
    y, (weight, bias) = run(layer, x)
    close(y, np.tanh(x.reshape(2, 12) @ weight.T + bias))


def test_dense_without_flattening_or_bias(rng):
    x = rng.normal(size=(2, 3, 4))
    y, (weight,) = run(nn.Dense(5, use_bias=False, flatten=False), x)
    close(y, x @ weight.T)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution(rng, rank):
    x = rng.normal(size=(2, 3) + (5,) * rank)
    y, (weight, bias) = run(getattr(nn, f"Conv{rank}D")(4, 3, 2, 1, activation="relu"), x)
    patches = windows(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * rank), 3, 2)
    summed = np.tensordot(patches, weight, ([1, *range(-rank, 0)], range(1, rank + 2))) + bias
    close(y, np.moveaxis(summed, -1, 1).clip(0))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolution_is_the_adjoint(rng, rank):
    options = {"strides": 2, "padding": 1, "groups": 2, "use_bias": False}
    forward = getattr(nn, f"Conv{rank}D")(6, 3, **options)
    x = rng.normal(size=(1, 4) + (6,) * rank)
    y, _ = run(forward, x)
    transposed = getattr(nn, f"Conv{rank}DTranspose")
    back = transposed(4, 3, output_padding=1, in_channels=6, params=forward.params, **options)
    g = rng.normal(size=y.shape)
    assert (back(mx.nd.array(g)).asnumpy() * x).sum() == pytest.approx((y * g).sum(), rel=1e-4)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("kind", "reduce"), [("Max", np.max), ("Avg", np.mean)])
def test_pooling(rng, rank, kind, reduce):
    x, axes = rng.normal(size=(2, 3) + (5,) * rank), tuple(range(-rank, 0))
    local, whole = (getattr(nn, f"{scope}{kind}Pool{rank}D") for scope in ("", "Global"))
    close(run(local(), x)[0], reduce(windows(x, 2, 2), axes))
    close(run(local(3, 1), x)[0], reduce(windows(x, 3, 1), axes))
    close(run(whole(), x)[0], reduce(x, axes, keepdims=True))
    assert run(local(ceil_mode=True), x)[0].shape[2:] == (3,) * rank


@pytest.mark.parametrize(("counted", "edge"), [(True, 2 / 3), (False, 1)])
def test_average_pooling_may_count_the_padding(counted, edge):
    layer = nn.AvgPool1D(3, 1, 1, count_include_pad=counted)
    close(run(layer, np.ones((1, 1, 3)))[0], np.array([[[edge, 1.0, edge]]]))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.Activation("softrelu"), lambda x: np.log1p(np.exp(x))),
        (nn.LeakyReLU(0.1), lambda x: np.maximum(x, 0.1 * x)),
        (nn.PReLU(), lambda x: np.maximum(x, 0.25 * x)),
        (nn.ELU(2), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        (nn.SELU(), lambda x: 1.050701 * np.where(x > 0, x, 1.673263 * np.expm1(x))),
        (nn.GELU(), lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (nn.Swish(2), lambda x: x / (1 + np.exp(-2 * x))),
        (nn.Flatten(), lambda x: x.reshape(2, 12)),
        (nn.Dropout(0.5), lambda x: x),
        (nn.Lambda("tanh"), np.tanh),
        (nn.Lambda(lambda x: x + 1), lambda x: x + 1),
        (nn.HybridLambda("exp"), np.exp),
        (nn.HybridLambda(lambda F, x: F.square(x)), np.square),
    ],
    ids=lambda given: type(given).__name__,
)
def test_simple_layers_follow_their_formula(rng, layer, formula):
    x = rng.normal(size=(2, 3, 4))
    layer.initialize()
    close(layer(mx.nd.array(x)).asnumpy(), formula(x))


def test_dropout_in_training_shares_draws_along_its_axes():
    mx.random.seed(0)
    with mx.autograd.train_mode():
        y = nn.Dropout(0.75, axes=(1,))(mx.nd.ones((2000, 2))).asnumpy()
    assert {tuple(row) for row in y} == {(0, 0), (4, 4)}
    assert y.mean() == pytest.approx(1, abs=0.15)


def test_batch_norm_learns_statistics_and_predicts_with_them(rng):
    x, layer = rng.normal(3, 2, size=(8, 3)), nn.BatchNorm(momentum=0.5)
    layer.initialize()
    with mx.autograd.train_mode():
        close(layer(mx.nd.array(x)).asnumpy(), normalized(x, 0))
    mean, variance = x.mean(0) / 2, (x.var(0) + 1) / 2
    close(layer(mx.nd.array(x)).asnumpy(), (x - mean) / np.sqrt(variance + 1e-5))


def test_batch_norm_stays_float32_in_a_float16_network():
    net = nn.HybridSequential()
    net.add(nn.Dense(2), nn.BatchNorm())
    net.initialize()
    net.cast("float16")
    assert net(mx.nd.ones((2, 2), dtype="float16")).dtype == np.float16
    assert (net[0].weight.dtype, net[1].gamma.dtype) == (np.float16, np.float32)


def test_layer_instance_and_group_norm(rng):
    x = rng.normal(size=(2, 4, 6))
    y, (gamma, beta) = run(nn.LayerNorm(), x)
    close(y, normalized(x, 2) * gamma + beta)
    y, (gamma, beta) = run(nn.InstanceNorm(axis=2), x)
    close(y, normalized(x, 1) * gamma + beta)
    y, (gamma, beta) = run(nn.GroupNorm(2), x)
    grouped = normalized(x.reshape(2, 2, 12), 2) * gamma[:, None] + beta[:, None]
    close(y, grouped.reshape(x.shape))


@pytest.mark.parametrize("container", [nn.Sequential, nn.HybridSequential])
def test_sequential_is_a_list_of_layers(container):
    net, layers = container(), [nn.HybridLambda(name) for name in ("negative", "square", "sqrt")]
    net.add(*layers)
    assert (list(net), len(net), net[-1]) == (layers, 3, layers[2])
    assert isinstance(net[:2], container)
    assert [block(mx.nd.array([3])).asscalar() for block in (net, net[:2])] == [3, 9]


def test_names_are_mxnets():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(2, 1, activation="relu"), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(1))
    names = net(mx.sym.var("x")).get_internals().list_outputs()
    assert " ".join(name.removeprefix("net_") for name in names) == (
        "x conv0_weight conv0_bias conv0_fwd_output conv0_relu_fwd_output batchnorm0_gamma "
        "batchnorm0_beta batchnorm0_running_mean batchnorm0_running_var batchnorm0_fwd_output "
        "pool0_fwd_output dense0_weight dense0_bias dense0_fwd_output"
    )


def test_repr_shows_inferred_sizes():
    layer = nn.Conv2D(4, 3, padding=1, groups=2, use_bias=False)
    assert repr(layer).startswith("Conv2D(None -> 4,")
    run(layer, np.ones((1, 6, 3, 3)))
    assert repr(layer) == (
        "Conv2D(6 -> 4, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1), groups=2, bias=False)"
    )
    assert repr(nn.Dense(2, "relu", in_units=3)) == "Dense(3 -> 2, Activation(relu))"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Dense(0), "units"),
        (lambda: nn.Conv2D(4, (3,)), "kernel_size"),
        (lambda: nn.Conv2D(4, 3, groups=3), "groups=3"),
        (lambda: nn.Conv1D(4, 3, layout="NCHW"), "layout"),
        (lambda: nn.MaxPool2D(2, strides=0), "strides"),
        (lambda: nn.Dropout(1.5), "rate"),
        (lambda: nn.HybridLambda("no_such_thing"), "no_such_thing"),
        (lambda: nn.HybridSequential().add(nn.Sequential()), "HybridBlock"),
    ],
)
def test_bad_arguments_are_refused_when_the_layer_is_made(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_pooling_prints_as_in_mxnet():
    assert repr(nn.GlobalAvgPool2D()) == (
        "GlobalAvgPool2D(size=(1, 1), stride=(1, 1), padding=(0, 0), ceil_mode=True, "
        "global_pool=True, pool_type=avg, layout=NCHW)"
    )
