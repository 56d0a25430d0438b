"""Train a 3-D patch classifier to tell balls from rods, then label a whole volume in one pass.

python examples/dense_prediction.py [--steps 300] [--out dense_prediction.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

import hybrid as mx
from hybrid import autograd, gluon, nd, nn

SIDE, PATCH, BATCH, CLASSES = 40, 14, 48, 3


def make_volume(rng):
    """Noisy voxels and their labels: 1 in balls and 2 in rods, which are equally bright."""
    grid, labels = np.indices((SIDE,) * 3), np.zeros((SIDE,) * 3, int)
    for label, radius, count in ((2, 1.8, 14), (1, 4.5, 12)):
        for _ in range(count):
            squares = (grid - rng.uniform(0, SIDE, (3, 1, 1, 1))) ** 2
            if label == 2:
                squares[rng.integers(3)] = 0
            labels[squares.sum(axis=0) < radius**2] = label
    return np.float32((labels > 0) + rng.normal(0, 0.5, labels.shape)), labels


def patch_classifier():
    net = nn.HybridSequential()
    net.add(nn.Conv3D(16, 3, activation="elu"), nn.MaxPool3D(2))
    net.add(nn.Conv3D(16, 3, activation="elu"), nn.AvgPool3D(2))
    net.add(nn.Dense(64, activation="maxout"), nn.Dense(CLASSES))
    return net


def train(net, steps, rng, ctx):
    volumes, labels = map(np.stack, zip(*(make_volume(rng) for _ in range(4)), strict=True))
    margins = [(0, 0)] + [((PATCH - 1) // 2, PATCH // 2)] * 3
    patches = sliding_window_view(np.pad(volumes, margins), (PATCH,) * 3, axis=(1, 2, 3))
    by_class = [np.argwhere(labels == label) for label in range(CLASSES)]
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=5e-3)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    for step in range(1, steps + 1):
        at = tuple(np.concatenate([rng.choice(own, BATCH // CLASSES) for own in by_class]).T)
        x, y = nd.array(patches[at][:, None], ctx), nd.array(labels[at], ctx)
        with autograd.record():
            loss = cross_entropy(net(x), y)
        loss.backward()
        trainer.step(BATCH)
        if step % 100 == 0:
            print(f"step {step} of {steps}  loss {loss.mean().asscalar():.3f}")


def draw(volume, labels, predicted, path):
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    plane = (labels > 0).sum(axis=(1, 2)).argmax()
    panels = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    panels[0].imshow(volume[plane], cmap="gray")
    panels[0].set_title(f"plane {plane}")
    for panel, title, shown in zip(
        panels[1:], ("truth", "predicted"), (labels, predicted), strict=True
    ):
        panel.imshow(shown[plane], vmin=0, vmax=CLASSES - 1)
        panel.set_title(title)
    figure.savefig(path)


def mean_recall(predicted, labels):
    return np.mean([np.mean(predicted[labels == label] == label) for label in range(CLASSES)])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", default="dense_prediction.png")
    args = parser.parse_args(argv)
    ctx, rng = mx.gpu() if mx.num_gpus() else mx.cpu(), np.random.default_rng(0)
    mx.random.seed(0)

    net = patch_classifier()
    net.initialize(mx.init.Xavier(), ctx=ctx)
    net.hybridize(strict=True)
    train(net, args.steps, rng, ctx)

    dense = nn.dense_predictor(net, PATCH, padding="same")
    dense.hybridize(strict=True)
    volume, labels = make_volume(rng)
    predicted = dense(nd.array(volume[None, None], ctx))[0].argmax(axis=0).asnumpy()
    draw(volume, labels, predicted, args.out)
    thresholded = max(mean_recall(label * (volume > 0.5), labels) for label in (1, 2))
    print(f"wrote {args.out}. Mean recall of the three classes on a new volume:")
    print(f"  a threshold  {thresholded:.3f}")
    print(f"  the network  {mean_recall(predicted, labels):.3f}")


if __name__ == "__main__":
    main()
