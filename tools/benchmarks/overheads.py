"""What is not a large network's arithmetic: calls, memory traffic, eager mode and scaling.

    python tools/benchmarks/overheads.py

PyTorch runs beside hybrid where it is installed.
"""

import importlib.util
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kernels import Plausible, load_graph, make_step
from timing import race

import hybrid as mx
from hybrid import nd, nn
from hybrid.compiler.cpu.host import thread_count

HAS_TORCH = importlib.util.find_spec("torch") is not None
Steps = dict[str, Callable[[], object]]


def report(title: str, steps: Steps, unit: str = "ms") -> None:
    seconds = race(steps)
    times = [
        f"{name} {time * {'ms': 1e3, 'us': 1e6}[unit]:.1f} {unit}" for name, time in seconds.items()
    ]
    first, *others = seconds.values()
    ratios = [f"{first / other:.2f}x its time" for other in others[-1:]]
    print(f"{title}: {', '.join(times + ratios)}")


def small_network() -> None:
    net, x = nn.HybridSequential(), nd.ones((1, 64))
    net.add(nn.Dense(64, "relu"), nn.Dense(10))
    net.initialize()
    net.hybridize(strict=True)
    steps: Steps = {"hybrid": lambda: net(x)}
    if not HAS_TORCH:
        return report("A 64-64-10 MLP on one sample", steps, "us")
    import torch

    layers = torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
    peer, sample = torch.nn.Sequential(*layers), torch.ones(1, 64)
    with torch.inference_mode():
        report("A 64-64-10 MLP on one sample", steps | {"PyTorch": lambda: peer(sample)}, "us")


def elementwise_chain() -> None:
    def chain(F, x):  # type: ignore[no-untyped-def]
        y = F.maximum(F.abs(x * 2 + 1) * 0.5 + x, 0.1)
        return F.sigmoid(y * x) * 3 + 1

    block, x = nn.HybridLambda(chain), nd.array(np.linspace(-3, 3, 1 << 24, dtype=np.float32))
    block.hybridize(strict=True)
    parts = [(part.copy(), part) for part in np.array_split(x.asnumpy(), thread_count())]
    with ThreadPoolExecutor(thread_count()) as pool:

        def copy() -> None:
            list(pool.map(lambda pair: np.copyto(*pair), parts))

        report(
            "Ten elementwise operators on 16M values", {"hybrid": lambda: block(x), "copy": copy}
        )


def network(name: str) -> tuple[mx.sym.Symbol, nn.SymbolBlock]:
    graph = load_graph(name)
    net = nn.SymbolBlock(graph, mx.sym.var("data"))
    net.initialize(Plausible())
    return graph, net


def eager_training() -> None:
    (graph, net), image = network("resnet18_v1"), nd.random.normal(shape=(8, 3, 224, 224))
    steps: Steps = {"hybrid": make_step(net, image, train=True)}
    if HAS_TORCH:
        from in_torch import torch_step

        steps["hybrid"]()
        steps["PyTorch"] = torch_step(graph, net, image, train=True)
    report("An eager training step of ResNet-18, batch 8", steps)


def scaling() -> None:
    for name in ("resnet50_v1", "mobilenetv2_1.0", "densenet121"):
        _, net = network(name)
        net.hybridize(strict=True)
        one, ten = (nd.random.normal(shape=(batch, 3, 224, 224)) for batch in (1, 10))
        report(f"{name} at batch 10", {"hybrid": lambda: net(ten), "batch 1": lambda: net(one)})  # noqa: B023
        small, large = net.plan(one), net.plan(ten)
        slack = max(plan.arena_size / plan.most_alive for plan in (small, large))
        print(f"  arena {large.arena_size / small.arena_size:.1f}x, and {slack:.2f}x the least")
    _, net = network("resnet18_v1")
    net.hybridize(strict=True)
    one, ten = (nd.random.normal(shape=(1, 3, side, side)) for side in (224, 708))
    report("resnet18_v1 on 10x the pixels", {"hybrid": lambda: net(ten), "224": lambda: net(one)})
    print(f"  arena {net.plan(ten).arena_size / net.plan(one).arena_size:.1f}x")


if __name__ == "__main__":
    for benchmark in (small_network, elementwise_chain, eager_training, scaling):
        benchmark()
