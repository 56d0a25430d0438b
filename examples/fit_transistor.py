"""Fit a transistor's current-voltage curves with a PiNN, and draw them.

    python examples/fit_transistor.py [--steps 3000] [--out transistor.png]

It trains twice on the same few measurements: on the currents alone, and on their derivatives too.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd
from model_zoo.derivatives import PiNN, PiNNLoss

THRESHOLD, SLOPE_FACTOR, THERMAL_VOLTAGE, EARLY = 0.4, 1.3, 0.026, 0.1


def current(gate, drain):
    """The EKV model of a MOSFET, with channel-length modulation. It is about 1 at 1 V and 1 V."""

    def charge(volts):
        return np.logaddexp(0, volts / (2 * THERMAL_VOLTAGE)) ** 2

    pinch_off = (gate - THRESHOLD) / SLOPE_FACTOR
    return (charge(pinch_off) - charge(pinch_off - drain)) * (1 + EARLY * drain) / 100


def measure(gates, drains, step=1e-5):
    """Columns of both voltages on a grid, of the current, and of its derivative along each."""
    gate, drain = (x.reshape(-1, 1) for x in np.meshgrid(gates, drains, indexing="ij"))
    by_gate = (current(gate + step, drain) - current(gate - step, drain)) / (2 * step)
    by_drain = (current(gate, drain + step) - current(gate, drain - step)) / (2 * step)
    # The gate's voltage is centred. The drain's is not, since no current flows where it is 0.
    return [nd.array(x) for x in (gate - 0.6, drain, current(gate, drain), by_gate, by_drain)]


def fit(inputs_and_targets, steps, seed):
    mx.random.seed(seed)
    net = PiNN(sigmoid_units=[16, 16, 1], tanh_units=[8, 8, 1])
    net.initialize(mx.init.Xavier(magnitude=6))
    loss_of = PiNNLoss(net, "l2", max_scale=3, rising_tanh=[0], penalty=0.1)
    loss_of.hybridize()
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=0.03)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)
    for _ in range(steps):
        with autograd.record():
            loss = loss_of(*inputs_and_targets)
        loss.backward()
        trainer.step(len(loss))
    return net


def draw(truth, fits, curves, path):
    figure = Figure(figsize=(13, 4), layout="constrained")
    drain = truth[1].asnumpy().reshape(curves, -1).T
    titles = ("Drain current", "Transconductance", "Output conductance")
    for i, (axes, title) in enumerate(zip(figure.subplots(1, 3), titles, strict=True)):
        drawn = {"formula": truth[2 + i]} | {name: found[i] for name, found in fits.items()}
        for (name, y), style in zip(drawn.items(), ("k-", "C1:", "C0--"), strict=True):
            axes.plot(drain, y.asnumpy().reshape(curves, -1).T, style)[0].set_label(name)
        axes.set(title=title, xlabel="Drain voltage (V)")
    axes.legend()
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Fit a transistor's curves.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="transistor.png")
    args = parser.parse_args(argv)

    measured = measure(np.linspace(0.2, 1, 6), np.linspace(0, 1, 6))
    gates = [0.45, 0.6, 0.75, 0.9]  # None of them was measured.
    truth, fits = measure(gates, np.linspace(0, 1, 51)), {}
    for name, given in (("values alone", measured[:3]), ("with derivatives", measured)):
        fits[name] = fit(given, args.steps, args.seed).derivatives(*truth[:2])
        pairs = zip(fits[name], truth[2:], strict=True)
        errors = [(found - true).square().mean().sqrt().asscalar() for found, true in pairs]
        print("{}: RMS error of I {:.4f}, dI/dVg {:.4f}, dI/dVd {:.4f}".format(name, *errors))
    draw(truth, fits, len(gates), args.out)


if __name__ == "__main__":
    main()
