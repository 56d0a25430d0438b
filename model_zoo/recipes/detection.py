"""What the detectors' recipes share: data, the choice of image size, validation and pictures."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.backbones import get_backbone_list, has_weights
from model_zoo.datasets import DataError, DetectionData, open_detection
from model_zoo.detection.augmentation import Augmentation, TrainingBatches
from model_zoo.detection.detector import Detector
from model_zoo.detection.drawing import draw_detections, side_by_side
from model_zoo.detection.inference import PhotoDetector, normalized
from model_zoo.detection.metrics import CocoMetric
from model_zoo.detectors import FAMILIES
from model_zoo.training.recipe import Design
from model_zoo.training.settings import RunError, Settings

_GRAIN = 32  # Sides are multiples of the coarsest stride.
_LONG_SIDES = (256, 512)
_SIDES_ALLOWED = (32, 4096)
_SMALL_OBJECT = 16  # Pixels that all but the smallest twentieth of objects should span.
_STEPS_PER_SIZE = 10
_FEWEST_ON_A_RANK = 2  # Photos, by default. Each rank's BatchNorm sees only its own.
_PICTURE_SIDE = 512


class DetectionRecipe:
    """A family says what to fit to the data, and how its losses are made."""

    family: str
    metric, higher_is_better = "map", True
    lr, weight_decay, batch_size, epochs = 1e-3, 0.05, 4, 30
    augmentation = Augmentation()
    size_steps: tuple[int, ...] = (0,)  # Training varies the image's sides by these many grains.

    def fit(self, sizes: np.ndarray) -> dict[str, Any]:
        """Arguments for the network, from the sizes (n, 2) that objects will have in training."""
        return {}

    def losses(self, F: Any, net: Any, x: Any, boxes: Any, ids: Any, /) -> dict[str, Any]:
        """With mixup in the augmentation, each object's weight is one more argument."""
        raise NotImplementedError

    def build(self, design: Design, pretrained: bool = False) -> Detector:
        return FAMILIES[self.family](
            design["classes"], design["backbone"], pretrained, mx.cpu(), **design["fitted"]
        )

    def evaluate(
        self, net: Any, design: Design, data: str, split: str | None, images: str | None
    ) -> dict[str, Any]:
        (ctx,) = net.collect_params().list_ctx()
        return evaluate_detector(PhotoDetector(net, design["size"], ctx), data, split, images)

    def prepare(self, settings: Settings, design: Design | None = None) -> "_Lesson":
        settings.refuse("labels")
        backbone = settings.backbone or "resnet18_v1b"
        if backbone not in get_backbone_list():
            raise RunError(
                f"there is no backbone {backbone!r}; there are {', '.join(get_backbone_list())}"
            )
        if settings.size and not all(
            _SIDES_ALLOWED[0] <= n <= _SIDES_ALLOWED[1] for n in settings.size
        ):
            raise RunError("the sides of --size must be from {} to {}".format(*_SIDES_ALLOWED))
        classes = design["classes"] if design else None
        training = open_detection(settings.data, "train", settings.images, classes)
        held_out = open_detection(settings.data, "val", settings.images, training.classes)
        if not any(len(sample.labels) for sample in training.samples):
            raise DataError(f"the training photos of {settings.data} have no objects")
        training.verify()
        held_out.verify()
        settings = settings.with_defaults(
            backbone=backbone,
            pretrained=has_weights(backbone),
            size=_suitable_size(training),
            epochs=self.epochs,
            batch_size=max(self.batch_size, _FEWEST_ON_A_RANK * mx.distributed.size()),
            lr=self.lr,
        )
        design = design or {
            "classes": training.classes,
            "backbone": backbone,
            "size": settings.size,
            "fitted": self.fit(self._sizes_in_training(training, settings)),
        }
        return _Lesson(self, settings, design, training, held_out)

    def _sizes_in_training(self, data: DetectionData, settings: Settings) -> np.ndarray:
        sizes = np.tile(_relative_sizes(data), (4, 1)) * np.flip(settings.size or ())
        least, most = np.log(self.augmentation.zoom)
        zooms = np.random.default_rng(0).uniform(least, most, (len(sizes), 1))
        return np.asarray(sizes * np.exp(zooms))


def _relative_sizes(data: DetectionData) -> np.ndarray:
    return np.concatenate(
        [(s.boxes[:, 2:] - s.boxes[:, :2]) / (s.width, s.height) for s in data.samples]
    )


def _suitable_size(data: DetectionData) -> tuple[int, int]:
    """The usual photo's shape, at the least size that leaves small objects visible."""
    photo = np.median([(sample.width, sample.height) for sample in data.samples], axis=0)
    small = np.quantile(np.sqrt((_relative_sizes(data) * photo).prod(axis=1)), 0.05)
    scale = min(1, np.clip(_SMALL_OBJECT / small * photo.max(), *_LONG_SIDES) / photo.max())
    width, height = (max(2, round(side * scale / _GRAIN)) * _GRAIN for side in photo)
    return height, width


class _Objective(nn.HybridBlock):
    """Scaling, the network, its targets and its losses, as one plan."""

    def __init__(self, net: Detector, losses: Callable[..., dict[str, Any]]) -> None:
        super().__init__()
        self.net, self._losses = net, losses

    def hybrid_forward(self, F: Any, images: Any, *labels: Any) -> dict[str, Any]:
        with mx.autograd.train_mode():  # `infer_shape` traces in prediction mode.
            return self._losses(F, self.net, normalized(F, images), *labels)


class _Lesson:
    def __init__(
        self,
        recipe: DetectionRecipe,
        settings: Settings,
        design: Design,
        training: DetectionData,
        held_out: DetectionData,
    ) -> None:
        self.settings, self.design, self._recipe, self._held_out = (
            settings,
            design,
            recipe,
            held_out,
        )
        self._detector = recipe.build(design, bool(settings.pretrained))
        self.net: nn.HybridBlock = self._detector
        self.objective: nn.HybridBlock = _Objective(self._detector, recipe.losses)
        self._batches = TrainingBatches(
            training, settings.batch_size or 1, recipe.augmentation, settings.seed or 0
        )
        self.steps_per_epoch = self._batches.steps_per_epoch

    def initialize(self, ctx: mx.Context) -> None:
        with warnings.catch_warnings():  # The backbone may have its weights already.
            warnings.filterwarnings("ignore", ".*already initialized")
            self.net.initialize(mx.init.Xavier("gaussian", "in", 2), ctx=ctx)
        self.net.collect_params().reset_ctx(ctx)

    def batch(self, step: int) -> tuple[np.ndarray, ...]:
        return self.rows_of_batch(step, range(self._batches.batch_size))

    def rows_of_batch(self, step: int, rows: range) -> tuple[np.ndarray, ...]:
        choices = self._recipe.size_steps
        change = _GRAIN * choices[step // _STEPS_PER_SIZE % len(choices)]
        height, width = (side + change * (side >= 4 * _GRAIN) for side in self.design["size"])
        batch = self._batches.batch(step, (height, width), rows)
        return batch if self._recipe.augmentation.mixup else batch[:3]

    @functools.cached_property
    def _on_photos(self) -> PhotoDetector:
        (ctx,) = self.net.collect_params().list_ctx()
        return PhotoDetector(self._detector, self.design["size"], ctx)

    def validate(self) -> dict[str, float]:
        samples = self._held_out.samples
        own = [self._on_photos.arrays(sample.read()) for sample in mx.distributed.shard(samples)]
        scores = _scores(self._held_out, itertools.chain(*mx.distributed.gather(own)))
        return {name: scores[name] or 0.0 for name in ("map50", "map")}

    def picture(self) -> Image.Image:
        pictures = []
        for sample in self._held_out.samples[:6]:
            photo = ImageOps.contain(sample.read(), (_PICTURE_SIDE, _PICTURE_SIDE))
            pictures.append(draw_detections(photo, self._on_photos(photo, threshold=0.3)))
        return side_by_side(pictures, columns=3)


def _scores(data: DetectionData, detections: Iterable[Any]) -> dict[str, Any]:
    metric = CocoMetric(data.classes)
    for sample, found in zip(data.samples, detections, strict=True):
        metric.add(sample, *found)
    return dict(metric.result())


def evaluate_detector(
    detector: PhotoDetector, data: str, split: str | None, images: str | None
) -> dict[str, Any]:
    opened = open_detection(data, split, images, detector.net.classes)
    detections = (detector.arrays(sample.read()) for sample in opened.samples)
    return _scores(opened, detections) | {"split": opened.split, "images": len(opened)}
