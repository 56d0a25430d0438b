import numpy as np
import pytest
from numpy.testing import assert_allclose

import hybrid as mx
from hybrid import autograd, nd
from hybrid.gluon import nn
from model_zoo.ladder import MODELS, Ladder, LadderAutoencoder, Rung, ladder, ladder_autoencoder


def wave(shape, frequency):
    return nd.array(np.sin(frequency * np.arange(1, 1 + np.prod(shape))).reshape(shape))


def wide(array):
    return (array if isinstance(array, nd.NDArray) else array.data()).asnumpy().astype(np.float64)


def randomized(net, rng):
    net.initialize()
    for name, parameter in net.collect_params().items():
        if "running" not in name:
            parameter.set_data(nd.array(rng.uniform(-1, 1, parameter.shape)))
    return net


def noise_source(deviation):
    """Adds the draws that a network gets after `mx.random.seed(0)`."""
    mx.random.seed(0)
    return lambda x: x + deviation * wide(nd.random.normal(shape=x.shape))


def standardized(z, by=None):
    by = z if by is None else by
    return (z - by.mean(0)) / np.sqrt(by.var(0) + 1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_autoencoder_gives_what_accel_brain_base_gives_on_mxnet(hybridize):
    up, down = nn.Conv2D(2, 2, in_channels=1), nn.Conv2DTranspose(1, 2, in_channels=2)
    norm = nn.BatchNorm(beta_initializer="ones")
    net = LadderAutoencoder([Rung(up, "tanh", norm=norm)], [Rung(down, "sigmoid")], noise=0)
    net.initialize()
    up.weight.set_data(wave((2, 1, 2, 2), 2))
    down.weight.set_data(wave((2, 1, 2, 2), 3))
    net.hybridize(hybridize)

    with autograd.record():
        y, code, terms = net(wave((2, 1, 2, 3), 1))
        loss = (y * y).sum()
    loss.backward()

    first = [0.686357, 0.571068, 0.177795, 0.745490, 0.778641, 0.070190]
    second = [1.016194, 0.058682, 0.341552, 1.059792, 0.061477, 0.214282]
    assert_allclose(wide(y).ravel(), first + second, atol=1e-5)
    expected_code = [0.238188, 3.151282, 0.908142, 0.776134, -0.065423, 2.31868, 3.931303, 0.022738]
    assert_allclose(wide(code).ravel(), expected_code, atol=1e-5)
    assert_allclose(wide(terms), [[0, 0.007534, 0.64775], [0, 0.000344, 0.005594]], atol=5e-6)
    gradient = [-0.173201, -0.103549, 0.169796, 0.122176, 0.152019, -1.23472, -0.371343, 1.084988]
    assert_allclose(wide(up.weight.grad()).ravel(), gradient, atol=1e-4)


@pytest.mark.parametrize("batch", [1, 5])
def test_autoencoder_follows_its_formula_with_noise(rng, hybridize, batch):
    layers = [nn.Dense(b, in_units=a) for a, b in [(6, 4), (4, 3), (3, 4), (4, 6)]]
    rungs = [Rung(layer, "sigmoid") for layer in layers]
    net = randomized(LadderAutoencoder(rungs[:2], rungs[2:], 0.5, 0.3, 0.2, noise=0.1), rng)
    net.hybridize(hybridize)
    x = rng.random((batch, 6))

    mx.random.seed(0)
    results = net(nd.array(x))

    add_noise, ends, terms = noise_source(0.1), [], []
    for half in (layers[:2], layers[2:]):
        noised = add_noise(x)
        for layer in half:
            x, noised = (sigmoid(v @ wide(layer.weight).T + wide(layer.bias)) for v in (x, noised))
            noised, n = add_noise(noised), x.shape[1]
            s = np.mean(np.eye(batch) - 1 / (x @ x.T + 1e-8), axis=0)[:, None] / n
            a, m = x - noised, x**2 / n
            terms.append([np.mean(term**2) for term in (a, s, m)])
            x = x + 0.5 * a + 0.3 * s + 0.2 * m
        ends.append(x)
    for result, expected in zip(results, [ends[1], ends[0], terms], strict=True):
        assert_allclose(wide(result), expected, rtol=1e-4, atol=1e-6)


def paper_losses(net, w, x, labels, unlabelled):
    """Algorithm 1 of Rasmus et al. for a dense network, whose parameters are `w[parameter]`."""
    add_noise = noise_source(net.noise)

    def encode(h, noisy):
        h = add_noise(h) if noisy else h
        levels, raw = [h], [None]
        for layer in net.encoder:
            raw.append(h @ w[layer.linear.weight].T)
            levels.append(add_noise(standardized(raw[-1])) if noisy else standardized(raw[-1]))
            h = np.maximum(levels[-1] + w[layer.beta], 0)
        odds = np.exp((levels[-1] + w[layer.beta]) * w[layer.gamma])
        return odds / odds.sum(1, keepdims=True), levels, raw

    cross_entropy = -np.log(encode(x, True)[0][np.arange(len(x)), labels]).mean()
    (_, clean, raw), (u, noised, _) = encode(unlabelled, False), encode(unlabelled, True)
    costs = []
    for level in reversed(range(len(clean))):
        g, u = net.combinators[level], standardized(u)
        m, v = (
            w[g.height] * sigmoid(w[g.steepness] * u + w[g.centre]) + w[g.slope] * u + w[g.offset]
        )
        estimate = (noised[level] - m) * v + m
        if level:
            u = estimate @ w[net.decoder[level - 1].weight].T
            estimate = standardized(estimate, by=raw[level])
        costs.insert(0, net.costs[level] * np.mean((estimate - clean[level]) ** 2))
    return cross_entropy, np.array(costs), estimate


def test_ladder_losses_and_gradients_are_the_papers(rng, hybridize):
    net = randomized(Ladder((6,), 3, widths=(5,), costs=(3, 2, 0.5)), rng)
    net.hybridize(hybridize)
    batch = rng.random((4, 6)), np.array([0, 2, 1, 2]), rng.random((7, 6))
    w = {parameter: wide(parameter) for parameter in net.collect_params().values()}

    mx.random.seed(0)
    with autograd.record():
        results = net(*(nd.array(array, dtype="float32") for array in batch))
    autograd.backward(list(results[:2]))

    for result, expected in zip(results, paper_losses(net, w, *batch), strict=True):
        assert_allclose(wide(result), expected, rtol=1e-4, atol=1e-5)
    for parameter in (p for p in w if p.grad_req != "null"):
        step = 1e-6 * rng.normal(size=parameter.shape)
        ahead, behind = (
            np.hstack(paper_losses(net, w | {parameter: w[parameter] + s}, *batch)[:2]).sum()
            for s in (step, -step)
        )
        slope = (wide(parameter.grad()) * step).sum()
        assert_allclose(slope, (ahead - behind) / 2, rtol=2e-3, err_msg=parameter.name)


@pytest.mark.parametrize("semi_supervised", [False, True])
def test_ladder_predicts_with_the_statistics_of_its_clean_pass(rng, hybridize, semi_supervised):
    net = randomized(Ladder((4,), 3), rng)
    net.hybridize(hybridize)
    x, other, layer = rng.random((5, 4)), rng.random((6, 4)), net.encoder[0]

    with autograd.record():
        net(nd.array(x), nd.zeros(5), nd.array(other) if semi_supervised else None)

    seen, z = (v @ wide(layer.linear.weight).T for v in (other if semi_supervised else x, x))
    z = (z - 0.1 * seen.mean(0)) / np.sqrt(0.9 + 0.1 * seen.var(0) + 1e-5)
    assert_allclose(wide(net(nd.array(x))), (z + wide(layer.beta)) * wide(layer.gamma), rtol=1e-4)


def test_ladder_denoises_alike_in_and_out_of_training(rng):
    net = randomized(Ladder((6,), 3, widths=(5,)), rng)
    x, denoised = nd.array(rng.random((4, 6))), []

    for mode in (autograd.train_mode, autograd.predict_mode):
        mx.random.seed(0)
        with mode():
            denoised.append(wide(net(x, nd.zeros(4), x)[2]))

    assert_allclose(*denoised)


@pytest.mark.parametrize("backbone", ["dense", "conv"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 10), (1, 12, 5)])
def test_any_image_size_comes_back(rng, backbone, shape):
    x = nd.array(rng.random((2, *shape)))
    autoencoder, classifier = ladder_autoencoder(backbone, shape, 5), ladder(backbone, shape, 4)
    autoencoder.initialize()
    classifier.initialize()

    reconstruction, code, terms = autoencoder(x)
    _, costs, denoised = classifier(x, nd.zeros(2), x)

    assert reconstruction.shape == denoised.shape == x.shape
    assert (code.shape, classifier(x).shape) == ((2, 5), (2, 4))
    assert terms.shape == (2 * len(autoencoder.encoder), 3)
    assert costs.shape == (len(classifier.encoder) + 1,)


@pytest.mark.parametrize("name", MODELS)
def test_one_sample_teaches_the_first_layer(rng, name):
    net = MODELS[name]("dense", (1, 4, 4))
    net.initialize()
    x = nd.array(rng.random((1, 1, 4, 4)))

    with autograd.record():
        loss = net(x, nd.ones(1), x)[0] if name == "ladder" else net(x)[0]
    loss.backward()

    gradient = wide(next(iter(net.encoder[0].collect_params(".*weight").values())).grad())
    assert np.isfinite(gradient).all()
    assert np.abs(gradient).max() > 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_export_fits_any_batch_size(rng, tmp_path, name):
    net = MODELS[name]("conv", (1, 6, 6), noise=0)
    net.initialize()
    net.hybridize()
    net(nd.ones((2, 1, 6, 6)))
    x = nd.array(rng.random((3, 1, 6, 6)))

    net.export(str(tmp_path / "net"))
    files = str(tmp_path / "net-symbol.json"), ["data"], str(tmp_path / "net-0000.params")
    net.hybridize(False)

    assert_allclose(wide(mx.gluon.SymbolBlock.imports(*files)(x)[0]), wide(net(x)[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ladder("resnet"), "dense or conv, got 'resnet'"),
        (lambda: ladder_autoencoder(pretrained=True), "no public weights"),
        (lambda: ladder(costs=(1, 2)), "expected 5 costs"),
        (lambda: ladder("conv", (784,)), "channels, height, width"),
        (lambda: ladder_autoencoder(code_size=0), "must be positive"),
        (lambda: ladder_autoencoder(noise=-1), "standard deviation"),
        (lambda: LadderAutoencoder([], [nn.Dense(2)]), "at least one layer"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
