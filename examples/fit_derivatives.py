"""Fit a wave from eight points with an AdjointMLP, with and without its slopes, and draw both.

python examples/fit_derivatives.py [--steps 2000] [--out derivatives.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd
from model_zoo.derivatives import AdjointMLP


def wave(count):
    """Columns of positions, of values and of slopes."""
    x = np.linspace(-3, 3, count).reshape(-1, 1)
    y, slope = np.sin(x) + np.sin(3 * x) / 2, np.cos(x) + 1.5 * np.cos(3 * x)
    return nd.array(x), nd.array(y), nd.array(slope)


def fit(slope_weight, steps, seed):
    mx.random.seed(seed)
    net = AdjointMLP(hidden=[24, 24], outputs=1)
    net.initialize(mx.init.Xavier(magnitude=12))
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.02})
    (x, y, slope), distance = wave(8), gluon.loss.L2Loss()
    for _ in range(steps):
        with autograd.record():
            found, found_slope = net(x, [1])
            loss = distance(found, y) + slope_weight * distance(found_slope, slope)
        loss.backward()
        trainer.step(len(x))
    return net


def main(argv=None):
    parser = argparse.ArgumentParser(description="Fit a function and its derivative.")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="derivatives.png")
    args = parser.parse_args(argv)

    x, *truth = wave(200)
    curves = {"truth": truth}
    for name, weight in (("values alone", 0), ("with derivatives", 1)):
        curves[name] = fit(weight, args.steps, args.seed)(x, [1])
        pairs = zip(curves[name], truth, strict=True)
        errors = [(found - true).square().mean().sqrt().asscalar() for found, true in pairs]
        print("{}: RMS error of values {:.4f}, of slopes {:.4f}".format(name, *errors))

    figure, (points, *given) = Figure(figsize=(10, 4), layout="constrained"), wave(8)
    for i, axes in enumerate(figure.subplots(1, 2)):
        for name, found in curves.items():
            axes.plot(x.asnumpy(), found[i].asnumpy(), label=name)
        axes.plot(points.asnumpy(), given[i].asnumpy(), "ko")
        axes.set_title(("Values", "Slopes")[i])
    axes.legend()
    figure.savefig(args.out)


if __name__ == "__main__":
    main()
