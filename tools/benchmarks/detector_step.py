"""Time YOLOv3's training step on `gpu(0)`: the upload, targets, losses, gradients and Adam."""

import argparse
import math
import os
import sys
import time

import numpy as np

import hybrid as mx
import model_zoo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=("fp32", "tf32", "fp16"), default="fp32")
    parser.add_argument("--backbone", default="resnet18_v1b")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    os.environ["HYBRID_TF32"] = str(int(options.precision == "tf32"))
    amp, ctx, batch, size = mx.contrib.amp, mx.gpu(), options.batch, options.size
    is_mixed = options.precision == "fp16"
    if is_mixed:
        amp.init()

    mx.random.seed(0)
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, size / 2, (batch, 8, 2))
    boxes = np.dstack([corners, corners + rng.uniform(size / 8, size / 2, corners.shape)])
    images, ids = rng.normal(size=(batch, 3, size, size)), rng.integers(2, size=(batch, 8, 1))
    on_host = [mx.nd.array(x) for x in (images, boxes, ids)]
    net = model_zoo.get_model(
        "yolo3", classes=["cat", "dog"], backbone=options.backbone, pretrained_base=False
    )
    net.initialize(ctx=ctx)
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-3})
    if is_mixed:
        amp.init_trainer(trainer)

    def step() -> mx.nd.NDArray:
        arrays = [x.as_in_context(ctx) for x in on_host]
        with mx.autograd.record():
            loss = mx.nd.add_n(*net(*arrays))
            if is_mixed:
                with amp.scale_loss(loss, trainer) as scaled:
                    scaled.backward()
            else:
                loss.backward()
        trainer.step(batch)
        return loss

    first = step().mean().asscalar()
    # The scale starts too high, and the optimizer's kernel is built at the first step taken.
    for _ in range(options.steps):
        step()
    mx.nd.waitall()
    start = time.perf_counter()
    losses = [step() for _ in range(options.steps)]
    mx.nd.waitall()
    milliseconds = (time.perf_counter() - start) / options.steps * 1000
    last = losses[-1].mean().asscalar()
    if not (math.isfinite(last) and last < first):
        sys.exit(f"the loss went from {first:.4g} to {last:.4g}")
    print(
        f"{milliseconds:.2f} ms, yolo3 on {options.backbone}, batch {batch} at {size}: "
        f"the loss fell from {first:.4g} to {last:.4g}"
    )


if __name__ == "__main__":
    main()
