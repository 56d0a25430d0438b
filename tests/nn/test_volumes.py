"""Layers over one to three spatial axes, against their definitions in float64 NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from ops.everywhere import same_everywhere
from ops.numeric import array, check_gradients, gradients

import hybrid as mx
from hybrid import gluon, nd, nn


def layout_of(rank, is_last):
    axes = "DHW"[-rank:]
    return f"N{axes}C" if is_last else f"NC{axes}"


def in_layout(x, is_last):
    return np.moveaxis(x, 1, -1) if is_last else x


def ready(layer):
    layer.cast("float64")
    layer.initialize(mx.init.Normal(1))
    return layer


def windows(x, size, strides):
    view = sliding_window_view(x, size, axis=tuple(range(2, x.ndim)))
    return view[:, :, *(slice(None, None, step) for step in strides)]


def margins(padding, spans):
    by_name = {"valid": lambda n: (0, 0), "full": lambda n: (n - 1, n - 1)}
    return [(0, 0), (0, 0), *map(by_name.get(padding, lambda n: ((n - 1) // 2, n // 2)), spans)]


def convolved(x, w, padding, strides, dilation):
    spans = [(size - 1) * dilation + 1 for size in w.shape[2:]]
    taps = windows(np.pad(x, margins(padding, spans)), spans, strides)
    taps = taps[..., *[slice(None, None, dilation)] * len(spans)]
    summed = [1, *range(x.ndim, taps.ndim)], range(1, w.ndim)
    return np.moveaxis(np.tensordot(taps, w, summed), -1, 1)


@settings(max_examples=80)
@given(
    axes=st.lists(st.tuples(*[st.integers(1, n) for n in (4, 3, 4)]), min_size=1, max_size=3),
    padding=st.sampled_from(["valid", "same", "full"]),
    dilation=st.integers(1, 2),
    is_last=st.booleans(),
)
def test_named_padding_and_its_transpose(axes, padding, dilation, is_last):
    rng, rank, (kernel, strides, room) = (
        np.random.default_rng(0),
        len(axes),
        zip(*axes, strict=True),
    )
    spans = [(size - 1) * dilation + 1 for size in kernel]
    options = {"dilation": dilation, "layout": layout_of(rank, is_last), "use_bias": False}
    x = rng.normal(size=(2, 2, *(span + n for span, n in zip(spans, room, strict=True))))
    conv = ready(getattr(nn, f"Conv{rank}D")(3, kernel, strides, padding, **options))
    y = conv(array(in_layout(x, is_last))).asnumpy()
    w = np.moveaxis(conv.weight.data().asnumpy(), -1 if is_last else 1, 1)
    expected = convolved(x, w, padding, strides, dilation)
    assert_allclose(y, in_layout(expected, is_last), atol=1e-9, strict=True)
    if padding == "same":
        assert expected.shape[2:] == tuple(-(np.negative(x.shape[2:]) // strides))

    def transposed():
        kind = getattr(nn, f"Conv{rank}DTranspose")
        return kind(2, kernel, strides, padding, params=conv.params, **options)

    if padding == "same" and any(
        s == 1 and n % 2 == 0 for s, n in zip(strides, spans, strict=True)
    ):
        with pytest.raises(ValueError, match="odd kernel where the stride is 1"):
            transposed()
        return
    back = np.moveaxis(transposed()(array(y)).asnumpy(), -1 if is_last else 1, 1)
    if padding == "same":
        assert back.shape[2:] == tuple(np.multiply(expected.shape[2:], strides))
    probe = rng.normal(size=back.shape)
    forward = convolved(probe, w, padding, strides, dilation)
    assert_allclose(np.sum(back * probe), np.sum(forward * expected), atol=1e-7)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_four_poolings(rng, rank, is_last):
    x = rng.normal(size=(2, 3, *(5, 6, 7)[:rank]))
    padded = np.pad(x, margins("same", [3] * rank), constant_values=np.nan)
    taps, over = windows(padded, (3,) * rank, (2,) * rank), tuple(range(-rank, 0))
    for name, options, expected in [
        ("Max", {}, np.nanmax(taps, over)),
        ("Sum", {}, np.nansum(taps, over)),
        ("Avg", {}, np.nansum(taps, over) / 3**rank),
        ("Avg", {"count_include_pad": False}, np.nanmean(taps, over)),
    ]:
        kind = getattr(nn, f"{name}Pool{rank}D")
        layer = kind(3, 2, "same", layout=layout_of(rank, is_last), **options)
        assert_allclose(layer(array(in_layout(x, is_last))).asnumpy(), in_layout(expected, is_last))
        check_gradients(layer, in_layout(x, is_last))


def test_unpooling_and_upsampling_by_hand():
    x = nd.array([[[1, 2]]])
    assert nn.Unpool1D(3)(x).asnumpy().tolist() == [[[0, 0, 1, 0, 0, 2, 0, 0]]]
    assert nn.UpSampling1D(3)(x).asnumpy().tolist() == [[[1, 1, 1, 2, 2, 2]]]


@settings(max_examples=40)
@given(
    axes=st.lists(st.tuples(*[st.integers(1, 3)] * 3), min_size=1, max_size=3),
    how=st.sampled_from(["max", "avg", "sum"]),
    is_last=st.booleans(),
)
def test_fragments_are_the_poolings_at_each_offset_and_weave_back(axes, how, is_last):
    rank, (size, strides, counts) = len(axes), zip(*axes, strict=True)
    x = np.random.default_rng(0).normal(size=(2, 3, *(n * step + k - 1 for k, step, n in axes)))
    layout, reduce = layout_of(rank, is_last), getattr(np, how.replace("avg", "mean"))
    dense = reduce(windows(x, size, (1,) * rank), tuple(range(-rank, 0)))
    offsets = itertools.product(*map(range, strides))
    expected = np.concatenate(
        [dense[:, :, *map(slice, at, [None] * rank, strides)] for at in offsets]
    )
    layer = getattr(nn, f"FragmentPool{rank}D")(size, strides, how, layout)
    fragments = layer(array(in_layout(x, is_last)))
    assert expected.shape[2:] == counts
    assert_allclose(fragments.asnumpy(), in_layout(expected, is_last))
    woven = nn.FragmentsToDense(strides, layout=layout)(fragments)
    assert_allclose(woven.asnumpy(), in_layout(dense, is_last))


def test_fragments_of_fragments_weave_back(rng):
    x = rng.normal(size=(2, 1, 6 + 5, 8 + 3))
    twice = nd.fragment_pool(nd.fragment_pool(array(x), (3, 2)), 2)
    expected = windows(x, (6, 4), (1, 1)).max((-2, -1))
    assert_array_equal(nd.fragments_to_dense(twice, (3, 2), 2).asnumpy(), expected)


@settings(max_examples=20)
@given(factors=st.lists(st.integers(1, 3), min_size=1, max_size=3), is_last=st.booleans())
def test_enlarging(factors, is_last):
    rank, layout = len(factors), layout_of(len(factors), is_last)
    x = np.random.default_rng(0).normal(size=(2, 3, *(2, 3, 1)[:rank]))
    block, corner = np.ones((1, 1, *factors)), np.zeros((1, 1, *factors))
    corner.flat[-1] = 1
    spread = np.pad(np.kron(x, corner), [(0, 0), (0, 0), *((0, p - 1) for p in factors)])
    for name, expected in [("UpSampling", np.kron(x, block)), ("Unpool", spread)]:
        y = getattr(nn, f"{name}{rank}D")(factors, layout)(array(in_layout(x, is_last)))
        assert_array_equal(y.asnumpy(), in_layout(expected, is_last))


def test_operators_compile_everywhere_with_right_gradients(rng):
    def formula(F, x):
        fragments = F.fragment_pool(F.maxout(x, 2, -1), (1, 2, 3), layout="NDHWC")
        woven = F.fragments_to_dense(fragments, (1, 2, 3), layout="NDHWC")
        return F.unpool(F.upsample(woven, (2, 1, 2), "NDHWC"), (1, 2, 3))

    x = rng.normal(size=(2, 2, 5, 5, 4))
    same_everywhere(formula, x)
    check_gradients(lambda x: formula(nd, x), x)


def test_maxout_gives_a_tie_to_the_first():
    (grad,) = gradients(lambda x: nd.maxout(x, 3), np.array([[1.0, 1, 1, 0, 2, 2]]))
    assert grad.tolist() == [[1, 0, 0, 0, 1, 0]]


ACTIVATIONS = {  # With the channels last.
    "relu": lambda x: np.maximum(x, 0),
    "prelu": lambda x: np.where(x > 0, x, x / 4),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "abs": np.abs,
    "linear": lambda x: x,
    "maxout": lambda x: x.reshape(*x.shape[:-1], -1, 2).max(-1),
    "maxout 3": lambda x: x.reshape(*x.shape[:-1], -1, 3).max(-1),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_by_name_follow_their_layers_channels(rng, name):
    x = rng.normal(size=(2, 5, 4))
    for axis, kind, options in [
        (1, nn.Conv1D, {"kernel_size": 2}),
        (2, nn.Conv1D, {"kernel_size": 2, "layout": "NWC"}),
        (1, nn.Dense, {"dtype": "float64"}),
        (2, nn.Dense, {"flatten": False, "dtype": "float64"}),
    ]:
        layer = ready(kind(6, activation=name, **options))
        plain = kind(6, params=layer.params, **options)
        y, before = layer(array(x)).asnumpy(), np.moveaxis(plain(array(x)).asnumpy(), axis, -1)
        assert_allclose(np.moveaxis(y, axis, -1), ACTIVATIONS[name](before), atol=1e-12)
    check_gradients(layer, x)


def test_prelu_learns_a_slope_for_each_channel(rng):
    x, layer = rng.normal(size=(2, 5, 3)), ready(nn.Activation("prelu", axis=-1))
    with mx.autograd.record():
        y = layer(array(x))
    y.backward()
    assert_allclose(layer.alpha.grad().asnumpy(), np.minimum(x, 0).sum((0, 1)))


def test_a_network_of_them_is_the_same_hybridized_and_exported(rng, ctx, tmp_path):
    net, last = nn.HybridSequential(), {"layout": "NDHWC"}
    net.add(nn.Conv3D(4, (1, 2, 3), padding="same", activation="prelu", **last))
    net.add(nn.SumPool3D(**last), nn.Unpool3D(**last), nn.Maxout(axis=-1))
    net.add(nn.Conv3DTranspose(2, 3, padding="full", activation="selu", **last))
    net.initialize(mx.init.Normal(1), ctx=ctx)
    x = nd.array(rng.normal(size=(2, 4, 4, 6, 1)), ctx)
    expected = net(x).asnumpy()
    net.hybridize(strict=True)
    assert_allclose(net(x).asnumpy(), expected, rtol=1e-4, atol=1e-4)
    graph, weights = net.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(graph, "data", weights, ctx)
    assert_allclose(loaded(x[:1]).asnumpy(), expected[:1], rtol=1e-4, atol=1e-4)


def sigmoid(x):
    return ACTIVATIONS["sigmoid"](x)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(("kind", "rank"), [("RNN", 3), ("LSTM", 2), ("GRU", 1)])
def test_convolutional_cells_follow_their_formulas(rng, kind, rank, is_last):
    steps = rng.normal(size=(3, 2, 2, *(4, 5, 3)[:rank]))
    given = np.stack([in_layout(x, is_last) for x in steps], axis=1)
    options = {"conv_layout": layout_of(rank, is_last), "activation": "elu", "h2h_dilate": 2}
    cell = ready(getattr(nn, f"Conv{rank}D{kind}Cell")(given.shape[2:], 2, 3, 3, "same", **options))
    for bias in (cell.i2h_bias, cell.h2h_bias):
        bias.set_data(array(rng.normal(size=bias.shape)))

    def product(x, weight, bias, dilation):
        w = np.moveaxis(weight.data().asnumpy(), -1 if is_last else 1, 1)
        offsets = bias.data().asnumpy().reshape(-1, *[1] * rank)
        return convolved(x, w, "same", (1,) * rank, dilation) + offsets

    h, c, elu, expected = np.zeros_like(steps[0]), 0, ACTIVATIONS["elu"], []
    for x in steps:
        fed = product(x, cell.i2h_weight, cell.i2h_bias, 1)
        old = product(h, cell.h2h_weight, cell.h2h_bias, 2)
        if kind == "LSTM":
            enter, forget, candidate, leave = np.split(fed + old, 4, 1)
            c = sigmoid(forget) * c + sigmoid(enter) * elu(candidate)
            h = sigmoid(leave) * elu(c)
        elif kind == "GRU":
            reset, keep, _ = np.split(sigmoid(fed + old), 3, 1)
            h = (1 - keep) * elu(fed[:, 4:] + reset * old[:, 4:]) + keep * h
        else:
            h = elu(fed + old)
        expected.append(in_layout(h, is_last))

    def unrolled(x):
        return cell.unroll(3, x, merge_outputs=True)[0]

    assert_allclose(unrolled(array(given)).asnumpy(), np.stack(expected, 1), atol=1e-9)
    check_gradients(unrolled, given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv3D(2, 3, padding="half"), "'valid', 'same', 'full', got 'half'"),
        (lambda: nn.Conv2DTranspose(2, 3, 2, "same", 1), "output_padding must be 0"),
        (lambda: nn.MaxPool2D(2, padding="same"), r"odd kernel.*\(2, 2\).*ceil_mode"),
        (lambda: nn.AvgPool1D(3, padding="same", ceil_mode=True), "cannot have ceil_mode"),
        (lambda: nn.Conv1DGRUCell((1, 8), 2, 4, 3, "same"), "i2h_pad='same' needs an odd kernel"),
        (lambda: nn.Conv1DGRUCell((1, 2), 2, 3, 3), r"does not fit in \(2,\)"),
        (lambda: nn.Conv1DGRUCell((1, 8), 2, 3, 3, activation="prelu"), "layer of its own"),
        (lambda: mx.gluon.rnn.RNNCell(2, "rellu"), "'rellu'.*abs, elu"),
        (lambda: mx.gluon.rnn.LSTMCell(2, recurrent_activation="rellu"), "'rellu'.*abs, elu"),
        (lambda: nn.Activation("rellu"), "'rellu'.*abs, elu, .*maxout, prelu, relu, selu"),
        (lambda: nn.Conv3D(2, 3, activation="maxout 0"), "unknown activation"),
        (lambda: nn.Dense(5, "maxout"), "multiple of 2 channels, got 5"),
        (lambda: nn.Maxout(4)(nd.ones((1, 6))), "6 channels on axis 1 do not form runs of 4"),
        (lambda: nn.Unpool2D(0), "pool_size"),
        (lambda: nn.UpSampling3D()(nd.ones((1, 1, 2, 2))), "5 axes"),
        (lambda: nn.FragmentPool1D(pool_type="lp"), "pool_type"),
        (lambda: nn.FragmentPool2D((2, 3))(nd.ones((1, 1, 7, 9))), r"fit: \(7, 8\) and \(7, 11\)"),
        (lambda: nd.fragment_pool(nd.ones((1, 1, 2)), 3), r"fit: \(5,\)\n"),
        (lambda: nd.fragments_to_dense(nd.ones((6, 1, 2, 2)), 2), "4 fragments.*batch has 6"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
