"""`dense_predictor` against running its network on every patch."""

import numpy as np
import pytest
from hybrid.gluon.contrib.nn import HybridConcurrent
from hypothesis import given, settings
from hypothesis import strategies as st
from nn.blocks import Code
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from ops.numeric import array, check_gradients

import hybrid as mx
from hybrid import autograd, gluon, nd, nn


def chain(*layers, kind=nn.HybridSequential):
    net = kind()
    net.add(*layers)
    return net


def formula(function):
    return nn.HybridLambda(function)


def trained(net, *shape, ctx=None, dtype="float64"):
    """With its shapes known from patches of `shape`, and no parameter at its first value."""
    mx.random.seed(0)
    net.cast(dtype)
    net.initialize(ctx=ctx)
    net(nd.zeros((2, *shape), ctx, dtype))
    for name, parameter in net.collect_params().items():
        low = 0.5 if name.endswith("var") else -0.5
        parameter.set_data(nd.random.uniform(low, low + 1, parameter.shape).astype(dtype))
    return net


def slid(net, volume, patch, is_last=False, ctx=None):
    rank, x = len(patch), np.moveaxis(volume, -1, 1) if is_last else volume
    patches = np.moveaxis(sliding_window_view(x, patch, range(2, x.ndim)), 1, rank + 1)
    batch = patches.reshape(-1, x.shape[1], *patch)
    y = net(array(np.moveaxis(batch, 1, -1) if is_last else batch, ctx)).asnumpy()
    dense = y.reshape(*patches.shape[: rank + 1], *[-1] * (y.ndim > 1))
    return dense if is_last or y.ndim == 1 else np.moveaxis(dense, -1, 1)


def assert_slides(net, dense, counts, channels=2, is_last=False):
    extents = np.add(dense.patch_shape, counts) - 1
    shape = (2, *extents, channels) if is_last else (2, channels, *extents)
    volume = np.random.default_rng(0).normal(size=shape)
    expected = slid(net, volume, dense.patch_shape, is_last)
    assert_allclose(dense(array(volume)).asnumpy(), expected, atol=1e-9, strict=True)


def classifier():
    return chain(
        *(nn.Conv3D(4, 3, activation="prelu"), nn.MaxPool3D(2), nn.BatchNorm()),
        *(nn.Conv3D(6, 2, activation="maxout"), nn.AvgPool3D(2), nn.Dropout(0.5)),
        *(nn.Flatten(), nn.Dense(5, "relu"), nn.Dense(3), formula("softmax")),
    )


def test_it_equals_sliding_the_network(rng, ctx, hybridize):
    net = trained(classifier(), 1, 12, 12, 12, ctx=ctx, dtype="float32")
    volume = np.float32(rng.normal(size=(1, 1, 13, 15, 16)))
    dense = nn.dense_predictor(net)
    assert dense.patch_shape == (12, 12, 12)
    expected = slid(net, volume, dense.patch_shape, ctx=ctx)
    dense.hybridize(hybridize, strict=True)
    assert_allclose(dense(array(volume, ctx)).asnumpy(), expected, atol=1e-5, strict=True)


LAYER = st.tuples(
    st.sampled_from(["Conv", "MaxPool", "AvgPool", "SumPool"]),
    *[st.lists(st.integers(1, n), min_size=3, max_size=3) for n in (3, 2)],
)


@settings(max_examples=40)
@given(
    rank=st.integers(1, 3),
    layers=st.lists(LAYER, min_size=1, max_size=3),
    sizes=st.lists(st.tuples(*[st.integers(1, n) for n in (2, 2, 4)]), min_size=3, max_size=3),
    is_last=st.booleans(),
)
def test_random_networks_and_sizes(rank, layers, sizes, is_last):
    (patch, spare, counts), blocks = np.transpose(sizes[:rank]), []
    layout = ("N{}C" if is_last else "NC{}").format("DHW"[-rank:])
    for kind, kernel, strides in layers:
        first = [2] if kind == "Conv" else []
        layer = getattr(nn, f"{kind}{rank}D")(*first, kernel[:rank], strides[:rank], layout=layout)
        blocks.insert(0, layer)
        patch = (patch - 1) * strides[:rank] + kernel[:rank]
    patch = tuple(patch + spare - 1)
    shape = (*patch, 2) if is_last else (2, *patch)
    net = trained(chain(*blocks, nn.Dense(3, "tanh")), *shape)
    assert_slides(net, nn.dense_predictor(net, patch), counts, is_last=is_last)


def residual():
    def forward(F, self, x):
        return self.conv(x) + F.slice(x, begin=(None, None, 1, 1), end=(None, None, -1, -1))

    return Code(forward, conv=nn.Conv2D(2, 3))


def towers():
    first = chain(nn.MaxPool2D(2), nn.Conv2D(2, 2), nn.Flatten())
    return chain(first, chain(nn.AvgPool2D(3), nn.Dense(2)), kind=lambda: HybridConcurrent(1))


def scaled():
    def forward(F, self, x):
        x = (x - nd.array([1, 2], dtype="float64").reshape((2, 1, 1))) / 3
        left, right = x.split(2)
        return self.dense((left * right)[:, :, ::2, 1:].reshape((x.shape[0], -1)))

    return Code(forward, dense=nn.Dense(2))


LAST = {"layout": "NHWC"}
NETWORKS = {  # The layers, the patch, and whether it has to be given.
    "convolutional": (
        lambda: [nn.Conv2D(3, (1, 3)), nn.MaxPool2D((2, 3)), nn.Conv2D(2, 2)],
        (4, 8),
        0,
    ),
    "dilated": (lambda: [nn.Conv2D(4, 2, 3, dilation=2, groups=2), nn.Dense(2)], (6, 6), 0),
    "residual": (lambda: [nn.MaxPool2D(), residual(), nn.Dense(2), nn.LayerNorm()], (8, 8), 0),
    "signal": (lambda: [nn.Conv1D(3, 4, 2), nn.Flatten(), nn.BatchNorm(), nn.Dense(1)], (8,), 0),
    "towers": (lambda: [towers(), nn.Dense(2), formula("SoftmaxActivation")], (6, 6), 1),
    "global": (lambda: [nn.Conv2D(3, 2, 2), nn.GlobalAvgPool2D(), nn.Dense(2)], (6, 5), 1),
    "mean": (lambda: [nn.Conv2D(3, 2), formula(lambda F, x: x.mean((2, 3)).argmax(1))], (4, 3), 1),
    "no convolution": (lambda: [nn.Dense(3, "prelu"), nn.Dense(2)], (2, 3), 1),
    "shapes and constants": (lambda: [scaled()], (5, 3), 1),
    "last": (
        lambda: [
            nn.Conv2D(3, 2, 2, activation="prelu", **LAST),
            nn.Flatten(),
            nn.PReLU(in_channels=12),
        ],
        (4, 4),
        1,
    ),
    "last, per place": (
        lambda: [nn.Conv2D(3, 2, **LAST), nn.Dense(4, "maxout", flatten=False), nn.Dense(2)],
        (3, 4),
        1,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_kinds_of_network(name):
    (layers, patch, is_given), is_last = NETWORKS[name], name.startswith("last")
    net = trained(chain(*layers()), *((*patch, 2) if is_last else (2, *patch)))
    dense = nn.dense_predictor(net, patch if is_given else None)
    assert dense.patch_shape == patch
    assert_slides(net, dense, (5, 7)[: len(patch)], is_last=is_last)


def small():
    return trained(chain(nn.Conv2D(3, 2), nn.MaxPool2D(), nn.BatchNorm(), nn.Dense(2)), 1, 6, 6)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_same_labels_every_pixel_by_the_patch_around_it(rng, mode):
    net, image = small(), rng.normal(size=(1, 1, 4, 7))
    expected = slid(net, np.pad(image, [(0, 0), (0, 0), (2, 3), (2, 3)], mode), (6, 6))
    assert expected.shape == (1, 2, 4, 7)
    assert_allclose(nn.dense_predictor(net, 6, "same", mode)(array(image)).asnumpy(), expected)


def test_it_shares_the_parameters_and_their_gradients(rng, hybridize):
    net, image = small(), rng.normal(size=(1, 1, 8, 9))
    dense = nn.dense_predictor(net, 6)
    check_gradients(dense, image)
    patches = array(sliding_window_view(image[0, 0], (6, 6)).reshape(-1, 1, 6, 6))
    learned = [p for p in net.collect_params().values() if p.grad_req != "null"]
    with autograd.record(train_mode=False):
        loss = net(patches).square().sum()
    loss.backward()
    expected = [p.grad().asnumpy() for p in learned]
    dense.hybridize(hybridize)
    with autograd.record():
        loss = dense(array(image)).square().sum()
    loss.backward()
    for parameter, grad in zip(learned, expected, strict=True):
        assert_allclose(parameter.grad().asnumpy(), grad, atol=1e-9)
    gluon.Trainer(dense.collect_params(), "sgd", {"learning_rate": 0.01}).step(1)
    assert_allclose(dense(array(image)).asnumpy(), slid(net, image, (6, 6)), atol=1e-9)


def test_it_takes_an_imported_network_and_can_be_exported(rng, tmp_path):
    net, images = small(), rng.normal(size=(3, 1, 8, 9))
    expected = slid(net, images, (6, 6))

    def reloaded(block, x, name):
        block.hybridize()
        block(x)
        graph, weights = block.export(tmp_path / name)
        return gluon.SymbolBlock.imports(graph, "data", weights)

    dense = nn.dense_predictor(reloaded(net, array(images[:, :, :6, :6]), "patch"), 6)
    loaded = reloaded(dense, array(images[:1]), "dense")
    assert_allclose(loaded(array(images)).asnumpy(), expected, atol=1e-9)


def test_several_outputs_keep_their_places(rng):
    def forward(F, self, x):
        return {"scores": self.net(x), "brightest": F.max(x, axis=(2, 3))}

    net, image = Code(forward, net=small()), rng.normal(size=(1, 1, 8, 9))
    outputs = nn.dense_predictor(net, (6, 6))(array(image))
    assert_allclose(outputs["scores"].asnumpy(), slid(net.net, image, (6, 6)))
    assert_allclose(
        outputs["brightest"].asnumpy(), sliding_window_view(image, (6, 6), (2, 3)).max((4, 5))
    )


@pytest.mark.parametrize(
    ("layers", "patch", "message"),
    [
        (lambda: [nn.Conv2D(2, 3, padding="same"), nn.Dense(2)], 5, "conv.*pads each patch"),
        (lambda: [nn.Conv2D(2, 2, padding="same"), nn.Dense(2)], 5, "Pad.*cannot slide"),
        (lambda: [nn.MaxPool2D(ceil_mode=True), nn.Dense(2)], 5, "ceil_mode=False"),
        (lambda: [nn.InstanceNorm(), nn.Dense(2)], (5, 5), "InstanceNorm.*cannot slide"),
        (lambda: [formula("softmax"), nn.Dense(2)], (5, 5), "not the channels"),
        (lambda: [nn.Dense(2), formula(lambda F, x: x - x.mean(0))], (5, 5), "over the batch"),
        (lambda: [formula(lambda F, x: x * F.ones(5, dtype="float64"))], (5, 5), "place to place"),
        (lambda: [nn.Conv2D(2, 3)], 5, r"a map of \(3, 3\)"),
        (lambda: [nn.Conv2D(2, 3), nn.GlobalMaxPool2D()], None, "any size. Give patch_shape"),
        (lambda: [nn.Conv2D(2, (1, 3)), nn.Dense(2)], None, "30 inputs.*Give patch_shape"),
        (lambda: [nn.Conv2D(2, 3), nn.Dense(2)], 6, r"does not take patches of \(1, 6, 6\)"),
        (lambda: [nn.Conv2D(2, 3), nn.Dense(2)], (1, 5, 5), "without the channels"),
        (lambda: [nn.Conv2D(2, 3), nn.GlobalMaxPool2D()], 9, r"\(8, 8\) is smaller than one patch"),
    ],
)
def test_refusals(layers, patch, message):
    net = trained(chain(*layers()), 1, 5, 5)
    with pytest.raises(ValueError, match=message):
        nn.dense_predictor(net, patch)(nd.zeros((1, 1, 8, 8), dtype="float64"))
