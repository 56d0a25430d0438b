"""Bilateral slicing, forward and backward, beside PyTorch's eager `grid_sample`.

python tools/benchmarks/bilateral_slice.py [--size 1024] [--batch 1] [--kernels]
"""

import argparse

import numpy as np
import torch
from timing import race

from hybrid import autograd, nd, nn
from hybrid.compiler.cpu.host import thread_count
from hybrid.compiler.profile import profile

GRID = (12, 8, 16, 16)  # HDRNet's: a 3x4 colour matrix at 8 levels in 16x16 cells.


def in_hybrid(grid, guide, head):
    block = nn.HybridLambda(lambda F, grid, guide: F.bilateral_slice(grid, guide))
    block.hybridize(strict=True)
    grid, guide, head = map(nd.array, (grid, guide, head))
    grid.attach_grad()
    guide.attach_grad()

    def step():
        with autograd.record():
            sliced = block(grid, guide)
        sliced.backward(head)
        return sliced, grid.grad, guide.grad

    return step


def in_torch(grid, guide, head):
    grid, guide = (torch.tensor(x, requires_grad=True) for x in (grid, guide))
    head, (batch, size, _) = torch.tensor(head), guide.shape
    centres = (torch.arange(size) + 0.5) * 2 / size - 1
    y, x = (at.expand(batch, size, size) for at in torch.meshgrid(centres, centres, indexing="ij"))

    def step():
        places = torch.stack([x, y, guide * 2 - 1], dim=-1)[:, None]
        sliced = torch.nn.functional.grid_sample(
            grid, places, padding_mode="border", align_corners=False
        ).squeeze(2)
        return sliced, *torch.autograd.grad(sliced, (grid, guide), head)

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--kernels", action="store_true", help="also time each of our kernels")
    args = parser.parse_args()
    torch.set_num_threads(thread_count())
    rng, pixels = np.random.default_rng(0), (args.size, args.size)
    grid = rng.standard_normal((args.batch, *GRID), np.float32)
    head = rng.standard_normal((args.batch, GRID[0], *pixels), np.float32)
    waves = np.sin(np.linspace(0, 9, args.size))
    guides = {
        "smooth": np.tile(0.5 + np.outer(waves, waves) / 2, (args.batch, 1, 1)),
        "random": rng.random((args.batch, *pixels)),
    }
    print(f"grid {grid.shape}, guide {args.size}x{args.size}, {thread_count()} threads")
    for name, guide in guides.items():
        operands = grid, guide.astype(np.float32), head
        steps = {"hybrid": in_hybrid(*operands), "PyTorch": in_torch(*operands)}
        for ours, theirs in zip(steps["hybrid"](), steps["PyTorch"](), strict=True):
            errors = np.abs(ours.asnumpy() - theirs.detach().numpy())
            # Rounding may put a pixel on the other side of a cell's centre, where the slope jumps.
            assert np.mean(errors > 1e-4 * theirs.abs().max().item()) < 1e-4
        ours, theirs = race(steps, rounds=3).values()
        times = f"hybrid {ours * 1e3:.1f} ms, PyTorch {theirs * 1e3:.1f} ms"
        print(f"{name} guide: {times}, {theirs / ours:.1f}x")
    if args.kernels:
        with profile() as timings:
            steps["hybrid"]()
        for timing in timings:
            print(f"{timing.seconds * 1e3:6.2f} ms  {timing.kernel}")


if __name__ == "__main__":
    main()
