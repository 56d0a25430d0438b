"""A PiNN's and an LSTM's training step (forward, backward and Adam), beside PyTorch eager.

python tools/benchmarks/training_steps.py [pinn] [lstm] [cell] [--rounds 3]

Both sides start from the same weights, and their first two losses are compared.
"""

import argparse
import functools

import numpy as np
import torch
from timing import race

import hybrid as mx
from hybrid import autograd, gluon, nd
from model_zoo.derivatives import PiNN, PiNNLoss

_RATE = 1e-3
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def our_step(loss_of, arrays):
    loss_of.initialize(mx.init.Xavier())
    given = [None if x is None else nd.array(x) for x in arrays]
    loss_of(*given)  # Makes the weights.
    loss_of.hybridize(strict=True)
    trainer = gluon.Trainer(loss_of.collect_params(), "adam", {"learning_rate": _RATE})

    def step():
        with autograd.record():
            loss = loss_of(*given)
        loss.backward()
        trainer.step(len(loss))
        return loss

    return step


def their_step(loss_of, parameters):
    optimizer = torch.optim.Adam(parameters, _RATE)

    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss

    return step


def tensor_of(parameter):
    return torch.tensor(parameter.data().asnumpy(), requires_grad=True)


def pinn(batch, width, depth):
    """On values and both derivatives, with the penalty."""
    units = [width] * (depth - 1) + [1]
    net, arrays = PiNN(units, units), [normal(batch, 1) for _ in range(5)]
    ours = our_step(PiNNLoss(net, "l2", max_scale=10, rising_tanh=[0]), arrays)
    layers = [
        [tensor_of(x) for x in (s.weight, s.bias, t.weight, link.weight)]
        for s, t, link in zip(net.sigmoid, net.tanh, net.links, strict=True)
    ]
    *inputs, values, d_sigmoid, d_tanh = map(torch.tensor, arrays)
    inputs, linear = [x.requires_grad_() for x in inputs], torch.nn.functional.linear

    def distance(found, target):
        size = target.abs()
        return ((found - target) * (size.amax(0) / size).clamp(max=10)).square().mean()

    def loss():
        s, t = inputs
        for weight, bias, tanh_weight, link in layers:
            t = linear(t, tanh_weight)
            s, t = torch.sigmoid(linear(s, weight, bias) + linear(t, link)), torch.tanh(t)
        y = s * t
        slopes = torch.autograd.grad(y.sum(), inputs, create_graph=True)
        falls = (torch.relu(-slopes[1]) * (inputs[1] > 0)).mean()
        return sum(map(distance, (y, *slopes), (values, d_sigmoid, d_tanh)), falls)

    return ours, their_step(loss, [x for layer in layers for x in layer])


class Regression(gluon.HybridBlock):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def hybrid_forward(self, F, x, target):
        if isinstance(self.net, gluon.rnn.RecurrentCell):
            y, _ = self.net.unroll(len(x), x, layout="TNC", merge_outputs=True)
        else:
            y = self.net(x)
        return F.mean(F.square(y - target), axis=1, exclude=True)


def lstm(steps, batch, size, layers, unrolled=False):
    """PyTorch runs its fused `nn.LSTM`, also against our unrolled cell."""
    net = gluon.rnn.LSTMCell(size) if unrolled else gluon.rnn.LSTM(size, layers)
    arrays = [normal(steps, batch, size) for _ in range(2)]
    ours = our_step(Regression(net), arrays)
    theirs = torch.nn.LSTM(size, size, layers)
    for name, tensor in theirs.named_parameters():
        role, source, layer = name.split("_")
        own = getattr(net, f"{'' if unrolled else layer + '_'}{source[0]}2h_{role}")
        tensor.data.copy_(tensor_of(own))
    x, target = map(torch.tensor, arrays)
    return ours, their_step(lambda: (theirs(x)[0] - target).square().mean(), theirs.parameters())


CASES = {
    "pinn": (
        "batch {}, width {}, depth {}",
        pinn,
        [(64, 16, 3), (256, 16, 3), (1024, 16, 3), (4096, 32, 4)],
    ),
    "lstm": (
        "{} steps, batch {}, size {}, {} layer(s)",
        lstm,
        [(20, 16, 64, 1), (50, 32, 128, 1), (35, 20, 200, 2), (100, 64, 256, 2)],
    ),
    "cell": (
        "{} steps, batch {}, size {}",
        functools.partial(lstm, layers=1, unrolled=True),
        [(50, 32, 128)],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} thread(s)")
    for name in args.cases or CASES:
        label, make, sizes = CASES[name]
        for size in sizes:
            ours, theirs = make(*size)
            for _ in range(2):
                np.testing.assert_allclose(ours().asnumpy().mean(), theirs().item(), rtol=1e-3)
            seconds = race({"hybrid": ours, "PyTorch": theirs}, args.rounds)
            times = "  ".join(f"{who} {1e3 * x:8.3f} ms" for who, x in seconds.items())
            ratio = seconds["PyTorch"] / seconds["hybrid"]
            print(f"{name}, {label.format(*size):45} {times}  {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
