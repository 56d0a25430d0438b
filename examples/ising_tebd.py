"""Find the ground state of the transverse-field Ising chain by TEBD in imaginary time.

    python examples/ising_tebd.py [--field 1.0] [--bond 16] [--dtype complex128] [--out tebd.png]

The chain is infinite, with H = -sum(Z Z) - field * sum(X). Its state is a matrix product that
repeats two sites, each (left bond, spin, right bond), with the Schmidt values left of the first.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import gluon, nd

SCHEDULE = ((0.1, 400), (0.02, 300), (0.004, 200))  # Time steps, and how many of each.
STEPS_BETWEEN_MEASUREMENTS = 50


def bond_hamiltonian(field):
    """The terms of two neighbours, which share each site's field with the bonds beside them."""
    x, z, one = np.array([[0, 1], [1, 0]]), np.diag([1, -1]), np.eye(2)
    return -np.kron(z, z) - field / 2 * (np.kron(x, one) + np.kron(one, x))


def exact_energy(field):
    """Per site, from the chain's free fermions."""
    momenta = (np.arange(100_000) + 0.5) * np.pi / 100_000
    return -np.sqrt(1 + field**2 - 2 * field * np.cos(momenta)).mean()


def evolution(hamiltonian, time):
    """exp(-time * H)."""
    energies, states = nd.eigh(hamiltonian)
    return nd.einsum("ik,k,jk->ij", states, nd.exp(-time * energies), states.conj())


def with_gate(F, gate, first, second):
    return F.einsum("klij,aib,bjc->aklc", gate.reshape((2, 2, 2, 2)), first, second)


class Sweep(gluon.HybridBlock):
    """Applies a gate to the even bonds and then the odd ones, keeping the bond dimension."""

    def hybrid_forward(self, F, gate, schmidt, first, second):
        bond = schmidt.shape[0]
        for _ in range(2):
            pair = with_gate(F, gate, first, second)
            weighted = F.einsum("a,aklc->aklc", schmidt, pair)
            _, values, rows = F.svd(weighted.reshape((2 * bond, 2 * bond)))
            norm, right = F.norm(values[:bond]), rows[:bond].reshape((bond, 2, bond))
            # Projecting the pair gives the left site without a division by small Schmidt values.
            left = F.tensordot(pair, F.conj(right), axes=([2, 3], [1, 2])) / norm
            schmidt, first, second = values[:bond] / norm, right, left
        return schmidt, first, second


def energy(hamiltonian, state, sweep):
    """Per site. Gates that are not unitary spoil the canonical form; empty sweeps restore it."""
    identity = nd.eye(4, ctx=hamiltonian.context, dtype=hamiltonian.dtype)
    for _ in range(30):
        state = sweep(identity, *state)
    schmidt, first, second = state
    left, total = nd.diag(schmidt**2), 0
    for _ in range(2):
        bra = with_gate(nd, identity, first, second).conj()
        ket = with_gate(nd, hamiltonian, first, second)
        total += nd.einsum("ab,aklc,bklc->", left, bra, ket).real.asscalar()
        left = nd.einsum("ab,aic,bid->cd", left, first.conj(), first)
        first, second = second, first
    return total / 2


def ground_state(field, bond, dtype, ctx):
    """Yields the time and the energy as all spins up relax."""
    hamiltonian = nd.array(bond_hamiltonian(field), ctx, dtype)
    site = nd.zeros((bond, 2, bond), ctx, dtype)
    site[0, 0, 0] = 1
    state, sweep, time = (site[:, 0, 0].real, site, site.copy()), Sweep(), 0
    sweep.hybridize(strict=True)
    for step, count in SCHEDULE:
        gate = evolution(hamiltonian, step)
        for done in range(1, count + 1):
            state, time = sweep(gate, *state), time + step
            if done % STEPS_BETWEEN_MEASUREMENTS == 0:
                yield time, energy(hamiltonian, state, sweep)


def main(argv=None):
    parser = argparse.ArgumentParser(description="The Ising chain's ground state, by TEBD.")
    parser.add_argument("--field", type=float, default=1.0, help="1 is the critical point")
    parser.add_argument("--bond", type=int, default=16, help="Schmidt values to keep")
    parser.add_argument("--dtype", default="float64", choices=["float64", "complex128"])
    parser.add_argument("--out", default="tebd.png")
    args = parser.parse_args(argv)
    if args.bond < 1:
        parser.error("--bond must be positive")
    ctx = mx.gpu() if mx.num_gpus() else mx.cpu()

    times, energies = np.transpose(list(ground_state(args.field, args.bond, args.dtype, ctx)))
    exact = exact_energy(args.field)
    errors = np.abs(energies - exact)
    print(f"energy per site {energies[-1]:.8f}, exact {exact:.8f}, error {errors[-1]:.1e}")

    figure = Figure(layout="tight")
    axes = figure.subplots()
    axes.semilogy(times, errors + np.finfo(float).eps, marker=".")
    axes.set(xlabel="imaginary time", ylabel="error of the energy per site")
    figure.savefig(args.out)
    return energies[-1]


if __name__ == "__main__":
    main()
