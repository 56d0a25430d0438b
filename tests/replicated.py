"""A small problem that is trained on one device and on several, and the same in float64 NumPy."""

import numpy as np

import hybrid as mx
from hybrid import gluon
from hybrid.gluon import nn

STEPS, BATCH, RATE, MOMENTUM = 10, 7, 0.1, 0.9
SGD = {"learning_rate": RATE, "momentum": MOMENTUM}


def batches():
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        # Each sample has a mean of its own, so that no shard's statistics are the batch's.
        x = rng.normal(size=(BATCH, 3, 4)) + np.linspace(-2, 2, BATCH)[:, None, None]
        yield x.astype(np.float32), rng.normal(size=(BATCH, 2)).astype(np.float32)


def network(ctx, normalizes, seed=0, **options):
    """Its shapes are inferred, so its weights are drawn in the first forward pass."""
    mx.random.seed(seed)
    net = nn.HybridSequential()
    net.add(nn.Conv1D(5, 1, use_bias=False))
    if normalizes:
        net.add(gluon.contrib.nn.SyncBatchNorm(**options))
    net.add(nn.Activation("tanh"), nn.Dense(2, use_bias=False))
    net.initialize(mx.init.Normal(0.3), ctx)
    return net


def weights_of(net, ctx=None):
    return [p.data(ctx).asnumpy() for p in net.collect_params().values()]


def expected_weights(normalizes):
    """After training on whole batches with the L2 loss, by hand."""
    net = network(mx.cpu(), normalizes)
    net(mx.nd.zeros((1, 3, 4)))
    w, *norm, v = [x.astype(np.float64) for x in weights_of(net)]
    gamma, beta, running_mean, running_var = norm or np.zeros((4, 5))
    trained = w, gamma, beta, v
    speeds = [np.zeros_like(x) for x in trained]
    for x, target in batches():
        h = np.einsum("oi,nit->ont", w[..., 0], x).reshape(5, -1).T
        if normalizes:
            running_mean += 0.1 * (h.mean(0) - running_mean)
            running_var += 0.1 * (h.var(0) - running_var)
            deviation = np.sqrt(h.var(0) + 1e-5)
            unit = (h - h.mean(0)) / deviation
            h = unit * gamma + beta
        a = np.tanh(h).reshape(BATCH, 4, 5).transpose(0, 2, 1).reshape(BATCH, -1)
        dy = (a @ v.T - target) / 2 / BATCH
        dh = (dy @ v * (1 - a * a)).reshape(BATCH, 5, 4).transpose(0, 2, 1).reshape(-1, 5)
        dgamma = dbeta = 0
        if normalizes:
            dgamma, dbeta = (dh * unit).sum(0), dh.sum(0)
            dh = gamma / deviation * (dh - dh.mean(0) - unit * (dh * unit).mean(0))
        dw = np.einsum("nto,nit->oi", dh.reshape(BATCH, 4, 5), x)[..., None]
        for weight, speed, grad in zip(trained, speeds, (dw, dgamma, dbeta, dy.T @ a), strict=True):
            speed[:] = MOMENTUM * speed - RATE * grad
            weight += speed
    return [w, *norm, v]


def assert_trained_as_one(weights, normalizes):
    for found, expected in zip(weights, expected_weights(normalizes), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
