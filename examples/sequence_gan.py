"""Train a sequence GAN on noise with a long memory, with and without the Hurst loss.

python examples/sequence_gan.py [--hurst 0.85] [--steps 1000] [--out sequence_gan.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import gluon, nd
from model_zoo.sequence_gan import SequenceGAN, fractional_noise

WINDOW, BATCH = 16, 32


def train(series, horizon, steps, hurst_weight, seed):
    mx.random.seed(seed)
    rng = np.random.default_rng(seed)
    gan = SequenceGAN(WINDOW, horizon=horizon, hurst_weight=hurst_weight)
    gan.initialize(mx.init.Xavier())
    gan.hybridize()
    trainers = [
        gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-3, "beta1": 0.5})
        for net in (gan.generator, gan.discriminator)
    ]
    for _ in range(steps):
        gan.train_step(nd.array(rng.choice(series, BATCH)), *trainers)
    return gan.generator


def draw(series, exponents, path):
    figure = Figure(figsize=(11, 4), layout="constrained")
    walks, spread = figure.subplots(1, 2)
    for name, x in series.items():
        walks.plot(np.cumsum(x[0] - x[0].mean()), label=name)
        spread.hist(exponents[name], np.linspace(0, 1, 51), alpha=0.5, label=name)
    walks.set(title="Cumulative deviations of one series", xlabel="step")
    spread.set(title="All held-out series", xlabel="Hurst exponent")
    spread.legend()
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hurst", type=float, default=0.85)
    parser.add_argument("--horizon", type=int, default=8, help="windows of 16 steps")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="sequence_gan.png")
    args = parser.parse_args(argv)
    rng, length = np.random.default_rng(args.seed), (args.horizon + 1) * WINDOW
    training, held_out = (fractional_noise(n, length, args.hurst, rng) for n in (4096, 512))

    series = {"observed": held_out[:, WINDOW:]}
    for name, weight in (("without the Hurst loss", 0.0), ("with the Hurst loss", 10.0)):
        generator = train(training, args.horizon, args.steps, weight, args.seed)
        series[name] = generator(nd.array(held_out[:, :WINDOW])).asnumpy()
    exponents = {
        name: nd.hurst_exponent(nd.array(x), axis=1).asnumpy().ravel() for name, x in series.items()
    }
    errors = {name: np.abs(h - exponents["observed"]).mean() for name, h in exponents.items()}
    for name, h in exponents.items():
        print(f"{name}: H = {h.mean():.3f}, mean |H - H_observed| = {errors[name]:.3f}")
    draw(series, exponents, args.out)
    return errors


if __name__ == "__main__":
    main()
