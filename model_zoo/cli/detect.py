"""`hybrid-zoo detect`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image
from rich.console import Console
from rich.table import Column, Table

from model_zoo.cli import common
from model_zoo.cli.common import complain, messages, plain
from model_zoo.detection.drawing import draw_detections
from model_zoo.detection.inference import Detection
from model_zoo.photos import PhotoError, read_photo

_DEFAULT_FOLDER = Path("detections")


def _table(detections: list[Detection]) -> Table:
    headers = "Score", "Left", "Top", "Right", "Bottom"
    table = Table("Class", *(Column(header, justify="right") for header in headers))
    for _, name, score, box in detections:
        table.add_row(plain(name), f"{score:.2f}", *(f"{edge:.0f}" for edge in box))
    return table


def _save(picture: Image.Image, photo: Path, folder: Path, taken: set[Path]) -> Path:
    """Under the photo's name, with a number if that would replace an input or an earlier output."""
    folder.mkdir(parents=True, exist_ok=True)
    suffix = photo.suffix if photo.suffix.lower() in (".jpg", ".jpeg", ".png") else ".png"
    numbered = (folder / f"{photo.stem}-{n}{suffix}" for n in itertools.count(2))
    choices = itertools.chain([folder / (photo.stem + suffix)], numbered)
    path = next(choice for choice in choices if choice.resolve() not in taken)
    taken.add(path.resolve())
    picture.save(path, quality=92)
    return path


def detect(
    model: common.ModelName,
    photos: common.Photos,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The least score shown.")] = 0.3,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help=f"Where pictures go: {_DEFAULT_FOLDER}, or with --json nowhere."
        ),
    ] = None,
    as_json: common.Json = False,
    weights: common.Weights = None,
    classes: common.Classes = None,
    ctx: common.Ctx = None,
) -> None:
    """Find the objects in each photo, and draw their boxes.

    A photo that cannot be read is named and skipped, and the exit status is then 1.
    """
    console, named, results = Console(), common.distinct_names(photos), {}
    folder, taken = out or (None if as_json else _DEFAULT_FOLDER), {p.resolve() for p in photos}
    with messages():
        detector = common.open_model(model, weights, classes, ctx).detect
        detector.net.least_score = min(threshold, detector.net.least_score)
        for name, path in named.items():
            try:
                photo = read_photo(path)
            except PhotoError as error:
                complain(error)
                continue
            found = detector(photo, threshold)
            keys = "class_id", "class", "score", "box"
            results[name] = [dict(zip(keys, detection, strict=True)) for detection in found]
            picture = folder and _save(draw_detections(photo, found), path, folder, taken)
            if not as_json:
                console.print(plain(f"{name} -> {picture}"), style="bold", soft_wrap=True)
                console.print(_table(found) if found else f"Nothing scores {threshold} or more.")
    if as_json:
        typer.echo(json.dumps(results, indent=2))
    if len(results) < len(named):
        raise typer.Exit(1)
