"""Train both ladders with their default settings, and compare each with its baseline.

python tools/benchmarks/ladders.py MNIST_FOLDER [--backbone conv] [--seed N]
"""

import argparse
import math
import tempfile
import time

import numpy as np

import hybrid as mx
import model_zoo
from model_zoo.ladder.data import ImageSource
from model_zoo.recipes.ladder import RECIPES
from model_zoo.training.settings import Settings

_BASELINE_STEPS = 600  # On 100 labels its loss is flat well before this.


def labels_alone(data, backbone, seed):
    """The test error of the ladder's encoder, with its noise and labels, and no decoder."""
    recipe = RECIPES["ladder"]
    lesson = recipe.prepare(Settings("ladder", data, backbone=backbone, seed=seed))
    mx.random.seed(seed)
    lesson.initialize(mx.cpu())
    lesson.net.hybridize()
    trainer = mx.gluon.Trainer(lesson.net.encoder.collect_params(), "adam")
    errors = []
    for step in range(_BASELINE_STEPS):
        decay = (1 + math.cos(math.pi * step / _BASELINE_STEPS)) / 2
        trainer.set_learning_rate(lesson.settings.lr * decay)
        x, labels, _ = map(mx.nd.array, lesson.batch(step))
        with mx.autograd.record():
            loss = lesson.net(x, labels)
        loss.backward()
        trainer.step(1)
        if (step + 1) % 50 == 0:
            test = recipe.evaluate(lesson.net, lesson.design, data, "test", None)
            errors.append((lesson.validate()["error"], test["error"]))
    return min(errors, key=lambda pair: pair[0])[1]  # Chosen by validation, as a run's weights are.


def pca(data, code_size):
    """The mean squared error of the test pixels, from components of the training images."""
    source = ImageSource(data)
    train, test = (
        images.floats().reshape(len(images), -1).astype(np.float64)
        for images in (source.train_and_val()[0], source.read("test"))
    )
    components = np.linalg.eigh(np.cov(train.T))[1][:, -code_size:]
    centred = test - train.mean(axis=0)
    return np.mean((centred @ components @ components.T - centred) ** 2)


def trained(family, data, **settings):
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        model = model_zoo.train(family, data, f"{folder}/run", ctx=mx.cpu(), **settings)
    seconds = time.monotonic() - start
    score = model.evaluate(data, "test")[RECIPES[family].metric]
    print(f"{family}: {score:.4f} after {seconds:.0f} s", flush=True)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder with a training and a test split")
    parser.add_argument("--backbone", choices=["dense", "conv"], default="dense")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())

    trained("ladder", **options)
    print(f"  its encoder on the labels alone: {labels_alone(**options):.4f}", flush=True)
    model = trained("ladder_autoencoder", **options)
    code_size = model.net(mx.nd.zeros((1, *model.design["shape"])))[1].size
    print(f"  PCA with {code_size} components: {pca(options['data'], code_size):.4f}")


if __name__ == "__main__":
    main()
