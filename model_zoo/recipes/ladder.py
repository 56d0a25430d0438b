"""Training the two ladder networks on small images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.datasets import DataError
from model_zoo.ladder import ladder, ladder_autoencoder
from model_zoo.ladder.data import Images, ImageSource
from model_zoo.ladder.layers import BACKBONES
from model_zoo.ladder.pictures import side_by_side
from model_zoo.training.recipe import Design, Lesson, Recipe
from model_zoo.training.settings import RunError, Settings

_BATCH_SIZE = 100
_LABELS = 100
# The default epochs come to about this many steps, within the bounds below.
_STEPS = {"dense": 2700, "conv": 1350}
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 200
_PICTURED = 36
_MOST_VALUES = 3 * 128 * 128  # In an image. Dense layers have up to 1,000 weights for each.


def _beside(net: nn.HybridBlock, array: np.ndarray) -> mx.nd.NDArray:
    """The array on the network's device."""
    return mx.nd.array(array, next(iter(net.collect_params().values())).list_ctx()[0])


def _batches(net: nn.HybridBlock, images: Images) -> Iterator[mx.nd.NDArray]:
    for start in range(0, len(images), _BATCH_SIZE):
        yield _beside(net, images.take(slice(start, start + _BATCH_SIZE)).floats())


def _shuffled(images: Images, batch_size: int, step: int, *key: int) -> Images:
    """The batch for a step, from one shuffle after another. Every batch is full."""
    size = min(batch_size, len(images))
    epoch, index = divmod(step, len(images) // size)
    order = np.random.default_rng([*key, epoch]).permutation(len(images))
    return images.take(order[index * size : (index + 1) * size])


class _Lesson(ABC):
    """What the two have in common: data, defaults and first weights."""

    net: nn.HybridBlock
    objective: nn.HybridBlock

    def __init__(self, recipe: "_Recipe", settings: Settings, design: Design | None) -> None:
        settings.refuse("images", "pretrained")
        if settings.backbone not in (None, *BACKBONES):
            raise RunError(
                f"the backbone of {settings.family} is {' or '.join(BACKBONES)}, "
                f"got {settings.backbone!r}"
            )
        _check_shape((1, *(settings.size or ())))
        form = (settings.size,) if design is None else (design["shape"][1:], design["shape"][0])
        self.train, self.val = ImageSource(settings.data).train_and_val(*form)
        if not len(self.val):
            raise DataError(f"{settings.data} has too few images to hold any out for validation")
        shape = self.train.pixels.shape[1:]
        _check_shape(shape)
        self._batch_size = min(settings.batch_size or _BATCH_SIZE, len(self.train))
        self.steps_per_epoch = len(self.train) // self._batch_size
        backbone = settings.backbone or "dense"
        epochs = math.ceil(_STEPS[backbone] / self.steps_per_epoch)
        self.settings = settings.with_defaults(
            backbone=backbone,
            size=shape[1:],
            batch_size=self._batch_size,
            epochs=min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
            lr=recipe.lr,
        )
        self.design = design or {
            "backbone": backbone,
            "shape": list(shape),
            "classes": list(self.train.classes),
            "trained_on": self.train.checksum(),
        }
        self._recipe, self._seed = recipe, self.settings.seed or 0

    def initialize(self, ctx: mx.Context) -> None:
        self.net.initialize(mx.init.Xavier("gaussian", "in", 1), ctx)

    def validate(self) -> dict[str, float]:
        return self._recipe.score(self.net, self.design, self.val, self.settings.data)

    @abstractmethod
    def _reconstruct(self, x: mx.nd.NDArray) -> Any: ...

    def picture(self) -> Image.Image:
        # A ladder's decoder normalizes over the batch, so it gets batches like those it learnt on.
        size, inputs, outputs = min(self._batch_size, len(self.val)), [], []
        for step in range(math.ceil(min(_PICTURED, len(self.val)) / size)):
            inputs.append(_shuffled(self.val, size, step).floats())
            outputs.append(self._reconstruct(_beside(self.net, inputs[-1])).asnumpy())
        return side_by_side(*(np.concatenate(part)[:_PICTURED] for part in (inputs, outputs)))


def _check_shape(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise RunError(
            f"a ladder takes images of at most {_MOST_VALUES:,} values, as 128x128 in colour has, "
            f"but these would have {math.prod(shape):,}. Give a smaller --size"
        )


class _Recipe(ABC):
    metric: str
    lr: float
    higher_is_better = False
    weight_decay = 0.0

    @abstractmethod
    def build(self, design: Design) -> nn.HybridBlock: ...

    @abstractmethod
    def score(
        self, net: nn.HybridBlock, design: Design, images: Images, data: str
    ) -> dict[str, float]:
        """The metric on `images`. `data` is where they are from."""

    def evaluate(
        self, net: nn.HybridBlock, design: Design, data: str, split: str | None, images: str | None
    ) -> dict[str, Any]:
        if images is not None:
            raise RunError("a ladder has no setting --images")
        chosen = ImageSource(data).to_evaluate(split, design["shape"], design["trained_on"])
        if not len(chosen):
            raise DataError(f"{data} has too few images to hold any out for validation")
        return self.score(net, design, chosen, data)


class _Reconstruction(nn.HybridBlock):
    def __init__(self, net: nn.HybridBlock) -> None:
        super().__init__()
        self.net = net

    def hybrid_forward(self, F: Any, x: Any) -> dict[str, Any]:
        return {"pixels": F.mean(F.square(self.net(x)[0] - x))}


class _AutoencoderLesson(_Lesson):
    def __init__(self, recipe: _Recipe, settings: Settings, design: Design | None) -> None:
        settings.refuse("labels")
        super().__init__(recipe, settings, design)
        self.net = recipe.build(self.design)
        self.objective = _Reconstruction(self.net)

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        return (_shuffled(self.train, self._batch_size, step, self._seed, 0).floats(),)

    def _reconstruct(self, x: mx.nd.NDArray) -> Any:
        return self.net(x)[0]


class AutoencoderRecipe(_Recipe):
    """Minimizes the mean squared error of the pixels."""

    metric, lr = "reconstruction", 3e-3

    def prepare(self, settings: Settings, design: Design | None = None) -> Lesson:
        return _AutoencoderLesson(self, settings, design)

    def build(self, design: Design) -> nn.HybridBlock:
        return ladder_autoencoder(design["backbone"], design["shape"])

    def score(
        self, net: nn.HybridBlock, design: Design, images: Images, data: str
    ) -> dict[str, float]:
        errors = (((net(x)[0] - x) ** 2).sum().asscalar() for x in _batches(net, images))
        return {self.metric: sum(map(float, errors)) / images.pixels.size}


class _SemiSupervised(nn.HybridBlock):
    def __init__(self, net: nn.HybridBlock) -> None:
        super().__init__()
        self.net = net

    def hybrid_forward(self, F: Any, x: Any, labels: Any, unlabelled: Any) -> dict[str, Any]:
        cross_entropy, costs, _ = self.net(x, labels, unlabelled)
        levels = {f"denoising{level}": costs[level] for level in range(costs.shape[0])}
        return {"class": cross_entropy, **levels}


class _LadderLesson(_Lesson):
    def __init__(self, recipe: _Recipe, settings: Settings, design: Design | None) -> None:
        super().__init__(recipe, settings, design)
        classes, available = len(self.train.classes), len(self.train.labelled())
        if classes < 2:
            raise DataError(
                f"ladder needs labels of two classes or more, but {settings.data} has {classes}. "
                "Give each class a subfolder, or put MNIST's label files beside its images"
            )
        self.settings = self.settings.with_defaults(labels=min(max(_LABELS, classes), available))
        if not classes <= (labels := self.settings.labels or 0) <= available:
            raise RunError(
                f"--labels must lie between {classes}, one for each class, and the {available} "
                f"labelled training images of {settings.data}, got {labels}"
            )
        _known_labels(self.val, self.design, settings.data)  # Fails now, not after an epoch.
        self._labelled = self.train.balanced(labels, self._seed)
        self.net = recipe.build(self.design)
        self.objective = _SemiSupervised(self.net)

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        unlabelled = _shuffled(self.train, self._batch_size, step, self._seed, 0)
        labelled = _shuffled(self._labelled, self._batch_size, step, self._seed, 1)
        return labelled.floats(), labelled.labels.astype(np.float32), unlabelled.floats()

    def _reconstruct(self, x: mx.nd.NDArray) -> Any:
        return self.net(x, mx.nd.zeros(len(x), x.context), x)[2]  # Labels do not reach the decoder.


def _known_labels(images: Images, design: Design, data: str) -> np.ndarray:
    """The network's class for each labelled image, matched by name."""
    if not len(images.labelled()):
        raise DataError(f"{data} has no labelled images to measure the error on")
    index = {name.casefold(): i for i, name in enumerate(design["classes"])}
    index |= {name: i for i, name in enumerate(design["classes"])}
    known = [index.get(name, index.get(name.casefold())) for name in images.classes]
    if None in known:
        raise DataError(
            f"{data} has the class {images.classes[known.index(None)]!r}, but the network's are "
            f"{', '.join(design['classes'])}"
        )
    labels: np.ndarray = np.array(known)[images.labelled().labels]
    return labels


class LadderRecipe(_Recipe):
    """Each step takes a batch of the images that keep their labels, and a batch of all of them."""

    metric, lr = "error", 1e-2

    def prepare(self, settings: Settings, design: Design | None = None) -> Lesson:
        return _LadderLesson(self, settings, design)

    def build(self, design: Design) -> nn.HybridBlock:
        return ladder(design["backbone"], design["shape"], len(design["classes"]))

    def score(
        self, net: nn.HybridBlock, design: Design, images: Images, data: str
    ) -> dict[str, float]:
        labels = _known_labels(images, design, data)
        scores = [net(x).asnumpy() for x in _batches(net, images.labelled())]
        return {self.metric: float(np.mean(np.concatenate(scores).argmax(axis=1) != labels))}


RECIPES: dict[str, Recipe] = {"ladder": LadderRecipe(), "ladder_autoencoder": AutoencoderRecipe()}
