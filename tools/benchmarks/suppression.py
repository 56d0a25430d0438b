"""The time of `box_nms` on 100,000 boxes, and the share of decoding and NMS in a detector's.

python tools/benchmarks/suppression.py hybrid [RUN PHOTO]    # or mxnet, with a Python that has it
"""

import importlib
import sys
import time
from typing import Any

import numpy as np

BOXES, CLASSES = 100_000, 20


def time_box_nms(mx: Any) -> None:
    rng = np.random.default_rng(0)
    corners, sizes = rng.uniform(0, 1000, (BOXES, 2)), rng.uniform(20, 200, (BOXES, 2))
    columns = rng.integers(CLASSES, size=BOXES), rng.random(BOXES), corners, corners + sizes
    rows = mx.nd.array(np.column_stack(columns)[None])
    for topk in (400, -1):
        times = []
        while len(times) < 5 and sum(times) < 10:
            start = time.perf_counter()
            kept = mx.nd.contrib.box_nms(rows, 0.45, topk=topk, id_index=0).asnumpy()
            times.append(time.perf_counter() - start)
        print(f"topk={topk}: {min(times) * 1e3:.1f} ms, {(kept[..., 0] >= 0).sum()} boxes kept")


def share_of_decoding(run: str, photo: str) -> None:
    import model_zoo
    from hybrid.compiler.profile import profile

    model, runs = model_zoo.load(run), []
    for _ in range(20):
        with profile() as timings:
            model.detect(photo)
        runs.append([timing.seconds for timing in timings])
    seconds, names = np.median(runs, axis=0), [timing.kernel.name for timing in timings]
    # All that does not lead to a convolution, or ride on one.
    needed, decoding = set(), 0.0
    for timing, name, own in reversed(list(zip(timings, names, seconds, strict=True))):
        if name.startswith("conv") or any(x.buffer in needed for _, x in timing.kernel.body.stores):
            needed.update(timing.kernel.buffers)
        else:
            decoding += own
    print(f"{run}: {seconds.sum() * 1e3:.1f} ms, {decoding / seconds.sum():.1%} of it decoding")


if __name__ == "__main__":
    if sys.argv[2:]:
        share_of_decoding(*sys.argv[2:])
    else:
        time_box_nms(importlib.import_module(sys.argv[1]))
