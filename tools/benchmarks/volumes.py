"""Time 3-D convolution beside PyTorch eager, and `dense_predictor` beside sliding its network.

python tools/benchmarks/volumes.py [--rounds 2]

A ratio is the rival's time over ours. Our input and output are NCDHW. PyTorch runs with those, and
with channels last throughout.
"""

import argparse
import importlib.util

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from timing import race

import hybrid as mx
from hybrid import autograd, nd, nn

# The input, then each layer's (filters, kernel, stride, padding, transposed). A ReLU follows each.
CASES = {
    "3x3x3, 16 to 32": ((2, 16, 32, 32, 32), [(32, 3, 1, 1, False)]),
    "3x3x3, 64 to 64": ((2, 64, 16, 16, 16), [(64, 3, 1, 1, False)]),
    "3x3x3, 8 to 16": ((2, 8, 32, 32, 32), [(16, 3, 1, 1, False)]),
    "5x5x5, 16 to 16": ((2, 16, 20, 20, 20), [(16, 5, 1, 2, False)]),
    "2x2x2 transposed": ((2, 64, 16, 16, 16), [(32, 2, 2, 0, True)]),
    "four layers": (
        (2, 1, 32, 32, 32),
        [(16, 3, 1, 1, False), (32, 3, 1, 1, False), (64, 3, 2, 1, False), (64, 3, 1, 1, False)],
    ),
}


def hybrid_steps(volume, layers):
    net = nn.HybridSequential()
    for filters, kernel, stride, pad, transposed in layers:
        kind = nn.Conv3DTranspose if transposed else nn.Conv3D
        net.add(kind(filters, kernel, stride, pad, activation="relu"))
    net.initialize(mx.init.Xavier())
    net.hybridize(strict=True)
    x = nd.array(volume)
    head = nd.random.normal(shape=net(x).shape)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-9})
    if len(layers) == 1:  # A layer inside a network also has to give its input's gradient.
        x.attach_grad()

    def train():
        with autograd.record():
            y = net(x)
        y.backward(head)
        trainer.step(1)

    return {"forward": lambda: net(x), "training": train}


def torch_steps(volume, layers, memory_format):
    import torch

    modules, channels = [], volume.shape[1]
    for filters, kernel, stride, pad, transposed in layers:
        kind = torch.nn.ConvTranspose3d if transposed else torch.nn.Conv3d
        modules += [kind(channels, filters, kernel, stride, pad), torch.nn.ReLU(inplace=True)]
        channels = filters
    memory_format = getattr(torch, memory_format)
    net = torch.nn.Sequential(*modules).to(memory_format=memory_format)
    x = torch.from_numpy(volume).to(memory_format=memory_format)
    head = torch.randn_like(net(x))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-9)
    x.requires_grad_(len(layers) == 1)

    def train():
        optimizer.zero_grad()
        x.grad = None
        net(x).backward(head)
        optimizer.step()

    return {"forward": torch.no_grad()(lambda: net(x)), "training": train}


def report(name, steps, rounds):
    seconds = race(steps, rounds)
    ours = seconds.pop("hybrid")
    beside = "".join(
        f"  {rival} {t * 1e3:7.2f} ms {t / ours:5.2f}x" for rival, t in seconds.items()
    )
    print(f"{name:30} hybrid {ours * 1e3:8.2f} ms{beside}", flush=True)


def time_convolutions(rng, rounds):
    formats = {"PyTorch": "contiguous_format", "channels last": "channels_last_3d"}
    for name, (shape, layers) in CASES.items():
        volume = rng.normal(size=shape).astype("float32")
        rivals = {"hybrid": hybrid_steps(volume, layers)}
        if importlib.util.find_spec("torch"):
            rivals |= {rival: torch_steps(volume, layers, form) for rival, form in formats.items()}
        for mode in ("forward", "training"):
            steps = {rival: modes[mode] for rival, modes in rivals.items()}
            report(f"{name}, {mode}", steps, rounds)


def time_dense_predictor(rng, rounds, patch=14, side=25, batch=216):
    net = nn.HybridSequential()
    net.add(nn.Conv3D(16, 3, activation="relu"), nn.MaxPool3D(2))
    net.add(nn.Conv3D(32, 3, activation="relu"), nn.MaxPool3D(2))
    net.add(nn.Dense(32, activation="relu"), nn.Dense(2))
    net.initialize(mx.init.Xavier())
    dense = nn.dense_predictor(net, patch)
    dense.hybridize(strict=True)
    volume = rng.normal(size=(side,) * 3).astype("float32")
    whole = nd.array(volume[None, None])
    # The patches are cut beforehand, and their network is hybridized too.
    patches = sliding_window_view(volume, (patch,) * 3).reshape(-1, batch, 1, *(patch,) * 3)
    batches = list(map(nd.array, patches))

    def slide():
        return nd.concat(*map(net, batches), dim=0)

    np.testing.assert_allclose(
        dense(whole).reshape(2, -1).T.asnumpy(), slide().asnumpy(), atol=1e-4
    )
    steps = {"hybrid": lambda: dense(whole), "sliding": slide}
    report(f"dense_predictor, {side}^3 voxels", steps, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=2)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)
    time_convolutions(rng, rounds)
    time_dense_predictor(rng, rounds)


if __name__ == "__main__":
    main()
