"""Time a network on the CPU, each of its kernels beside its floor, and PyTorch if it is installed.

python tools/benchmarks/kernels.py mobilenetv2_1.0 --batch 8 --train
python tools/benchmarks/kernels.py my-symbol.json --size 416
"""

import collections
import importlib.util
import statistics
from collections.abc import Callable
from typing import Annotated

import numpy as np
import typer
from floors import count_flops, measure_machine
from rich.console import Console
from rich.table import Table
from timing import race

import hybrid as mx
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.profile import profile


class Plausible(mx.init.Initializer):
    """Weights under which activations neither vanish nor explode."""

    def _init_weight(self, name: str, arr: mx.nd.NDArray) -> None:
        spread = np.random.default_rng(0).random(arr.shape, np.float32) * 2 - 1
        arr[:] = 1 if arr.ndim == 1 else spread * np.sqrt(3 / arr[0].size)


def load_graph(model: str) -> mx.sym.Symbol:
    if model.endswith(".json"):
        return mx.sym.load(model)
    return mx.gluon.model_zoo.vision.get_model(model)(mx.sym.var("data"))


def make_step(net: mx.nn.HybridBlock, image: mx.nd.NDArray, train: bool) -> Callable[[], object]:
    if not train:
        return lambda: net(image)
    trainer = mx.gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": 1e-4, "momentum": 0.9}
    )

    def step() -> None:
        with mx.autograd.record():
            outputs = net(image)
            loss = sum(
                y.square().mean() for y in (outputs if isinstance(outputs, list) else [outputs])
            )
        loss.backward()
        trainer.step(1)

    return step


def describe(kernel: Kernel) -> str:
    primitive = kernel.template and kernel.template.primitive
    shape = (kernel.before or kernel.body).shape
    if primitive is None:
        return f"{kernel.name[:40]} {list(shape)}"
    window = primitive.phases[0].window if hasattr(primitive, "phases") else None
    window = window or getattr(primitive, "window", None)
    form = f" {'x'.join(map(str, window.size))}/{window.stride[0]}" if window else ""
    form += f" F{primitive.winograd}" if getattr(primitive, "winograd", 0) else ""
    form += " grouped" if getattr(primitive, "groups", 1) > 1 else ""
    return f"{kernel.name[:24]}{form} {list(kernel.operands[0].shape)} > {list(shape)}"


def kernel_table(step: Callable[[], object], rows: int) -> Table:
    machine, runs = measure_machine(), []
    for _ in range(7):
        with profile() as timings:
            step()
        runs.append(timings)
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(4))
    shared_floor = shared_flops = 0.0
    for timings in zip(*runs[1:], strict=True):
        kernel, seconds = timings[0].kernel, statistics.median(t.seconds for t in timings)
        floor, flops = machine.floor(kernel) + shared_floor, count_flops(kernel) + shared_flops
        if not seconds:  # It runs inside the next kernel's step, as a depthwise before a 1x1 does.
            shared_floor, shared_flops = floor, flops
            continue
        totals[("pair: " if shared_flops else "") + describe(kernel)] += 1, seconds, floor, flops
        shared_floor = shared_flops = 0.0
    ranked = sorted(totals.items(), key=lambda item: item[1][2] - item[1][1])
    title = f"Floors at {machine.flops / 1e9:.0f} GFLOP/s and {machine.bytes / 1e9:.0f} GB/s"
    table = Table("kernel", "count", "ms", "floor", "share", "GFLOP/s", title=title, box=None)
    for name, (count, seconds, floor, flops) in [*ranked[:rows], ("all", sum(totals.values()))]:
        figures = f"{seconds * 1e3:.2f}", f"{floor * 1e3:.2f}", f"{floor / seconds:.0%}"
        table.add_row(name, f"{count:.0f}", *figures, f"{flops / seconds / 1e9:.0f}")
    return table


def main(
    model: Annotated[str, typer.Argument(help="A name in gluon.model_zoo, or a symbol's JSON.")],
    batch: int = 1,
    size: int = 224,
    train: bool = False,
    tune: bool = False,
    eager: Annotated[bool, typer.Option(help="Do not hybridize.")] = False,
    rows: Annotated[int, typer.Option(help="Kernels to list, the largest loss first.")] = 20,
) -> None:
    graph, console = load_graph(model), Console(markup=False, width=140)
    net = mx.gluon.SymbolBlock(graph, mx.sym.var("data"))
    net.initialize(Plausible())
    net.hybridize(not eager, strict=True, tune=tune)
    image = mx.nd.random.normal(shape=(batch, 3, size, size))
    steps = {"hybrid": make_step(net, image, train)}
    steps["hybrid"]()
    if rows:
        console.print(kernel_table(steps["hybrid"], rows))
    if importlib.util.find_spec("torch"):
        from in_torch import torch_step

        try:
            steps["PyTorch"] = torch_step(graph, net, image, train)
        except NotImplementedError as lacking:
            console.print(f"PyTorch is left out: in_torch.py lacks {lacking}")
    for name, seconds in race(steps, rounds=3).items():
        console.print(f"{name}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    typer.run(main)
