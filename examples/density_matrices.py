"""Apply unitaries and Kraus operators to a batch of density matrices, and learn a noisy gate.

    python examples/density_matrices.py [--steps 300] [--damping 0.3] [--out channel.png]

A CNOT acts on two qubits, and then the second decays. Two models learn that from its inputs and
outputs: one with a single Kraus operator, which makes it a unitary, and one with two.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd

CNOT = np.eye(4)[[0, 1, 3, 2]]


def apply_unitary(F, unitary, states):
    """U rho U^H, for (d, d) and (batch, d, d)."""
    return F.einsum("ij,bjk,lk->bil", unitary, states, F.conj(unitary))


def apply_kraus(F, operators, states):
    """The sum of K rho K^H, for (count, d, d) and (batch, d, d)."""
    return F.einsum("nij,bjk,nlk->bil", operators, states, F.conj(operators))


def amplitude_damping(probability):
    """The Kraus operators by which a qubit falls from 1 to 0."""
    return np.array([[[1, 0], [0, np.sqrt(1 - probability)]], [[0, np.sqrt(probability)], [0, 0]]])


def random_states(count, size, ctx):
    """The density matrices of pure states."""
    kets = nd.complex(*nd.random.normal(shape=(2, count, size), ctx=ctx))
    kets = kets / kets.norm(axis=1, keepdims=True)
    return nd.einsum("bi,bj->bij", kets, kets.conj())


class Channel(gluon.HybridBlock):
    """Any map with `count` Kraus operators. Stacked, they are the q of a qr, so it keeps traces."""

    def __init__(self, count, size):
        super().__init__()
        self.size = size
        self.weight = self.params.get("weight", shape=(count * size, size), dtype="complex64")

    def hybrid_forward(self, F, states, weight):
        stacked, triangle = F.qr(weight)
        stacked = stacked * F.sign(F.diag(triangle).real)  # Or columns would flip as it trains.
        return apply_kraus(F, stacked.reshape((-1, self.size, self.size)), states)


def distance(first, second):
    """The mean squared Frobenius distance."""
    return (first - second).abs().square().sum(axis=(1, 2)).mean()


def fit(count, process, steps, ctx):
    """A trained channel, and its loss at each step. Every batch is new."""
    channel = Channel(count, 4)
    channel.initialize(mx.init.Normal(0.5), ctx=ctx)
    channel.hybridize(strict=True)
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=0.1)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer, losses = (
        gluon.Trainer(channel.collect_params(), "adam", options),
        [],
    )
    for _ in range(steps):
        states = random_states(64, 4, ctx)
        wanted = process(states)
        with autograd.record():
            loss = distance(channel(states), wanted)
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    return channel, losses


def main(argv=None):
    parser = argparse.ArgumentParser(description="Learn a noisy quantum gate.")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--damping", type=float, default=0.3)
    parser.add_argument("--out", default="channel.png")
    args = parser.parse_args(argv)
    if not 0 <= args.damping <= 1 or args.steps < 1:
        parser.error("--damping must be from 0 to 1, and --steps positive")
    ctx = mx.gpu() if mx.num_gpus() else mx.cpu()
    mx.random.seed(0)

    gate = nd.array(CNOT, ctx)
    noise = nd.array(np.kron(np.eye(2), amplitude_damping(args.damping)), ctx)

    def process(states):
        return apply_kraus(nd, noise, apply_unitary(nd, gate, states))

    figure, states, errors = Figure(figsize=(10, 4), layout="tight"), random_states(256, 4, ctx), {}
    learning, purities = figure.subplots(1, 2)
    for name, count in ("unitary", 1), ("Kraus", 2):
        channel, losses = fit(count, process, args.steps, ctx)
        results = process(states), channel(states)
        errors[name] = distance(*results).asscalar()
        learning.semilogy(losses, label=name)
        purities.scatter(*(nd.einsum("bij,bji->b", x, x).real.asnumpy() for x in results), s=6)
        print(f"{name}: squared distance {errors[name]:.2e}")
    learning.set(xlabel="step", ylabel="squared distance")
    learning.legend()
    purities.set(xlabel="true purity", ylabel="predicted purity")
    figure.savefig(args.out)
    return errors


if __name__ == "__main__":
    main()
