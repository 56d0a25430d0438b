"""Generated pictures of shapes, on which a small detector learns in a minute."""

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import hybrid as mx
from model_zoo.recipes import RECIPES
from model_zoo.training.settings import Settings

SHAPES = ("discs", "squares", "triangles")
FAMILY = "ssd"
SETTINGS: dict[str, Any] = {"backbone": "tiny", "size": (96, 96), "batch_size": 8, "lr": 4e-3}
_SIDE = 192
_STEPS_PER_EPOCH, _HELD_OUT = 100, 60
_TIMED_STEPS = 8


def draw_shapes(
    rng: np.random.Generator,
) -> tuple[Image.Image, list[tuple[int, float, float, float, float]]]:
    """A picture, and for each shape its class, centre and size as fractions of the side."""
    backdrop = Image.fromarray(rng.integers(20, 110, (4, 4, 3), np.uint8))
    picture, labels = backdrop.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC), []
    pen = ImageDraw.Draw(picture)
    for quarter in rng.permutation(4)[: rng.integers(1, 5)]:
        side = rng.uniform(0.2, 0.45)
        x, y = np.add(divmod(quarter, 2), rng.uniform(side, 1 - side, 2)) / 2
        left, top, right, bottom = (np.array([x, y] * 2) + np.repeat([-side, side], 2) / 2) * _SIDE
        kind, colour = int(rng.integers(len(SHAPES))), tuple(rng.integers(110, 256, 3).tolist())
        if SHAPES[kind] == "triangles":
            pen.polygon([(left, bottom), (right, bottom), (x * _SIDE, top)], colour)
        else:
            (pen.ellipse if SHAPES[kind] == "discs" else pen.rectangle)(
                (left, top, right, bottom), colour
            )
        labels.append((kind, x, y, side, side))
    return picture, labels


def write_data(folder: Path, steps: int) -> int:
    """Write a data set in YOLO's format, and return the epochs that make about `steps` steps."""
    rng, per_epoch = np.random.default_rng(0), min(steps, _STEPS_PER_EPOCH)
    counts = {"train": per_epoch * SETTINGS["batch_size"], "val": _HELD_OUT, "test": _HELD_OUT}
    for split, count in counts.items():
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number in range(count):
            picture, rows = draw_shapes(rng)
            picture.save(images / f"{split}{number}.jpg", quality=95)
            np.savetxt(labels / f"{split}{number}.txt", rows, "%g")
    (folder / "classes.txt").write_text("\n".join(SHAPES))
    return -(-steps // per_epoch)


class Timing(NamedTuple):
    losses: list[float]
    seconds: float  # The median of the steps after the first, which compiles.


def time_steps(data: Path, hybridize: bool, ctx: mx.Context) -> Timing:
    """Every call starts from the same weights and sees the same pictures."""
    mx.random.seed(0)
    lesson = RECIPES[FAMILY].prepare(Settings(FAMILY, str(data), **SETTINGS))
    lesson.initialize(ctx)
    lesson.objective.hybridize(hybridize)
    trainer = mx.gluon.Trainer(lesson.net.collect_params(), "sgd", {"learning_rate": 1e-4})
    losses, seconds = [], []
    for step in range(_TIMED_STEPS):
        batch = [mx.nd.array(array, ctx, array.dtype) for array in lesson.batch(step)]
        start = time.perf_counter()
        with mx.autograd.record():
            loss = mx.nd.add_n(*lesson.objective(*batch).values())
        loss.backward()
        trainer.step(1)
        losses.append(float(loss.asscalar()))
        seconds.append(time.perf_counter() - start)
    return Timing(losses, statistics.median(seconds[1:]))
