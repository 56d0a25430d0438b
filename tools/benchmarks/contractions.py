"""Time real and complex contractions, hybridized and eager, beside PyTorch eager.

python tools/benchmarks/contractions.py
python tools/benchmarks/contractions.py --only attention --dtypes float64,complex128 --train
"""

import statistics
import time
from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
import typer
from rich.console import Console
from rich.table import Table

import hybrid as mx
from hybrid.compiler.cpu.host import thread_count

Step = Callable[[], object]

CASES: dict[str, tuple[str, dict[str, int]]] = {
    "square 128": ("ij,jk->ik", {"ijk": 128}),
    "square 512": ("ij,jk->ik", {"ijk": 512}),
    "square 1024": ("ij,jk->ik", {"ijk": 1024}),
    "both transposed": ("ji,kj->ik", {"ijk": 512}),
    "batch of 64x64": ("bij,bjk->bik", {"b": 64, "ijk": 64}),
    "batch of 8x8": ("bij,bjk->bik", {"b": 4096, "ijk": 8}),
    "matrix by vector": ("ij,j->i", {"ij": 1024}),
    "tensordot": ("aibj,jcid->abcd", {"abcdij": 20}),
    "attention scores": ("bqhc,bkhc->bhqk", {"b": 4, "h": 8, "qk": 128, "c": 64}),
    "attention values": ("bhqk,bkhc->bqhc", {"b": 4, "h": 8, "qk": 128, "c": 64}),
    "Kraus operators": ("kij,bjl,kml->bim", {"k": 4, "b": 256, "ijlm": 16}),
    "gate on a state": ("ij,ajb->aib", {"ij": 4, "ab": 256}),
    "two MPS sites": ("aib,bjc,klij->aklc", {"abc": 128, "ijkl": 2}),
}
_ROUNDS, _BURST_SECONDS = 5, 0.04


def race(steps: dict[str, Step], clock: Callable[[], float]) -> dict[str, float]:
    """As `timing.race`, in bursts short enough for this many cases."""
    best = dict.fromkeys(steps, np.inf)
    for _ in range(_ROUNDS):
        for name, step in steps.items():
            time.sleep(_BURST_SECONDS)  # The last rival's threads may still spin.
            times, end = [], clock() + _BURST_SECONDS
            while len(times) < 3 or clock() < end:
                start = clock()
                step()
                times.append(clock() - start)
            best[name] = min(best[name], statistics.median(times))
    return best


def operands_of(subscripts: str, sizes: dict[str, int], dtype: np.dtype) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    size_of = {letter: size for letters, size in sizes.items() for letter in letters}
    shapes = [[size_of[x] for x in term] for term in subscripts.partition("->")[0].split(",")]
    drawn = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes]
    return [(x if dtype.kind == "c" else x.real).astype(dtype) for x in drawn]


def hybrid_step(subscripts: str, operands: list[np.ndarray], hybridize: bool, train: bool) -> Step:
    block = mx.nn.HybridLambda(lambda F, *arrays: F.einsum(subscripts, *arrays))
    block.hybridize(hybridize, strict=True)
    arrays = [mx.nd.array(x, dtype=x.dtype) for x in operands]
    if not train:
        return lambda: block(*arrays)
    seed = mx.nd.ones_like(block(*arrays))
    for array in arrays:
        array.attach_grad()

    def step() -> object:
        with mx.autograd.record():
            result = block(*arrays)
        result.backward(seed)
        return arrays[0].grad

    return step


def torch_step(subscripts: str, operands: list[np.ndarray], train: bool) -> Step:
    """Its result is left in whatever layout suits it, where hybrid's is row-major."""
    tensors = [torch.tensor(x, requires_grad=train) for x in operands]
    if not train:
        return lambda: torch.einsum(subscripts, *tensors)
    seed = torch.ones_like(torch.einsum(subscripts, *tensors))
    return lambda: torch.autograd.grad(torch.einsum(subscripts, *tensors), tensors, seed)[0]


def main(
    dtypes: str = "float32,complex64",
    only: Annotated[str, typer.Option(help="Cases with one of these words in their name.")] = "",
    train: Annotated[bool, typer.Option(help="Time the backward pass too.")] = False,
    eager: Annotated[bool, typer.Option(help="Time hybrid without hybridize() too.")] = False,
    cpu_time: Annotated[bool, typer.Option(help="For one thread on a busy machine.")] = False,
) -> None:
    torch.set_num_threads(thread_count())
    rivals = ["PyTorch", "hybridized", *["eager"] * eager]
    table = Table("case", "type", *(f"{name}, ms" for name in rivals), "speed-up", box=None)
    for dtype in map(np.dtype, dtypes.split(",")):
        ratios = []
        for case, (subscripts, sizes) in CASES.items():
            if not any(word in case for word in only.split(",")):
                continue
            operands = operands_of(subscripts, sizes, dtype)
            steps = {"PyTorch": torch_step(subscripts, operands, train)}
            expected = steps["PyTorch"]().resolve_conj().numpy()
            for name in rivals[1:]:
                steps[name] = hybrid_step(subscripts, operands, name != "eager", train)
                error = np.abs(steps[name]().asnumpy() - expected).max()
                assert error <= 1e-4 * np.abs(expected).max(), f"{case}: {name} is off by {error}"
            seconds = race(steps, time.process_time if cpu_time else time.perf_counter)
            ratios.append(seconds["PyTorch"] / seconds["hybridized"])
            times = (f"{seconds[name] * 1e3:.3f}" for name in rivals)
            table.add_row(case, dtype.name, *times, f"{ratios[-1]:.2f}")
        mean = statistics.geometric_mean(ratios)
        table.add_row("geometric mean", dtype.name, *[""] * len(rivals), f"{mean:.2f}")
    Console(markup=False, width=120).print(table)


if __name__ == "__main__":
    typer.run(main)
