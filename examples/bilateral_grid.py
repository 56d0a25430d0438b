"""Learn a local tone adjustment as HDRNet does, beside one colour transform for the whole picture.

    python examples/bilateral_grid.py [--steps 400] [--size 128] [--out bilateral_grid.png]

The pictures are drawn at random. The adjustment lifts shadows, most in dark surroundings.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import hybrid as mx
from hybrid import autograd, gluon, nd
from hybrid.gluon import nn

BATCH, THUMBNAIL = 8, 16


class Enhancer(nn.HybridBlock):
    """Predicts a grid of colour transforms from a thumbnail, and applies it at full size."""

    def __init__(self, depth, cells):
        super().__init__()
        self.depth, self.cells = depth, cells
        self.coefficients = nn.HybridSequential()
        self.coefficients.add(
            nn.Conv2D(16, 3, strides=2, padding=1, activation="relu"),
            nn.Conv2D(16, 3, padding=1, activation="relu"),
            nn.Conv2D(12 * depth, 1, weight_initializer="zeros"),
        )
        self.guide = nn.Conv2D(1, 1, weight_initializer=mx.init.Constant(1 / 3))
        self.transform = nn.BilateralSliceApply()

    def hybrid_forward(self, F, image):
        features = self.coefficients(F.contrib.AdaptiveAvgPooling2D(image, THUMBNAIL))
        cells = F.contrib.AdaptiveAvgPooling2D(features, self.cells)
        grid = F.reshape(cells, shape=(0, -4, 12, self.depth, -2))
        return image + self.transform(grid, self.guide(image), image)


def pictures(count, size, rng):
    """Coloured discs under uneven light, and the same adjusted."""
    y, x = np.mgrid[:size, :size] / size
    images = np.ones((count, 3, size, size)) * rng.random((count, 3, 1, 1))
    for row, column, radius in rng.random((12, 3, count, 1, 1, 1)):
        is_inside = (y - row) ** 2 + (x - column) ** 2 < (0.05 + radius / 5) ** 2
        images = np.where(is_inside, rng.random((count, 3, 1, 1)), images)
    down, across = rng.uniform(-0.5, 0.5, (2, count, 1, 1, 1))
    images = nd.array(images * (0.5 + down * (y - 0.5) + across * (x - 0.5)))
    brightness = images.mean(axis=1, keepdims=True)
    surroundings = nd.contrib.AdaptiveAvgPooling2D(brightness, 4)
    surroundings = nd.contrib.BilinearResize2D(surroundings, height=size, width=size)
    return images, images * (brightness + 0.01) ** (surroundings - 0.7) / 1.2


def train(net, images, targets, steps):
    net.initialize(mx.init.Xavier())
    l2 = gluon.loss.L2Loss()
    net.hybridize()
    l2.hybridize()
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=0.01)
    options = {"learning_rate": schedule.base_lr, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)
    for _ in range(steps):
        chosen = nd.random.randint(0, len(images), BATCH)
        with autograd.record():
            loss = l2(net(nd.gather(images, chosen)), nd.gather(targets, chosen))
        loss.backward()
        trainer.step(BATCH)
    return net


def draw(columns, path):
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    for row, panels in enumerate(figure.subplots(2, len(columns))):
        for axes, (name, images) in zip(panels, columns.items(), strict=True):
            axes.imshow(images[row].asnumpy().transpose(1, 2, 0).clip(0, 1))
            axes.set(title=name, xticks=[], yticks=[])
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=128, help="of the held-out pictures")
    parser.add_argument("--out", default="bilateral_grid.png")
    args = parser.parse_args(argv)
    mx.random.seed(0)
    rng = np.random.default_rng(0)
    training, (images, targets) = pictures(256, 32, rng), pictures(16, args.size, rng)

    columns, scores = {"input": images, "wanted": targets}, {}
    for name, depth, cells in (("one transform", 1, 1), ("bilateral grid", 8, 8)):
        columns[name] = train(Enhancer(depth, cells), *training, args.steps)(images)
        scores[name] = -10 * np.log10(nd.square(columns[name] - targets).mean().asscalar())
        print(f"{name}: {scores[name]:.1f} dB")
    draw(columns, args.out)
    return scores


if __name__ == "__main__":
    main()
