"""Training a model, and opening a trained one, from Python."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias

import hybrid as mx
from hybrid.gluon import nn
from model_zoo.darknet import load_darknet
from model_zoo.datasets import detection_splits
from model_zoo.detection.detector import Detector
from model_zoo.detection.inference import PhotoDetector
from model_zoo.detectors.named import open_named
from model_zoo.recipes import RECIPES
from model_zoo.recipes.detection import evaluate_detector
from model_zoo.training import ranks
from model_zoo.training.folder import RunFolder
from model_zoo.training.loop import Loop, Status
from model_zoo.training.recipe import Design, Recipe
from model_zoo.training.settings import RunError, Settings

Location: TypeAlias = str | os.PathLike[str]
# A resumed run may find its data elsewhere, and be made longer or shorter.
_PLACES, _LENGTHS = ("data", "images"), ("epochs", "minutes")


def best_context() -> mx.Context:
    return mx.gpu() if mx.num_gpus() else mx.cpu()


def _recipe(family: str) -> Recipe:
    if family not in RECIPES:
        raise RunError(f"there is no family {family!r}; there are {', '.join(RECIPES)}")
    return RECIPES[family]


def train(
    family: str,
    data: Location,
    out: Location,
    *,
    images: Location | None = None,
    ctx: mx.Context | None = None,
    resume: bool = False,
    report: Callable[[Status], None] = lambda status: None,
    **settings: Any,
) -> "Model":
    """Train in the folder `out`, and return the best model. `settings` are those of `Settings`.

    With `resume`, a run that `out` holds goes on from its last checkpoint. `report` hears of every
    step. It seeds `mx.random`. Under `mpiexec` the ranks train together, and the first reports.
    """
    started, recipe, folder = monotonic(), _recipe(family), RunFolder(out)
    wanted = Settings(
        family, os.path.abspath(data), os.path.abspath(images) if images else None, **settings
    )
    ranks.check_same_command(wanted, folder, resume)
    design, is_extended = None, False
    if mx.distributed.broadcast(resume and folder.holds_a_run()):
        stored, design = folder.description()
        wanted = _continued(stored, wanted, folder.path)
        is_extended = any(getattr(wanted, name) != getattr(stored, name) for name in _LENGTHS)
    elif ranks.leads():
        folder.refuse_if_used()
    ctx = ranks.own_context(ctx)
    mx.nd.zeros(1, ctx)  # A missing GPU is reported before anything is read or written.
    lesson = recipe.prepare(wanted, design)
    ranks.check_shareable(lesson)
    with folder.locked() if ranks.leads() else nullcontext():
        if ranks.leads():
            if design is None:
                folder.refuse_if_used()  # Another run may have started while the data was read.
            folder.describe(lesson.settings, lesson.design)
        Loop(recipe, lesson, folder, ctx, started).run(report, is_extended)
    mx.distributed.barrier()  # The last weights are written.
    return load(out, ctx=ctx)


def _continued(stored: Settings, wanted: Settings, folder: Path) -> Settings:
    for name, value in wanted.given().items():
        if name not in _PLACES + _LENGTHS and value != getattr(stored, name):
            raise RunError(
                f"{folder} was started with {name} {getattr(stored, name)}, and cannot go on with "
                f"{value}. Leave that out, or choose another --out"
            )
    renewed = _PLACES + (_LENGTHS if wanted.epochs or wanted.minutes else ())
    return replace(stored, **{name: getattr(wanted, name) for name in renewed})


@dataclass
class Model:
    """A trained, hybridized network."""

    net: nn.HybridBlock
    detector: PhotoDetector | None  # None for a ladder.
    recipe: Recipe | None = None
    design: Design | None = None
    trained_on: str | None = None  # The path of a run's data.

    def evaluate(
        self, data: Location, split: str | None = None, images: Location | None = None
    ) -> dict[str, Any]:
        """Scores on a split: by default "test", or else "val", or else everything.

        Of the data that a run was trained on, only the photos that it held out are taken.
        """
        is_seen = self.trained_on and Path(data).resolve() == Path(self.trained_on).resolve()
        if self.detector is not None and is_seen and split is None:
            # A test split with none beside it is all the data, and was trained on.
            own = detection_splits(data, images)
            split = "test" if "test" in own and len(own) > 1 else "val"
        where = os.fspath(data), split, os.fspath(images) if images else None
        if self.detector is not None:
            return evaluate_detector(self.detector, *where)
        assert self.recipe is not None and self.design is not None
        return self.recipe.evaluate(self.net, self.design, *where)

    @property
    def detect(self) -> PhotoDetector:
        """`detect(photo, threshold)` lists the objects in a file or a Pillow image."""
        if self.detector is None:
            raise RunError(f"a {type(self.net).__name__} is not a detector")
        return self.detector


def load(
    model: Location,
    weights: Location | None = None,
    ctx: mx.Context | None = None,
    classes: list[str] | None = None,
) -> Model:
    """Open a run's folder, a Darknet `.cfg` file, or a zoo name with a file of `weights`.

    `classes` are for a `_custom` zoo name. For a run, `weights` replaces its best ones.
    """
    path, ctx = Path(model), ctx or best_context()
    if path.is_dir() or path.suffix.lower() == ".cfg":
        if classes is not None:
            raise RunError(f"{path} has its own classes")
        opened = (
            _open_run(path, weights, ctx) if path.is_dir() else _open_darknet(path, weights, ctx)
        )
    else:
        detector = open_named(os.fspath(model), weights, classes, ctx)
        opened = Model(detector.net, detector)
    opened.net.hybridize()
    return opened


def _open_darknet(cfg: Path, weights: Location | None, ctx: mx.Context) -> Model:
    net = load_darknet(cfg, weights, ctx=ctx)
    return Model(net, PhotoDetector(net, net.input_size, ctx, is_darknet=True))


def _open_run(path: Path, weights: Location | None, ctx: mx.Context) -> Model:
    folder = RunFolder(path)
    settings, design = folder.description()
    recipe = _recipe(settings.family)
    try:
        net = recipe.build(design)
        detector = PhotoDetector(net, design["size"], ctx) if isinstance(net, Detector) else None
    except (KeyError, TypeError, ValueError) as error:
        raise RunError(f"{path / 'run.json'} is damaged ({error!r})") from error
    net.load_parameters(weights or folder.weights(), ctx=ctx)
    return Model(net, detector, recipe, design, settings.data)
