"""`hybrid-zoo train` and `hybrid-zoo eval`."""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from rich.console import Console
from rich.table import Column, Table

import hybrid as mx
from model_zoo import runs
from model_zoo.cli import common
from model_zoo.cli.common import complain, messages, plain, showing_progress
from model_zoo.recipes import RECIPES
from model_zoo.training.folder import RunFolder
from model_zoo.training.loop import Status
from model_zoo.training.ranks import leads

_Data: TypeAlias = Annotated[
    Path, typer.Option(metavar="DIR", help="A folder of labelled photos, or a COCO file.")
]
_Images: TypeAlias = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The photos, if they lie elsewhere.")
]
_INTERRUPTED = 130


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text)):
        raise typer.BadParameter("give a side, or WIDTHxHEIGHT as in 320x240", param_hint="--size")
    return int(found[2] or found[1]), int(found[1])


@contextmanager
def _with_one_voice(console: Console) -> Iterator[Callable[[Status], None]]:
    """Of several ranks the first shows progress and warnings, and an error on any ends all."""
    if not leads():
        warnings.simplefilter("ignore")
    try:
        with showing_progress(console if leads() else Console(quiet=True)) as report:
            yield report
    except (ValueError, OSError, mx.MXNetError) as error:
        if mx.distributed.size() == 1:
            raise
        where = "" if leads() else f" (on rank {mx.distributed.rank()})"
        mx.distributed.abort(f"error: {plain(str(error))}{where}")


def train(
    family: Annotated[str, typer.Argument(metavar="FAMILY", help=f"One of {', '.join(RECIPES)}.")],
    data: _Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the results.")],
    images: _Images = None,
    backbone: Annotated[str | None, typer.Option(help="See `hybrid-zoo list`.")] = None,
    pretrained: Annotated[
        bool | None, typer.Option(help="Start from ImageNet weights. By default, if there are any.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="SIDE|WxH", help="By default, fitted to the data.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Fit the schedule to this time.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Samples in a step, in all.")] = None,
    lr: Annotated[float | None, typer.Option(help="Adam's highest learning rate.")] = None,
    labels: Annotated[int | None, typer.Option(help="For ladder: how many labels to use.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Fixes all that is random. By default 0.")
    ] = None,
    ctx: common.Ctx = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
) -> None:
    """Train a model. Whatever is left out gets the family's default."""
    console, sides = Console(highlight=False), _size(size)
    try:
        with messages(), _with_one_voice(console) as report:
            runs.train(
                *(family.lower(), data, out),
                images=images,
                ctx=ctx,
                resume=resume,
                report=report,
                backbone=backbone and backbone.lower(),
                pretrained=pretrained,
                size=sides,
                epochs=epochs,
                minutes=minutes,
                batch_size=batch_size,
                lr=lr,
                labels=labels,
                seed=seed,
            )
    except KeyboardInterrupt:
        if leads():
            complain("run the same command with --resume to go on", "interrupted", "yellow")
        raise typer.Exit(_INTERRUPTED) from None
    if not leads():
        return
    progress, metric = RunFolder(out).progress(), RECIPES[family.lower()].metric
    assert progress is not None
    summary = f"The best validation {metric} was {progress.best:.4f}. The run is in {out}"
    console.print(plain(summary), soft_wrap=True)


def _shown(score: Any) -> str:
    return "-" if score is None else f"{score:.4f}" if isinstance(score, float) else str(score)


def evaluate(
    model: common.ModelName,
    data: _Data,
    split: Annotated[
        str | None, typer.Option(help="By default test, or else val, or else all unseen photos.")
    ] = None,
    images: _Images = None,
    as_json: common.Json = False,
    weights: common.Weights = None,
    classes: common.Classes = None,
    ctx: common.Ctx = None,
) -> None:
    """Score a model: a detector by COCO's rules, and a ladder by its error or reconstruction."""
    with messages():
        scores = common.open_model(model, weights, classes, ctx).evaluate(data, split, images)
    if as_json:
        typer.echo(json.dumps(scores, indent=2))
        return
    console = Console(highlight=False)
    by_class = {name: score for name, score in scores.items() if isinstance(score, dict)}
    if by_class:
        table = Table("Class", *(Column(name, justify="right") for name in by_class))
        for name in next(iter(by_class.values())):
            if any(column[name] is not None for column in by_class.values()):  # It has objects.
                table.add_row(plain(name), *(_shown(column[name]) for column in by_class.values()))
        console.print(table)
    totals = (f"{name} {_shown(score)}" for name, score in scores.items() if name not in by_class)
    console.print(plain("  ".join(totals)))
