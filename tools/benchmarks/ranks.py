"""Time ResNet-18's training step in one process of one thread, and in several ranks of one each.

The whole batch is the same in both. `--torch PYTHON` times PyTorch's DistributedDataParallel too.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hybrid as mx
from hybrid import distributed, gluon

Step = Callable[[], object]


def _our_step(images: np.ndarray, labels: np.ndarray, whole: int) -> Step:
    net, loss = gluon.model_zoo.vision.resnet18_v1(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Xavier())
    net.hybridize(strict=True)
    options = {"learning_rate": 0.01, "momentum": 0.9}
    trainer = gluon.Trainer(net.collect_params(), "sgd", options, kvstore="dist_sync")
    x, y = mx.nd.array(images), mx.nd.array(labels)

    def step() -> None:
        with mx.autograd.record():
            losses = loss(net(x), y)
        losses.backward()
        trainer.step(whole)

    return step


def _torch_step(images: np.ndarray, labels: np.ndarray, meeting: str) -> Step:
    import torch
    from torch import nn

    def unit(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Residual(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            first = unit(inputs, outputs, 3, outputs // inputs)
            self.body = nn.Sequential(first, nn.ReLU(True), unit(outputs, outputs, 3, 1))
            self.skip = nn.Identity() if inputs == outputs else unit(inputs, outputs, 1, 2)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.relu_(self.body(x) + self.skip(x))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    net: nn.Module = nn.Sequential(
        *(unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)),
        *map(Residual, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)),
    ).to(memory_format=torch.channels_last)
    if distributed.size() > 1:
        place = {"rank": distributed.rank(), "world_size": distributed.size()}
        torch.distributed.init_process_group("gloo", Path(meeting).as_uri(), **place)
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9)
    x = torch.tensor(images).contiguous(memory_format=torch.channels_last)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x), torch.tensor(labels)).backward()
        optimizer.step()

    return step


def _be_a_rank(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    images = rng.standard_normal((options.batch, 3, options.size, options.size), np.float32)
    own = distributed.shard(images), distributed.shard(rng.integers(1000, size=options.batch))
    is_ours = options.library == "hybrid"
    step = _our_step(*own, options.batch) if is_ours else _torch_step(*own, options.meeting)
    seconds = []
    for _ in range(2 + options.steps):  # The first compiles, and the second finds its memory.
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    slowest = max(distributed.gather(statistics.median(seconds[2:])))
    if distributed.rank() == 0:
        print(slowest)


def _seconds(python: str, library: str, ranks: int) -> float:
    mpiexec = Path(sys.executable).with_name("mpiexec")
    settings = {"HYBRID_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    settings["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    with tempfile.TemporaryDirectory() as folder:
        own = ["--library", library, "--meeting", f"{folder}/meeting"]
        command = [mpiexec, "-n", str(ranks), python, __file__, *sys.argv[1:], *own]
        return float(subprocess.check_output(command, env=os.environ | settings).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=32, help="on all ranks together")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--torch", metavar="PYTHON", help="one that imports torch and hybrid")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    parser.add_argument("--meeting", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        return _be_a_rank(options)
    print(f"ResNet-18, SGD with momentum, batch {options.batch} at {options.size}")
    for library, python in {"hybrid": sys.executable, "torch": options.torch}.items():
        if python:
            one, many = (_seconds(python, library, ranks) for ranks in (1, options.ranks))
            print(
                f"{library:6}  1 rank {one * 1000:.0f} ms  {options.ranks} ranks "
                f"{many * 1000:.0f} ms  {one / many:.2f}x"
            )


if __name__ == "__main__":
    main()
